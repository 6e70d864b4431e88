"""Grids, blocks, launch keywords and the helpers."""

import gc
import inspect
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton

import jitkit as jk

SHAPE = """
__global__ void shape(int* out, int n, int m) {
    unsigned shared;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
    unsigned all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z, shared};
    for (int i = 0; i < 7; ++i) out[i] = all[i];
}"""


def make(**options):
    def shape(out, n=5, *, m=2):
        """Reports the launch's sizes."""
        return SHAPE

    return jk.kernel(shape, lang="cuda", **{"block": 1} | options)


def sizes(launch, *args, on="cpu", **keywords):
    out = torch.zeros(7, dtype=torch.int, device=on)
    assert launch(out, *args, **keywords) is None
    found = out.tolist()
    return tuple(found[:3]), tuple(found[3:6]), found[6]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (3, (3, 1, 1)),
        ("n", (5, 1, 1)),
        (("m", np.int64(3), "n"), (2, 3, 5)),
        (lambda m, n: (n, m), (5, 2, 1)),
        (lambda out, *, m: [m * len(out)], (14, 1, 1)),
        (lambda extra=4, n=0: n + extra, (9, 1, 1)),
        (lambda n, **others: (n, others["m"]), (5, 2, 1)),
    ],
)
def test_each_way_to_give_a_size(spec, expected, device):
    assert sizes(make(grid=spec, block=spec), on=device)[:2] == (expected, expected)
    assert sizes(make(grid=1), block=spec, on=device)[1] == expected
    assert sizes(make().using(block=spec)[1], on=device)[1] == expected


def test_dynamic_shared_memory(device):
    kernel = make(grid=1, shared=lambda n: 4 * n)
    assert sizes(kernel, 8, on=device)[2] == 32
    assert sizes(kernel, shared=60_000, on=device)[2] == 60_000
    with pytest.raises(jk.LaunchError, match="1000000 bytes of dynamic shared memory"):
        sizes(kernel, shared=10**6, on=device)


def test_which_grid_wins():
    kernel = make(grid=1)
    assert kernel.bind(grid=2) is None
    assert sizes(kernel)[0] == (2, 1, 1)
    kernel.bind("cpu", grid=lambda n: n)
    kernel.bind(grid=3)
    kernel.bind("cuda:1", grid=9)
    assert sizes(kernel, 4)[0] == (4, 1, 1)
    assert sizes(kernel[7])[0] == (7, 1, 1)
    assert sizes(kernel[lambda meta: (meta["n"], meta["m"])], m=3)[0] == (5, 3, 1)


def test_an_empty_grid_does_nothing(device):
    assert sizes(make()[4, 0], on=device)[0] == (0, 0, 0)


@pytest.mark.parametrize(
    ("grid", "keywords", "error", "message"),
    [
        (1, {"block": 2048}, jk.LaunchError, "2048 threads.*1024"),
        (1, {"block": (1, 1, 65)}, jk.LaunchError, "64 along z"),
        (1, {"block": 0}, jk.LaunchError, "0 threads"),
        (-1, {}, jk.ArgumentError, "grid -1 is negative"),
        ((2, -(2**70)), {}, jk.ArgumentError, "is negative"),
        (2.0, {}, jk.ArgumentError, "integers.*jk.cdiv"),
        ((1, 1, 1, 1), {}, jk.ArgumentError, "one to three"),
        ((), {}, jk.ArgumentError, "one to three"),
        (2**31, {}, jk.LaunchError, "limit"),
        (2**32 + 1, {}, jk.LaunchError, "limit"),
        ((1, 65536), {}, jk.LaunchError, "limit"),
        (1, {"blok": 1}, jk.ArgumentError, "'blok'.*Did you mean 'block'"),
        (1, {"num_warps": 4}, jk.ArgumentError, "'num_warps' is not a keyword"),
        (1, {"out": None}, jk.ArgumentError, "'out' was given both"),
        (1, {"stream": 5}, jk.ArgumentError, "no stream"),
        (1, {"device": "tpu"}, jk.ArgumentError, "'tpu' is not a device"),
        (3, {"cluster": 2}, jk.LaunchError, "not a multiple of the cluster"),
        (1, {"shared": (1, 2)}, jk.ArgumentError, "one number"),
    ],
)
def test_bad_launches(grid, keywords, error, message):
    kernel = make()
    with pytest.raises(error, match=rf"^shape\(out, n, m\): .*{message}"):
        sizes(kernel[grid], **keywords)
    assert sizes(kernel[1])[0] == (1, 1, 1)


def test_missing_pieces():
    out = torch.zeros(7, dtype=torch.int)
    for launch, message in [
        (lambda: make()(out), "no grid"),
        (lambda: make(block=None)[1](out), "no block size"),
        (lambda: make()[1](), "'out' is missing"),
        (lambda: make()[1](out, 1, 2), "2 positional arguments but got 3"),
        (lambda: jk.from_source(SHAPE, "shape", block=1)[1](out), "takes 3 arguments.*got 1"),
        (lambda: make(grid=lambda meta: 1), "takes 'meta'.*brackets"),
        (lambda: make(grid="rows"), "'rows', which is not a parameter"),
        (lambda: make(grid=1.5), "not a size"),
        (lambda: make(templates="out"), "Did you mean 'template'"),
        (lambda: make().using(blocks=1), "Did you mean 'block'"),
        (lambda: jk.kernel(lambda: "", lang="opencl"), "not a language"),
    ]:
        with pytest.raises(jk.ArgumentError, match=message):
            launch()


