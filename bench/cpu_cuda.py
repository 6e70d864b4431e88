"""CUDA C on the CPU device, beside PoCL and torch on the same number of threads.

python bench/cpu_cuda.py [--threads N] [--rounds N] [kernel ...]

PoCL needs Debian's pocl-opencl-icd and PyPI's pyopencl, and is skipped without them.
"""

import argparse
import functools
import math
import os
import re
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import jitkit as jk
from jitkit.devices.cpu import machine

SOURCE = Path(__file__).with_name("cpu_cuda_kernels.cu")
COMPUTE_BOUND = ("tiled_matmul", "naive_matmul", "mandelbrot")

# OpenCL 1.2 has no shuffles, so they go through local memory.
OPENCL_PRELUDE = """
#define GLOBAL __global
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
#define expf exp
#define fmaxf fmax
#define __shfl_xor_sync(members, value, step) shuffle_xor(lanes, value, step)
inline float shuffle_xor(__local float* lanes, float value, int step) {
  lanes[get_local_id(0)] = value;
  __syncthreads();
  value = lanes[get_local_id(0) ^ step];
  __syncthreads();
  return value;
}
"""
OPENCL_INDICES = {
    "threadIdx": "get_local_id",
    "blockIdx": "get_group_id",
    "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}

Run = Callable[[], object]


@dataclass
class Case:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    inputs: list[torch.Tensor]
    out: torch.Tensor
    sizes: list[int]
    in_torch: Callable[[], torch.Tensor]
    wrong_share: float = 0.0
    """Of the results, since contracted multiply-adds move the edge of a fractal."""

    def check(self, name: str, run: Run) -> None:
        expected = self.in_torch().clone().view(self.out.shape)
        self.out.zero_()
        run()
        close = torch.isclose(self.out, expected.to(self.out.dtype), rtol=1e-4, atol=1e-3)
        if (~close).float().mean() > self.wrong_share:
            raise SystemExit(f"{name} does not match torch.")


def mandelbrot_in_torch(n: int) -> torch.Tensor:
    steps = torch.arange(n) * 3.0 / n
    real, imaginary = steps[None, :] - 2, steps[:, None] - 1.5
    x, y, count = torch.zeros(3, n, n)
    for _ in range(256):
        count += x * x + y * y < 4
        x, y = x * x - y * y + real, 2 * x * y + imaginary
    return count


def stencil_in_torch(image: torch.Tensor) -> torch.Tensor:
    total = image[1:-1, :-2] + image[1:-1, 2:] + image[:-2, 1:-1] + image[2:, 1:-1]
    return torch.nn.functional.pad(total, (1, 1, 1, 1))


def make_cases() -> dict[str, Case]:
    n = 1 << 22
    x, y, out = (torch.randn(n) for _ in range(3))
    a, b, c = (torch.randn(512, 512) for _ in range(3))
    data = torch.randint(0, 256, (n,), dtype=torch.uint8)
    rows, image = x.view(4096, 1024), x.view(2048, 2048)
    counts, depths = torch.zeros(256, dtype=torch.int32), torch.zeros(512, 512, dtype=torch.int32)
    add = functools.partial(torch.add, x, y, out=out)
    matmul = functools.partial(torch.mm, a, b, out=c)
    softmax = functools.partial(torch.softmax, rows, 1, out=out.view_as(rows))
    line, square = (256,), (16, 16)
    return {
        "add": Case((n // 256,), line, [x, y], out, [n], add),
        "add_float4": Case((n // 1024,), line, [x, y], out, [n], add),
        "add_grid_stride": Case((1024,), line, [x, y], out, [n], add),
        "tree_sum": Case(
            (n // 256,), line, [x], out[: n // 256], [], lambda: x.view(-1, 256).sum(1)
        ),
        "tiled_matmul": Case((32, 32), square, [a, b], c, [512], matmul),
        "naive_matmul": Case((32, 32), square, [a, b], c, [512], matmul),
        "stencil": Case((128, 128), square, [x], out, [2048], lambda: stencil_in_torch(image)),
        "softmax": Case((4096,), (32,), [x], out, [1024], softmax),
        "histogram": Case((256,), line, [data], counts, [n], lambda: torch.bincount(data)),
        "mandelbrot": Case(
            (32, 32), square, [], depths, [512], lambda: mandelbrot_in_torch(512), 0.01
        ),
    }


def in_jitkit(name: str, case: Case) -> Run:
    kernel = jk.from_source(SOURCE, name, grid=case.grid, block=case.block)
    return functools.partial(kernel, *case.inputs, case.out, *case.sizes)


class Pocl:
    def __init__(self, threads: int) -> None:
        os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = str(threads)
        import pyopencl as cl

        platform = next(p for p in cl.get_platforms() if "Portable" in p.name)
        self.cl, self.version = cl, platform.version
        self.context = cl.Context(platform.get_devices()[:1])
        self.queue = cl.CommandQueue(self.context)
        self.program = cl.Program(self.context, self.translate(SOURCE.read_text())).build()

    @staticmethod
    def translate(source: str) -> str:
        def index(match: re.Match[str]) -> str:
            return f"(uint){OPENCL_INDICES[match[1]]}({'xyz'.index(match[2])})"

        source = re.sub(rf"({'|'.join(OPENCL_INDICES)})\.([xyz])", index, source)
        source = re.sub(r"void softmax[^{]*\{", r"\g<0> __local float lanes[32];", source)
        return OPENCL_PRELUDE + source.replace("__global__", "__kernel")

    def runner(self, name: str, case: Case) -> Run:
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.USE_HOST_PTR
        tensors = [*case.inputs, case.out]
        buffers = [self.cl.Buffer(self.context, flags, hostbuf=t.numpy()) for t in tensors]
        size = tuple(
            blocks * threads for blocks, threads in zip(case.grid, case.block, strict=True)
        )
        kernel, sizes = self.cl.Kernel(self.program, name), list(map(np.int32, case.sizes))
        return lambda: kernel(self.queue, size, case.block, *buffers, *sizes).wait()


def find_pocl(threads: int) -> Pocl | None:
    try:
        pocl = Pocl(threads)
    except Exception as error:
        print(f"PoCL is skipped: {error!r}. Install pocl-opencl-icd and pyopencl.")
        return None
    print(pocl.version)
    return pocl


def take_turns(runs: list[Run], rounds: int, threads: int) -> list[list[float]]:
    """The times of each round. Each library's threads fall asleep before the next one runs.

    One thread is timed by the process's clock, which other programs disturb less.
    """
    timer = time.process_time if threads == 1 else time.perf_counter

    def once(run: Run) -> float:
        time.sleep(0.02)
        return min(timeit.repeat(run, timer=timer, number=1, repeat=2))

    return [list(map(once, runs)) for _ in range(rounds)]


def best(rounds: list[list[float]]) -> list[float]:
    return [min(times) for times in zip(*rounds, strict=True)]


def compare(cases: dict[str, Case], pocl: Pocl | None, rounds: int) -> None:
    print(f"{'ms':16}{'jitkit':>9}{'torch':>9}{'PoCL':>9}{'jitkit/torch':>14}{'PoCL/jitkit':>13}")
    speedups = []
    for name, case in cases.items():
        runs = [in_jitkit(name, case), *([pocl.runner(name, case)] if pocl else [])]
        for run in runs:
            case.check(name, run)
        seconds = best(take_turns([case.in_torch, *runs], rounds, torch.get_num_threads()))
        in_torch, ours, *others = (1e3 * value for value in seconds)
        theirs = others[0] if others else math.nan
        speedups.append(theirs / ours)
        times = f"{ours:9.2f}{in_torch:9.2f}{theirs:9.2f}"
        print(f"{name:16}{times}{ours / in_torch:14.2f}{theirs / ours:13.2f}", flush=True)
    if pocl:
        print(f"geometric mean of PoCL/jitkit: {statistics.geometric_mean(speedups):.2f}")


def scaling(cases: dict[str, Case], rounds: int) -> None:
    def on_threads(count: int, run: Run) -> None:
        torch.set_num_threads(count)
        run()

    for name in COMPUTE_BOUND:
        run = in_jitkit(name, cases[name])
        pairs = take_turns([functools.partial(on_threads, n, run) for n in (1, 2)], 4 * rounds, 2)
        # On a shared host, one core has a quiet moment more often than two do.
        typical, (one, two) = statistics.median(a / b for a, b in pairs), best(pairs)
        print(f"{name}, two threads over one: {typical:.2f}; by best times, {one / two:.2f}")


def one_block() -> None:
    kernel, x = jk.from_source(SOURCE, "add", grid=1, block=256), torch.zeros(256)
    kernel(x, x, x, 256)
    seconds = min(timeit.repeat(lambda: kernel(x, x, x, 256), number=2000, repeat=20)) / 2000
    print(f"a launch of one block of 256 threads: {1e6 * seconds:.2f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("kernels", nargs="*", help="compare only these, and measure nothing else")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{machine.host().cpu}, {options.threads} threads, torch {torch.__version__}")
    cases = {k: v for k, v in make_cases().items() if k in options.kernels or not options.kernels}
    compare(cases, find_pocl(options.threads), options.rounds)
    if options.kernels:
        return
    if len(os.sched_getaffinity(0)) > 1:
        scaling(cases, options.rounds)
    one_block()


if __name__ == "__main__":
    main()
