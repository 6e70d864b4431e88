"""Times Triton kernels on the CPU device, beside torch eager, torch.compile and the interpreter.

python bench/cpu_triton.py [--threads N] [--quick] [names...]

Every contender allocates its own results, and is checked against eager before it is timed.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import cpu_triton_kernels as kernels
import torch
import torch.nn.functional as F
import triton

import jitkit as jk

ROWS = 4096
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
launchable = functools.cache((lambda function: function) if INTERPRETING else jk.kernel)


class Case(NamedTuple):
    triton: Callable
    torch: Callable
    inputs: tuple
    tolerance: float = 1e-3


def elementwise(kernel, *tensors):
    out, n = torch.empty_like(tensors[0]), tensors[0].numel()
    launchable(kernel)[(triton.cdiv(n, 1024),)](*tensors, out, n, BLOCK=1024)
    return out


def flat_bias(x, bias):
    out, n, inner = torch.empty_like(x), x.numel(), x.stride(-bias.ndim)
    grid = (triton.cdiv(n, 1024),)
    launchable(kernels.flat_bias)[grid](x, bias, out, n, inner, len(bias), BLOCK=1024)
    return out


def softmax(x):
    out, (rows, n) = torch.empty_like(x), x.shape
    launchable(kernels.softmax)[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    return out


def layer_norm(x, weight, bias):
    (rows, n), block = x.shape, triton.next_power_of_2(x.shape[1])
    results = torch.empty_like(x), torch.empty(rows, 1), torch.empty(rows, 1)
    launchable(kernels.layer_norm)[(rows,)](x, weight, bias, *results, n, 1e-5, BLOCK=block)
    return results


def torch_layer_norm(x, weight, bias):
    return torch.native_layer_norm(x, weight.shape, weight, bias, 1e-5)


def layer_norm_backward(dy, x, weight, bias, means, scales):
    (rows, n), block = x.shape, triton.next_power_of_2(x.shape[1])
    dx, dweights, dbiases = torch.empty_like(x), torch.empty(64, n), torch.empty(64, n)
    launchable(kernels.layer_norm_backward)[(64,)](
        dy, x, weight, means, scales, dx, dweights, dbiases, rows, n, BLOCK=block
    )
    return dx, dweights.sum(0), dbiases.sum(0)


def torch_layer_norm_backward(dy, x, weight, bias, means, scales):
    backward = torch.ops.aten.native_layer_norm_backward
    return backward(dy, x, weight.shape, means, scales, weight, bias, [True] * 3)


def cross_entropy(logits, labels):
    losses, (rows, n) = torch.empty(len(labels)), logits.shape
    launchable(kernels.cross_entropy)[(rows,)](logits, labels, losses, n, BLOCK=4096)
    return losses


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c, grid = a.new_empty(m, n), (triton.cdiv(n, 128), triton.cdiv(m, 128))
    launchable(kernels.matmul)[grid](a, b, c, m, n, k, BM=128, BN=128, BK=32)
    return c


def torch_matmul_in_fp32(a, b):
    """Without bf16 instructions, torch's own bf16 product is hundreds of times slower."""
    return torch.mm(a.float(), b.float()).to(a.dtype)


def attention(q, k, v):
    out, (batch, heads, length, width) = torch.empty_like(q), q.shape
    grid = length // 128, batch * heads
    launchable(kernels.attention)[grid](q, k, v, out, length, width**-0.5, D=width, BM=128, BN=64)
    return out


def row_cases(n: int) -> dict[str, Case]:
    x, dy, (weight, bias) = torch.randn(ROWS, n), torch.randn(ROWS, n), torch.randn(2, n)
    _, means, scales = torch_layer_norm(x, weight, bias)
    saved = dy, x, weight, bias, means, scales
    return {
        f"softmax {n}": Case(softmax, lambda x: x.softmax(1), (x,)),
        f"layer norm {n}": Case(layer_norm, torch_layer_norm, (x, weight, bias)),
        f"layer norm backward {n}": Case(layer_norm_backward, torch_layer_norm_backward, saved),
    }


