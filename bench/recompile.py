"""The wait for CUDA C with heavy headers: its first compile, and those that follow.

    python bench/recompile.py [--cutlass FOLDER] [WORD ...]

Each row starts with an empty cache. Words such as `cub`, `cut` or `cpu` choose rows. Every process
first compiles a trivial kernel, so no figure holds the time to load a compiler. On the CPU a
figure runs to the first result. An extension's are for its device half: the check at its build,
and the compile at its first launch.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

CUB_HEADERS = "#include <cub/block/block_reduce.cuh>\n#include <cub/block/block_scan.cuh>\n"
CUB_KERNEL = """
__global__ void first(const float* x, float* y, int n) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ Reduce::TempStorage storage;
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += THREADS) sum += x[blockIdx.x * n + i] * EDIT;
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
"""
OTHER_CUB = """
__global__ void other(const float* x, float* y, int n) {
    using Scan = cub::BlockScan<float, THREADS>;
    __shared__ Scan::TempStorage storage;
    float value = threadIdx.x < n ? x[threadIdx.x] : 0;
    Scan(storage).InclusiveSum(value, value);
    y[threadIdx.x] = value;
}
"""
GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__global__ void first(const float* x, float* y, int n) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += THREADS) sum += x[i] * EDIT;
    sum = cg::reduce(warp, sum, cg::plus<float>());
    if (warp.thread_rank() == 0) atomicAdd(y, sum);
}
"""
OTHER_GROUPS = """
__global__ void other(const float* x, float* y, int n) {
    __shared__ float tile[THREADS];
    cg::thread_block block = cg::this_thread_block();
    tile[block.thread_rank()] = x[block.thread_rank()];
    block.sync();
    y[block.thread_rank()] = tile[THREADS - 1 - block.thread_rank()];
}
"""
CUTE = """
#include <cute/tensor.hpp>
using namespace cute;

__global__ void first(const float* x, float* y, int n) {
    auto shape = make_shape(Int<THREADS>{}, Int<8>{});
    auto threads = make_layout(make_shape(Int<THREADS / 4>{}, Int<4>{}));
    auto from = local_partition(make_tensor(make_gmem_ptr(x), shape), threads, threadIdx.x);
    auto to = local_partition(make_tensor(make_gmem_ptr(y), shape), threads, threadIdx.x);
    axpby(EDIT, from, 0.0f, to);
}
"""
OTHER_CUTE = """
__global__ void other(const float* x, float* y, int n) {
    auto shape = make_shape(Int<THREADS>{}, Int<4>{});
    auto from = make_tensor(make_gmem_ptr(x), shape, LayoutRight{});
    auto to = make_tensor(make_gmem_ptr(y), shape);
    copy(from(threadIdx.x, _), to(threadIdx.x, _));
}
"""
LIBRARIES = {
    "cub": (CUB_HEADERS + CUB_KERNEL, OTHER_CUB),
    "groups": (GROUPS, OTHER_GROUPS),
    "cute": (CUTE, OTHER_CUTE),
}
HOST_CODE = "void launch(float* x) { NAME<<<1, 128>>>(x, x, 128); }\n"
FORMS = ("whole", "cut", "extension")
TARGETS = ("sm_80", "cpu")
STEPS = {
    "first": ("first", 2, 128),
    "edit": ("first", 3, 128),
    "constexpr": ("first", 3, 256),
    "other": ("other", 3, 128),
    "new process": ("first", 4, 128),
}


def compile_one(source, name, threads, form, target, folders):
    import jitkit as jk

    is_cpu, arrays = target == "cpu", [np.zeros(4096, np.float32) for _ in "xy"]
    if form != "whole":
        # NVRTC cannot take CUB's main header whole, but files for nvcc mostly include that one.
        source = source.replace(CUB_HEADERS, "#include <cub/cub.cuh>\n")
        source += HOST_CODE.replace("NAME", name)
    if form != "extension":
        params = {"x": None, "y": None, "n": None, "THREADS": jk.constexpr}
        kernel = jk.from_source(
            source, name, params=params, include_dirs=folders, grid=1, block=threads
        )
        return (
            kernel(*arrays, 1, threads) if is_cpu else kernel.compile(target, *arrays, 1, threads)
        )
    from jitkit.jit.provider import Jit
    from jitkit.kernels import Kernel
    from jitkit.languages.cuda.units import Unit
    from jitkit.languages.sources import Origin, Source
    from jitkit.launcher.bindings import Bindings
    from jitkit.model.identity import Identity
    from jitkit.model.target import Target

    source = "#include <torch/extension.h>\n" + source.replace("THREADS", str(threads))
    unit = Unit(Source.read(source, Origin(__file__, 1)), folders)
    unit.check([name], Target("cuda", "sm_80"))
    language = unit.definition(name)
    provider = Jit(language, language.signature, Identity("", name, ""), Bindings(1, None))
    kernel = Kernel(provider)
    return kernel(*arrays, 1, block=threads) if is_cpu else kernel.compile(target)


def child(library, form, target, folders, steps):
    trivial = "__global__ void k(const float* x, float* y, int n) { *y = %d; }\n"
    compile_one(trivial % os.getpid(), "k", 32, form, target, folders)
    text, other = LIBRARIES[library]
    seconds = []
    for name, edit, threads in map(STEPS.get, steps):
        source = text if name == "first" else text.partition("__global__")[0] + other
        start = time.perf_counter()
        compile_one(source.replace("EDIT", f"{edit}.0f"), name, threads, form, target, folders)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


def measure(row, folders):
    seconds, steps = [], list(STEPS)
    with tempfile.TemporaryDirectory() as cache:
        for part in (steps[:-1], steps[-1:]):
            command = [sys.executable, __file__, "--child", json.dumps([*row, folders, part])]
            environment = os.environ | {"JITKIT_CACHE_DIR": cache}
            seconds += json.loads(subprocess.check_output(command, env=environment))
    figures = "".join(f"{each:12.2f}" for each in seconds)
    print(f"{' '.join(row):24}{figures}{max(seconds[1:]) / seconds[0]:12.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cutlass", help="CUTLASS's include folder, for the rows with CuTe")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(*json.loads(options.child))
    print(f"{'seconds':24}" + "".join(f"{each:>12}" for each in (*STEPS, "worst/first")))
    for row in itertools.product(LIBRARIES, FORMS, TARGETS):
        if {*options.words} <= {*row} and (options.cutlass or row[0] != "cute"):
            measure(row, [options.cutlass] * (row[0] == "cute"))


if __name__ == "__main__":
    main()
