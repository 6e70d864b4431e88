"""The quick build of a first launch, and the full build that replaces it."""

import dataclasses
import os
import threading
import time

import numpy as np
import pytest
import torch
from cpu_cuda.support import ints, run

import jitkit as jk
from jitkit.devices.cpu import building, codegen, machine
from jitkit.jit import tiers
from jitkit.model.artifact import pack_asm

pytestmark = pytest.mark.skipif(
    not codegen.has_quick_builds(machine.host()), reason="this processor gets only full builds"
)

QUICK, FULL = 11111, 22222
# The first block takes at least `wait` nanoseconds.
MARKING = f"""__global__ void k(int* out, int wait) {{
    if (blockIdx.x == 0) for (long start = clock64(); clock64() - start < wait;) {{}}
    /* more */
    out[blockIdx.x] = {QUICK};
}}"""
LONG = 20_000_000


@pytest.fixture(autouse=True)
def promotions(cache_dir, monkeypatch, pytestconfig):
    """Lists the promotions, and makes each full build write FULL where its source says QUICK."""
    if pytestconfig.getoption("jitkit_sanitize", False):
        pytest.skip("sanitized kernels are promoted later")
    made, real = [], building.finish_again

    def marked(artifact, *args, **options):
        made.append(artifact.entry)
        asm = {"ptx": artifact.asm["ptx"].replace(str(QUICK), str(FULL))}
        return real(dataclasses.replace(artifact, packed_asm=pack_asm(asm)), *args, **options)

    monkeypatch.delenv("JITKIT_CPU_BUILD", raising=False)
    monkeypatch.setattr(building, "finish_again", marked)
    monkeypatch.setattr(tiers, "_unfinished", type(tiers._unfinished)())
    return made


def marking(source=MARKING):
    """Returns a function that launches a new kernel, and returns what each block wrote."""
    kernel = jk.from_source(source, "k", block=1)

    def launch(wait=0, blocks=1):
        out = ints(blocks)
        kernel[blocks](out, wait)
        return out.tolist()

    launch.kernel = kernel
    return launch


def test_a_kernel_is_promoted_by_the_time_that_it_has_run(promotions, monkeypatch):
    monkeypatch.setattr(tiers, "_PATIENCE_SECONDS", 0.2)
    launch, compiles = marking(), jk.stats().compiles
    assert [launch() for _ in range(50)] == [[QUICK]] * 50
    assert [launch(200_000_000), launch(), launch()] == [[QUICK], [FULL], [FULL]]
    assert len(promotions) == 1 and jk.stats().compiles == compiles + 1


def test_a_later_process_starts_with_the_full_build(promotions, tmp_path, monkeypatch):
    monkeypatch.setenv("JITKIT_SHARED_CACHE", str(tmp_path / "shared"))
    launch = marking()
    assert [launch(1_000_000), launch(), marking()()] == [[QUICK], [FULL], [FULL]]
    monkeypatch.setenv("JITKIT_CACHE_DIR", str(tmp_path / "another machine"))
    launch = marking()
    assert [launch(1_000_000), launch()] == [[QUICK], [FULL]]
    assert len(promotions) == 1


@pytest.mark.parametrize("more", ["", "while (*(volatile int*)out < 0) {}"], ids=["plain", "spins"])
def test_a_long_launch_goes_on_with_the_full_build(more):
    marks = marking(MARKING.replace("/* more */", more))(LONG, blocks=4096)
    assert (
        marks[0] == QUICK
        and {*marks[torch.get_num_threads() :]} == {FULL}
        and {*marks} == {QUICK, FULL}
    )


def test_the_sanitizer_sees_a_race_between_the_builds(promotions):
    racing = "if (blockIdx.x % 4095 == 0) out[4096] = blockIdx.x;"
    kernel = jk.from_source(MARKING.replace("/* more */", racing), "k", grid=4096, block=1)
    with jk.sanitize(), pytest.raises(jk.SanitizerError, match="conflicting write"):
        kernel(ints(4097), LONG)
    assert promotions


