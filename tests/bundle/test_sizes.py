"""Traced grid functions, held to the functions themselves."""

import math
import random

import numpy as np
import pytest
import torch
import triton
from bundle.support import both_runtimes, export

import jitkit as jk

SOURCE = """__global__ void grid_of(int* out, const void* x, long a, long b, float real) {
    if (blockIdx.x + blockIdx.y + blockIdx.z == 0)
        out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
}"""


def unpacked(x):
    rows, columns = x.shape[-2:]
    return rows, columns


def doubling(a):
    power = 1
    while power < a:
        power *= 2
    return power


TRACEABLE = [
    lambda a, b: (a // b % 7, a % b % 5, -a // 3 % 4 + 1),
    lambda a, b: (jk.cdiv(a, b) % 9, triton.cdiv(abs(a), 16) % 9),
    lambda a, b: [min(abs(a), 5), max(b, 2) % 6, 3 if (a > b and b != 0) or a == 4 else 1],
    lambda a, b: (((a << 3) ^ (b >> 1) | ~a & 12) % 23, (a <= b) + (a >= 2 * b) + 1),
    lambda a, b: (math.ceil(a / b) % 11, math.floor(a / 7) % 3 + 1, np.int64(2) * a % 3),
    lambda a, b: (a.bit_length() % 13, jk.next_power_of_2(abs(b)) % 7, (b**2 + 2 ** (a % 5)) % 3),
    lambda a: triton.next_power_of_2(abs(a) + 1) % 31,
    lambda x: (x.shape[0], x.size(-1) + x.stride(0) % 3, x.numel() % 5 + x.dim()),
    lambda x: (math.prod(x.shape[:-1]), len(x.shape), x.element_size()),
    unpacked,
    (3, 2),
]


def with_grid(grid):
    names = ("out", "x", "a", "b", "real")
    kernel = jk.from_source(SOURCE, "grid_of", params=names, grid=grid, block=1)
    kernel.compile("cpu", torch.zeros(3).int(), torch.zeros(2, 3), 5, 3, 0.5)
    return kernel


def grid_of(kernel, x, a, b):
    kernel(out := torch.zeros(3, dtype=torch.int32), x, a, b, 0.5)
    return out.tolist()


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    kernels = {str(number): with_grid(grid) for number, grid in enumerate(TRACEABLE)}
    path = tmp_path_factory.mktemp("sizes") / "bundle"
    assert not export(path, kernels, "cpu")
    return path, kernels


@both_runtimes
def test_traced_grids_equal_pythons(load, traced):
    path, kernels = traced
    bundle, rng = load(path), random.Random(0)
    for name, original in kernels.items():
        for _ in range(60):
            x = torch.zeros([rng.randint(1, 4) for _ in range(rng.randint(2, 4))])
            a = rng.choice([4, rng.randint(-50, 50), rng.randint(-(2**40), 2**40)])
            b = rng.choice([-1, 1]) * rng.randint(1, 40)
            assert grid_of(bundle[name], x, a, b) == grid_of(original, x, a, b), (name, a, b)


@both_runtimes
def test_what_the_function_could_not_do_is_an_error(load, traced):
    bundle, x = load(traced[0]), torch.zeros(2, 2)
    with pytest.raises((jk.Error, ZeroDivisionError)):
        grid_of(bundle["0"], x, 1, 0)
    with pytest.raises(jk.Error, match="its grid function raises ValueError"):
        grid_of(bundle["9"], x[0], 1, 1)
    with pytest.raises(jk.Error, match="float32"):  # the trace holds the element's size
        grid_of(bundle["8"], x.double(), 1, 1)
    with pytest.raises(jk.Error, match="needs tensor"):
        grid_of(bundle["7"], None, 1, 1)
    assert grid_of(bundle["7"], x.double(), 1, 1) == grid_of(bundle["7"], x, 1, 1)


@both_runtimes
@pytest.mark.parametrize(
    ("grid", "reason"),
    [
        (lambda a: int(a), "it needs an argument's value"),
        (lambda x: int(x[0, 0]) + 1, "it reads a tensor's elements"),
        (lambda out: jk.cdiv_sum(out, 4) + 1, "tensor"),
        (lambda real: round(real * 4), "it uses 'real'"),
        (lambda a: round(a * 0.5), "it computes with a float"),
        (lambda a: a if isinstance(a, int) else 1, "another result for numbers"),
        (lambda a: 1 + (type(a) is int and a > 5), "another result for numbers"),
        (doubling, "it loops on an argument"),
    ],
)
def test_a_grid_that_cannot_be_traced_is_left_to_the_caller(load, path, grid, reason):
    notes = export(path, with_grid(grid), "cpu")
    assert "its grid function cannot be traced" in notes and reason in notes
    kernel = load(path)["grid_of"]
    with pytest.raises(jk.Error, match=f"{reason}.*Pass the grid"):
        grid_of(kernel, torch.zeros(2, 2), 1, 1)
    assert grid_of(kernel[4, 2], torch.zeros(2, 2), 1, 1) == [4, 2, 1]


def test_numpys_integers_do_not_wrap(traced):
    kernel, x = jk.load(traced[0])["1"], torch.zeros(1)
    assert grid_of(kernel, x, np.uint8(250), np.uint8(100)) == grid_of(kernel, x, 250, 100)


def test_a_where_that_cannot_be_traced_is_refused(path):
    kernel = jk.autotune({"b": [1, 2]}, where=lambda a, b: str(a) != str(b))(with_grid(1))
    with pytest.raises(jk.UnsupportedError, match="where= function cannot be traced"):
        export(path, kernel, "cpu")
