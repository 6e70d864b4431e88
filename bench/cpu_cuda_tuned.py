"""CUDA C of the kinds that people tune for a GPU, on the CPU device, beside torch and NumPy.

python bench/cpu_cuda_tuned.py [--threads N] [--rounds N] [kernel ...]

A product's peer is the faster of torch and NumPy. Set OPENBLAS_NUM_THREADS to the same N.
"""

import argparse
import functools
import os
from pathlib import Path

import numpy as np
import torch
from cpu_cuda import Case, best, take_turns

import jitkit as jk

SOURCE = Path(__file__).with_suffix(".cu")
DYNAMIC_SHARED = {"halving_sum": 1024}


def product(n: int, tile: int, block: tuple[int, ...]) -> Case:
    a, b, c = (torch.randn(n, n) for _ in range(3))
    grid = (jk.cdiv(n, tile),) * 2
    return Case(grid, block, [a, b], c, [n], functools.partial(torch.mm, a, b, out=c))


def make_cases() -> dict[str, Case]:
    """A case is named after its kernel, with its block's width after a slash if it has several."""
    n = 1 << 22
    x, out = torch.randn(n), torch.empty(n)
    rows, grid = x.view(-1, 256), (n // 256,)
    total = Case(grid, (256,), [x], out[: n // 256], [n], lambda: rows.sum(1))
    scan = functools.partial(torch.cumsum, rows, 1, out=out.view_as(rows))
    return {
        "register_tiles": product(1024, 128, (256,)),
        "double_buffered": product(1024, 128, (16, 16)),
        "warp_tiles": product(1024, 128, (256,)),
        "column_walk/32": product(512, 32, (32, 32)),
        "column_walk/16": product(512, 16, (16, 16)),
        "row_walk/16": product(480, 16, (16, 16)),
        "row_walk/10": product(480, 10, (10, 10)),
        "tiles_of_16": product(480, 16, (16, 16)),
        "tiles_of_10": product(480, 10, (10, 10)),
        "halving_sum": total,
        "interleaved_sum": total,
        "shuffled_sum": total,
        "doubling_scan": Case(grid, (256,), [x], out, [n], scan),
        "tree_scan": Case(grid, (128,), [x], out, [n], scan),
    }


def compare(label: str, case: Case, rounds: int) -> None:
    name = label.partition("/")[0]
    shared = DYNAMIC_SHARED.get(name, 0)
    kernel = jk.from_source(SOURCE, name, grid=case.grid, block=case.block, shared=shared)
    run = functools.partial(kernel, *case.inputs, case.out, *case.sizes)
    case.check(label, run)
    runs = [run, case.in_torch]
    if len(case.inputs) == 2:
        arrays = [tensor.numpy() for tensor in (*case.inputs, case.out)]
        runs.append(functools.partial(np.matmul, *arrays))
    ours, *peers = (1e3 * time for time in best(take_turns(runs, rounds, torch.get_num_threads())))
    times = "".join(f"{time:9.2f}" for time in (ours, *peers))
    print(f"{label:18}{times:27}{ours / min(peers):13.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("kernels", nargs="*", help="compare only the cases that start with these")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{'ms':18}{'jitkit':>9}{'torch':>9}{'NumPy':>9}{'over the peer':>15}")
    for label, case in make_cases().items():
        if label.startswith(tuple(options.kernels) or ""):
            compare(label, case, options.rounds)


if __name__ == "__main__":
    main()