def all_cases() -> dict[str, Case]:
    torch.manual_seed(0)
    x, y, z = (torch.randn(ROWS * 1024) for _ in range(3))
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    logits, labels = torch.randn(256, 32000), torch.randint(32000, (256,))
    losses = functools.partial(F.cross_entropy, reduction="none")
    gated = functools.partial(elementwise, kernels.gated_residual)
    heads = tuple(torch.randn(1, 8, 1024, 64) for _ in range(3))
    table = torch.randn(ROWS, 768)
    return {
        "add": Case(functools.partial(elementwise, kernels.add), torch.add, (x, y)),
        **row_cases(1024),
        **row_cases(768),
        "cross-entropy": Case(cross_entropy, losses, (logits, labels)),
        "x * silu(y) + z": Case(gated, lambda x, y, z: x * F.silu(y) + z, (x, y, z)),
        "flat bias of columns": Case(flat_bias, torch.add, (table, torch.randn(768))),
        "flat bias of rows": Case(flat_bias, torch.add, (table, torch.randn(ROWS, 1))),
        "matmul fp32": Case(matmul, torch.mm, (a, b)),
        "matmul bf16": Case(matmul, torch_matmul_in_fp32, (a.bfloat16(), b.bfloat16()), 2e-2),
        "attention": Case(attention, F.scaled_dot_product_attention, heads),
    }


def seconds(function: Callable, inputs: tuple) -> float:
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


def best_times(case: Case, contenders: dict[str, Callable]) -> dict[str, float]:
    """Takes turns, so that noise falls on all alike, for 50 rounds or 3 seconds."""
    expected = case.torch(*case.inputs)
    for function in contenders.values():
        tolerance = {"rtol": case.tolerance, "atol": case.tolerance}
        torch.testing.assert_close(function(*case.inputs), expected, **tolerance)
    rounds, deadline = [], time.perf_counter() + 3
    while len(rounds) < 3 or (len(rounds) < 50 and time.perf_counter() < deadline):
        rounds.append([seconds(function, case.inputs) for function in contenders.values()])
    return dict(zip(contenders, map(min, zip(*rounds, strict=True)), strict=True))


def interpreter_times() -> dict[str, float]:
    """One run each, in a process of its own. Its answers go unchecked: bf16 ones are wrong."""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    return json.loads(subprocess.check_output([sys.executable, *sys.argv], env=environment))


def report(cases: dict[str, Case], *, quick: bool) -> None:
    interpreted = {} if quick else interpreter_times()
    print("| ms | jitkit | eager | torch.compile | interpreter | jitkit / eager | first call |")
    print("| --- " * 7 + "|")
    for name, case in cases.items():
        compiles = jk.stats().compiles
        first = seconds(case.triton, case.inputs)
        contenders = {"jitkit": case.triton, "eager": case.torch}
        if not quick:
            contenders["compiled"] = torch.compile(case.torch, dynamic=False)
        best = best_times(case, contenders)
        times = [best["jitkit"], best["eager"], best.get("compiled"), interpreted.get(name)]
        cells = [f"{each * 1e3:.2f}" if each else "" for each in times]
        cells.append(f"{best['jitkit'] / best['eager']:.2f}")
        cells.append(f"{first * 1e3:.0f}" if jk.stats().compiles > compiles else "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--quick", action="store_true", help="only jitkit and eager")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    torch.set_num_threads(options.threads)
    wanted = options.names or [""]
    cases = {name: case for name, case in all_cases().items() if any(w in name for w in wanted)}
    if INTERPRETING:
        print(json.dumps({name: seconds(case.triton, case.inputs) for name, case in cases.items()}))
        return
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["JITKIT_CACHE_DIR"] = cold_cache
        report(cases, quick=options.quick)


if __name__ == "__main__":
    main()
