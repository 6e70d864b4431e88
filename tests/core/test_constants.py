"""Tables of __constant__ values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import jitkit as jk

SOURCE = """
#include <cuda_fp16.h>
struct Range { int low; float high; };
__constant__ float w[3] = {1, 2};
namespace inner { static __constant__ short d = -4; }
__constant__ half h;
__constant__ Range range;
__constant__ int unread;
__constant__ const int fixed = 9;
__global__ void k(float* out) {
    float values[] = {w[0], w[1], w[2], float(inner::d), float(h), range.low + range.high + fixed};
    for (int i = 0; i < 6; ++i) out[i] = values[i];
}"""
INITIAL = [1, 2, 0, -4, 0, 9]


@pytest.fixture
def kernel():
    return jk.from_source(SOURCE, "k", grid=1, block=1)


def seen(launch, on="cpu", **keywords):
    out = torch.zeros(6, device=on)
    launch(out, **keywords)
    return out.tolist()


def test_the_launch_wins_then_the_device_then_the_kernel(kernel, device):
    assert seen(kernel, device) == INITIAL
    kernel.bind(device, constants={"h": 0.5})
    kernel.bind(constants={"w": [7, 8, 9], "h": 0.25, "unread": 1})
    assert seen(kernel, device) == [7, 8, 9, -4, 0.5, 9]
    assert seen(kernel, device, constants={"h": 2, "inner::d": 3}) == [7, 8, 9, 3, 2, 9]
    assert seen(kernel, device) == [7, 8, 9, -4, 0.5, 9]
    kernel.bind(device, constants={"h": None})
    kernel.bind(constants={"w": None})
    assert seen(kernel, device) == [1, 2, 0, -4, 0.25, 9]


def test_values_are_copied_when_given(kernel, device):
    weights, record = torch.arange(6.0)[::2], np.array((3, 0.5), "i4,f4")
    kernel.bind(constants={"range": record})
    bound = kernel.using(constants={"w": weights})
    weights += 100
    record["f0"] = 0
    assert seen(bound, device) == [0, 2, 4, -4, 0, 12.5]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"v": 1}, r"no __constant__ variable 'v'.*it has: .*w"),
        ({"fixed": 1}, "no __constant__ variable 'fixed' that can be set"),
        ({"w": [1, 2]}, r"'w' is declared __constant__ float\[3\] but got 2 values"),
        ({"w": torch.ones(4)}, "16 bytes.*exactly 12"),
        ({"w": np.ones(3, np.int32)}, "int32 array. Convert it to float32"),
        ({"w": ["a", 1, 2]}, "holds a str"),
        ({"w": torch.ones(20000)}, "constant memory holds 65536"),
        ({"inner::d": 0.5}, "Pass integers"),
        ({"inner::d": 40000}, "outside its range"),
        ({"range": [1, 2]}, "record"),
        ([1], "Pass a dict"),
    ],
)
def test_bad_values_change_nothing(kernel, constants, message):
    with pytest.raises(jk.ArgumentError, match=message):
        seen(kernel, constants=constants)
    assert seen(kernel) == INITIAL


def test_a_kernel_without_constants_refuses_them():
    kernel = jk.from_source("__global__ void k(float*) {}", "k", grid=1, block=1)
    seen(kernel)
    kernel.bind(constants={"w": 1})
    with pytest.raises(jk.ArgumentError, match="it has: none"):
        seen(kernel)


def test_each_thread_sees_its_own_table(kernel, device):
    def launch(n):
        return seen(kernel, device, constants={"w": [n, n, n]})[:3]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(200))) == [[n] * 3 for n in range(200)]


def test_a_launch_can_replace_a_value_bound_for_another_variant():
    @jk.kernel(lang="cuda", grid=1, block=1, constants={"w": [1, 2]})
    def last(out, N: jk.constexpr):
        return "__constant__ float w[N]; __global__ void last(float* out) { *out = w[N - 1]; }"

    assert seen(last, N=2)[0] == 2
    assert seen(last, N=3, constants={"w": [1, 2, 3]})[0] == 3