def test_both_builds_share_the_variables(promotions):
    source = f"""
    __device__ int count = 5, *last = &count;
    __global__ void k(int* out, int wait) {{
        for (long start = clock64(); clock64() - start < wait;) {{}}
        *out = {QUICK} * (last == &count) + ++*last;
    }}"""
    launch = marking(source)
    assert [launch(1_000_000), launch(), launch()] == [[QUICK + 6], [FULL + 7], [FULL + 8]]
    launch.kernel.compile("cpu", ints(1), 0)
    assert launch() == [FULL + 9]
    assert marking(source)() == [FULL + 6]
    assert len(promotions) == 2  # The build that `compile` returns has variables of its own.


def test_a_function_keeps_its_address(promotions):
    launch = marking("""
    __device__ __noinline__ int f(int x) { return x + 1; }
    __global__ void k(int* out, int wait) {
        for (long start = clock64(); clock64() - start < wait;) {}
        *out = (long)&f;
    }""")
    assert launch(1_000_000) == launch() and not promotions


def test_the_quick_build_never_costs_stack(promotions):
    recursive = "__device__ int f(int n) { return n < 2 ? n : f(n - 1) ^ f(n - 2); }\n"
    launch = marking(recursive + MARKING.replace("/* more */", "out += f(wait % 8) >> 8;"))
    assert launch(1_000_000) == launch() and not promotions
    text = """define void @jitkit_entry(ptr %use) {
        %frame = alloca [5000 x i8]
        call void %use(ptr %frame)
        ret void
    }"""
    assert codegen.build_quickly(text, machine.host(), 6000)
    assert not codegen.build_quickly(text, machine.host(), 4000)


def test_repeated_float_instructions_give_the_same_bits_out_of_line():
    source = """#include <cuda_bf16.h>
    #include <cuda_fp16.h>
    __global__ void k(const float* x, float* out) {
        float f = x[threadIdx.x], zero = f;
        __half2 h = __floats2half2_rn(f, 0.5f);
        __nv_bfloat16 b = f;
        #pragma unroll
        for (int i = 1; i < 4; ++i) {
            float y = x[32 * i + threadIdx.x];
            h = __hfma2(h, __float2half2_rn(y), h), b = __hmul(b, __float2bfloat16(y));
            f = fminf(__fadd_rz(__expf(y), f), __fdividef(y, 3.f)) + __fmul_rd(y, x[i]);
            zero = i % 2 ? fmaxf(zero * y, -0.f) : fmaxf(zero * y, 0.f);
        }
        ((float4*)out)[threadIdx.x] = make_float4(f, __low2float(h), float(b), zero);
    }"""
    x, out = np.random.default_rng(0).standard_normal((2, 128), np.float32)
    run(source, x, out)
    rows = x.reshape(4, 32)
    np.testing.assert_allclose(out[2::4], rows.prod(0), rtol=0.03)


def test_a_long_function_is_still_optimised(monkeypatch):
    monkeypatch.setattr(codegen, "_MOST_BLOCKS", 1)
    text = """define i32 @jitkit_entry(ptr %p, i1 %again) {
        %slot = alloca i32
        %first = load i32, ptr %p
        store i32 %first, ptr %slot
        br i1 %again, label %more, label %done
    more:
        %second = load i32, ptr %p
        call void @use(i32 %second)
        br label %done
    done:
        %result = load i32, ptr %slot
        ret i32 %result
    }
    declare void @use(i32)"""
    optimised = str(codegen.optimise(text, codegen.target_machine(machine.host())))
    assert "alloca" not in optimised and "optnone" not in optimised
    assert optimised.count(" = load ") == 2  # GVN, which is too slow for it, would merge them.


