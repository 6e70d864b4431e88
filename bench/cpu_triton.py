"""Times Triton kernels on the CPU device, beside torch eager, torch.compile and NumPy.

python bench/cpu_triton.py [--threads N] [--quick] [--interpreter] [names...]

Every contender allocates its own results, and is checked against eager before it is timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from cpu_triton_cases import INTERPRETING, Case, library_cases
from cpu_triton_inductor_cases import inductor_cases

import jitkit as jk

# Otherwise malloc returns some results' pages to the system, and one contender or another spends
# most of its time on page faults.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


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


def contenders_for(case: Case, *, quick: bool) -> dict[str, Callable]:
    contenders = {"jitkit": case.triton, "eager": case.torch}
    if not quick:
        torch.compiler.reset()  # After eight compiles of one function, it would fall back to eager.
        contenders["torch.compile"] = torch.compile(case.torch, dynamic=False)
    return contenders | ({"NumPy": case.numpy} if case.numpy else {})


def report(cases: dict[str, Case], *, quick: bool, interpreted: dict[str, float]) -> None:
    columns = ["jitkit", "eager", "torch.compile", "NumPy", *["interpreter"] * bool(interpreted)]
    print(f"| ms | {' | '.join(columns)} | jitkit / fastest peer | first call |")
    print("| --- " * (len(columns) + 3) + "|")
    for name, case in cases.items():
        compiles = jk.stats().compiles
        first = seconds(case.triton, case.inputs)
        has_compiled = jk.stats().compiles > compiles
        best = best_times(case, contenders_for(case, quick=quick))
        ratio = best["jitkit"] / min(time for who, time in best.items() if who != "jitkit")
        best["interpreter"] = interpreted.get(name, 0)
        cells = [f"{best[who] * 1e3:.2f}" if who in best else "" for who in columns]
        cells += [f"{ratio:.2f}", f"{first * 1e3:.0f}" if has_compiled else ""]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile")
    parser.add_argument("--interpreter", action="store_true", help="time Triton's too, for minutes")
    options = parser.parse_args()
    settings = _KEEP_FREED_MEMORY | {"OPENBLAS_NUM_THREADS": str(options.threads)}
    if not settings.items() <= os.environ.items():
        os.environ.update(settings)  # These are read only at the start.
        os.execv(sys.executable, [sys.executable, *sys.argv])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    torch.set_num_threads(options.threads)
    wanted = options.names or [""]
    torch.manual_seed(0)
    cases = library_cases() | inductor_cases()
    cases = {name: case for name, case in cases.items() if any(w in name for w in wanted)}
    if INTERPRETING:
        print(json.dumps({name: seconds(case.triton, case.inputs) for name, case in cases.items()}))
        return
    interpreted = interpreter_times() if options.interpreter else {}
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["JITKIT_CACHE_DIR"] = cold_cache
        report(cases, quick=options.quick, interpreted=interpreted)


if __name__ == "__main__":
    main()