def test_launch_bounds_hold(device):
    kernel = jk.from_source("__global__ void __launch_bounds__(64) k() {}", "k", grid=1)
    kernel(block=64, device=device)
    with pytest.raises(jk.LaunchError, match="__launch_bounds__ allow 64"):
        kernel(block=65, device=device)


def test_an_error_in_a_grid_function_is_the_users_own():
    with pytest.raises(ZeroDivisionError):
        sizes(make(grid=lambda n: jk.cdiv(n, 0)))


def test_a_parameter_shadows_a_launch_keyword():
    source = "__global__ void k(int* out, int block) { *out = 100 * block + blockDim.x; }"
    kernel = jk.from_source(source, "k", params=["out", "block"], grid=1, block=1)
    out = torch.zeros(1, dtype=torch.int)
    kernel(out, block=7)
    assert out.item() == 701
    kernel.using(block=32)(out, block=7)
    assert out.item() == 732


def test_threads_may_race_to_the_first_launch(cache_dir):
    kernel, before = make(grid="n"), jk.stats().compiles
    with ThreadPoolExecutor(8) as pool:
        grids = list(pool.map(lambda n: sizes(kernel, n)[0][0], range(1, 33)))
    assert grids == list(range(1, 33))
    assert jk.stats().compiles == before + 1


def test_a_grid_function_may_rebind_its_own_kernel():
    kernel = make()
    kernel.bind(grid=lambda n: kernel.bind(grid=2) or n)
    assert [sizes(kernel)[0][0] for _ in range(2)] == [5, 2]


def test_a_kernel_in_a_cycle_is_collected():
    kernel = make()
    kernel.bind(grid=lambda n, own=kernel: n)
    kernel.launch = kernel[lambda meta, own=kernel: 1]
    sizes(kernel)
    alive = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert alive() is None


def test_a_warm_launch_enters_no_python_of_ours(full_builds):
    kernel = make(grid=lambda n: jk.cdiv(jk.next_power_of_2(n), 2))
    tensor, array = torch.zeros(7, dtype=torch.int), np.zeros(7, np.int32)
    entered, bound = [], kernel.using(block="m", device="cpu")
    for watch in (None, lambda frame, event, _: event == "call" and entered.append(frame.f_code)):
        sys.setprofile(watch)
        kernel(tensor)
        kernel[2, 2](array, np.int64(3), m=1, block=(2, 2))
        bound(tensor)
        sys.setprofile(None)
    assert [code.co_filename for code in entered] == [__file__] * 2


def test_a_kernel_looks_like_its_function():
    kernel = make()
    assert isinstance(kernel, jk.Kernel)
    assert (kernel.__name__, kernel.__doc__) == ("shape", "Reports the launch's sizes.")
    assert str(inspect.signature(kernel)) == "(out, n=5, *, m=2)"


def test_the_helpers_agree_with_triton_and_torch():
    generator = random.Random(0)
    for _ in range(500):
        a = generator.randrange(-9, 2 ** generator.randrange(70))
        b = generator.randrange(1, 2 ** generator.randrange(1, 70))
        assert jk.cdiv(a, b) == triton.cdiv(a, b)
        assert jk.next_power_of_2(b % 2**62 + 1) == triton.next_power_of_2(b % 2**62 + 1)
    assert jk.cdiv(np.uint8(255), 2) == 128
    lengths = torch.randint(100, (6, 8), generator=torch.Generator().manual_seed(0))
    for view in (lengths, lengths.int().t()[::2], lengths[0, 0], lengths[:0], lengths.byte()):
        expected = jk.cdiv(view, 16).sum()
        assert jk.cdiv_sum(view, 16) == jk.cdiv_sum(view.numpy(), 16) == expected
    for bad in ((lengths.float(), 2), (-lengths, 2), (lengths, 0), (3, 2)):
        with pytest.raises(jk.ArgumentError, match="cdiv_sum"):
            jk.cdiv_sum(*bad)


def test_importing_and_decorating_load_nothing_heavy(run_python):
    printed = run_python("""
        import sys
        import jitkit as jk
        kernel = jk.from_source("__global__ void k() {}", "k")
        heavy = {"torch", "triton", "numpy", "llvmlite", "diskcache", "cuda.bindings"}
        print(sorted(heavy & set(sys.modules)), "libcuda" in open("/proc/self/maps").read())
        print(kernel.compile("sm_90").binary[:4], jk.synchronize())
    """)
    assert printed == "[] False\nb'\\x7fELF' None\n"


def test_compile_takes_a_tensor_that_has_no_storage():
    kernel = jk.from_source("__global__ void k(float* x) {}", "k")
    assert kernel.compile("sm_80", torch.eye(2).to_sparse()).params[0].type == "float*"


def test_a_first_launch_keeps_no_tensor_alive_until_a_garbage_collection():
    import gc
    import weakref

    kernel = jk.from_source("__global__ void k(float* x) { *x = 1; }", "k", grid=1, block=1)
    x = torch.zeros(1)
    gc.disable()
    try:
        kernel(x)
        tensor, x = weakref.ref(x), None
        assert tensor() is None
    finally:
        gc.enable()