def test_whatever_measures_or_keeps_a_binary_gets_the_full_build(monkeypatch):
    monkeypatch.setenv("JITKIT_CPU_BUILD", "quick")
    launch = marking()
    assert [launch(1_000_000), launch()] == [[QUICK], [QUICK]]
    artifact = launch.kernel.compile("cpu", ints(1), 0)
    assert str(FULL) in artifact.asm["llir"] and FULL.to_bytes(4, "little") in artifact.binary
    assert "__global__" in artifact.asm["cuda"]
    marks = []
    jk.bench(lambda: marks.extend(launch()), warmup=0, limit=0.001)
    assert {*marks} == {FULL}


def test_the_setting_skips_the_quick_build(promotions, monkeypatch):
    monkeypatch.setenv("JITKIT_CPU_BUILD", "full")
    monkeypatch.delattr(codegen, "build_quickly")
    launch = marking()
    assert launch(1_000_000) == launch() and not promotions
    monkeypatch.setenv("JITKIT_CPU_BUILD", "fast")
    with pytest.raises(jk.ArgumentError, match="Set it to auto, quick or full"):
        marking()()


def test_freezing_first_finishes_the_loaded_kernels(promotions):
    launch = marking()
    assert launch(1_000_000) == [QUICK]
    with jk.frozen():
        assert len(promotions) == 1
        assert launch() == [FULL]


def test_a_frozen_process_warns_of_a_hot_quick_build(promotions):
    marking()()
    tiers._unfinished.clear()  # As if another process had filled the cache.
    with jk.frozen():
        launch = marking()
        with pytest.warns(RuntimeWarning, match="only the quick build"):
            assert [launch(1_000_000), launch()] == [[QUICK], [QUICK]]
    assert not promotions
    assert [launch(5 * LONG), launch()] == [[QUICK], [FULL]]


def test_an_interrupted_promotion_is_tried_again(monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    launch = marking()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "finish_again", interrupted)
        launch(LONG, blocks=4096)
    launch(1_000_000)
    assert launch() == [FULL]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_fork_meet_a_promotion(promotions, monkeypatch):
    launch, marks, has_begun, marked = marking(), [], threading.Event(), building.finish_again

    def slowly(*args, **options):
        has_begun.set()
        time.sleep(0.05)
        return marked(*args, **options)

    monkeypatch.setattr(building, "finish_again", slowly)
    launch(1_000_000)
    threads = [threading.Thread(target=lambda: marks.extend(launch())) for _ in range(3)]
    for thread in threads:
        thread.start()
    has_begun.wait()
    if not (child := os.fork()):
        try:
            os._exit(launch() != [FULL])
        finally:
            os._exit(2)
    for thread in threads:
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert marks == [FULL] * 3 and len(promotions) == 1


def test_python_may_exit_during_a_promotion(run_python):
    script = f"""
        import threading, time
        import numpy as np
        import jitkit as jk
        from jitkit.devices.cpu import building

        def for_ever(*args, **options):
            has_begun.set()
            while True:
                time.sleep(0.0001)

        has_begun, building.finish_again = threading.Event(), for_ever
        kernel, out = jk.from_source({MARKING!r}, "k", grid=1, block=1), np.zeros(1, np.int32)
        kernel(out, 1_000_000)
        threading.Thread(target=kernel, args=(out, 0), daemon=True).start()
        print(has_begun.wait(60))
    """
    assert run_python(script) == "True\n"


def test_atomics_keep_their_order_in_a_promoted_launch(promotions):
    source = """__global__ void k(int* order, int* count, int n) {
        if (blockIdx.x == 0) for (long start = clock64(); clock64() - start < 20000000;) {}
        for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32)
            order[atomicAdd(count, 1)] = i;
    }"""
    orders, threads = ints(2, 3 * 32 * 1000), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for order in orders:  # The second kernel starts with the full build.
            jk.from_source(source, "k", grid=1000, block=32)(order, ints(1), order.size)
            assert len(promotions) == 1
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(*orders)
