"""What the sanitizer costs: the kernels of cpu_cuda.py and cpu_triton.py, and its own hardest.

python bench/sanitizer.py [--threads N] [--rounds N] [names...]

Each checked result is compared with torch's before it is timed.
"""

import argparse
import functools
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import cpu_cuda
import cpu_triton
import torch

import jitkit as jk

HARDEST = Path(__file__).with_name("sanitizer_kernels.cu")

Run = cpu_cuda.Run


def cuda_cases() -> Iterator[tuple[str, Run, Run]]:
    """Each is a name, a launch, and a function that launches and checks the result."""
    for name, case in cpu_cuda.make_cases().items():
        run = cpu_cuda.in_jitkit(name, case)
        yield f"CUDA C {name}", run, functools.partial(case.check, name, run)


def hardest_cases() -> Iterator[tuple[str, Run, Run]]:
    x, out, places = torch.randn(4096, 256), torch.empty(1 << 20), torch.randperm(1 << 20)
    for name, inputs, in_torch in [
        ("scan", [x], lambda: x.cumsum(1)),
        ("bitonic_sort", [x], lambda: x.sort(1).values),
        ("scatter", [x, places], lambda: x.view(-1)[places.argsort()]),
    ]:
        case = cpu_cuda.Case((4096,), (256,), inputs, out, [], in_torch)
        run = functools.partial(jk.from_source(HARDEST, name, grid=4096, block=256), *inputs, out)
        yield f"CUDA C {name}", run, functools.partial(case.check, name, run)


def triton_cases() -> Iterator[tuple[str, Run, Run]]:
    def check(case: cpu_triton.Case) -> None:
        results = case.triton(*case.inputs), case.torch(*case.inputs)
        torch.testing.assert_close(*results, rtol=case.tolerance, atol=case.tolerance)

    for name, case in cpu_triton.all_cases().items():
        run = functools.partial(case.triton, *case.inputs)
        yield f"Triton {name}", run, functools.partial(check, case)


def best_times(run: Run, rounds: int, repeats: int = 1) -> list[float]:
    """Unchecked and checked, in turns. One thread is timed by the process's own clock."""
    timer = time.process_time if torch.get_num_threads() == 1 else time.perf_counter

    def once() -> float:
        return min(timeit.repeat(run, timer=timer, number=repeats, repeat=2)) / repeats

    turns = [(once(), jk.sanitize()(once)()) for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def compile_ratio(run: Run) -> str:
    """Of the first calls, unless an earlier case has compiled the kernel."""
    once = functools.partial(timeit.timeit, run, timer=time.process_time, number=1)
    before, unchecked = jk.stats().compiles, once()
    return f"{jk.sanitize()(once)() / unchecked:.1f}" if jk.stats().compiles > before else ""


def one_block(rounds: int) -> None:
    kernel, x = jk.from_source(cpu_cuda.SOURCE, "add", grid=1, block=256), torch.zeros(256)
    plain, checked = best_times(lambda: kernel(x, x, x, 256), rounds, 500)
    print(f"a launch of one block: {1e6 * plain:.2f} us, and {1e6 * checked:.2f} us checked")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{'ms':34}{'unchecked':>10}{'checked':>10}{'ratio':>8}{'first call':>12}")
    ratios = []
    for name, run, check in (*cuda_cases(), *triton_cases(), *hardest_cases()):
        if not any(part in name for part in options.names or [""]):
            continue
        first = compile_ratio(run)
        jk.sanitize()(check)()
        plain, checked = best_times(run, options.rounds)
        ratios.append(checked / plain)
        times = f"{1e3 * plain:10.2f}{1e3 * checked:10.2f}"
        print(f"{name:34}{times}{ratios[-1]:8.1f}{first:>12}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}, worst {max(ratios):.1f}")
    if not options.names:
        one_block(options.rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["JITKIT_CACHE_DIR"] = cold_cache
        main()
