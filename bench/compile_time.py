"""The wait for a kernel's first launch on the CPU, beside the time to compile it for sm_80.

python bench/compile_time.py [--rounds N] [--sanitize] [GROUP | KERNEL ...]

The groups are typical, triton, process and growing. Each build starts with an empty cache. Times
are processor time, and the best of the rounds. JITKIT_CPU_BUILD=full times the full builds.
"""

import argparse
import contextlib
import itertools
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from compile_time_kernels import GROWING, TYPICAL, Source

import jitkit as jk
from jitkit.devices.cpu import building

FOLDER = tempfile.TemporaryDirectory()
X, Y, OUT = np.zeros((3, 1 << 20), np.float32)
ARGUMENTS = (X, Y, OUT, 128)
SIZES = (1, 8)
SERIALS = itertools.count()

Build = Callable[[str], object]
"""Makes a new kernel, and launches it on the "cpu" or compiles it for the given GPU."""


def in_cuda(source: Source) -> Build:
    def build(target: str) -> object:
        # The new name keeps any cache in this process from knowing the source.
        name = f"k{next(SERIALS)}"
        text = source.text.replace(" k(", f" {name}(")
        kernel = jk.from_source(text, name, grid=1, block=source.block)
        return kernel(*ARGUMENTS) if target == "cpu" else kernel.compile(target, *ARGUMENTS)

    return build


def in_triton(name: str, *args: Any, **constants: int) -> Build:
    def build(target: str) -> object:
        import cpu_triton_kernels

        kernel = jk.kernel(grid=1)(getattr(cpu_triton_kernels, name).fn)
        if target == "cpu":
            return kernel(*args, **constants)
        return kernel.compile(target, *args, **constants)

    return build


TRITON = {
    "triton_add": in_triton("add", X, Y, OUT, 1000, BLOCK=1024),
    "triton_softmax": in_triton("softmax", X, OUT, 1000, BLOCK=1024),
    "triton_layer_norm": in_triton("layer_norm", X, Y, Y, OUT, OUT, OUT, 1000, 1e-5, BLOCK=1024),
    "triton_matmul": in_triton("matmul", X, Y, OUT, 64, 64, 64, BM=64, BN=64, BK=32),
    "triton_attention": in_triton("attention", X, Y, Y, OUT, 64, 1.0, D=64, BM=64, BN=32),
}


def empty_cache() -> None:
    os.environ["JITKIT_CACHE_DIR"] = tempfile.mkdtemp(dir=FOLDER.name)


def processor_time() -> float:
    """Includes child processes, since Triton runs ptxas in one."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(build: Build, target: str) -> tuple[float, float, Any]:
    """Returns the whole time, the part from PTX or Triton's IR to machine code, and the result."""
    finish, own = building.finish, 0.0

    def finish_timed(*args: Any) -> Any:
        nonlocal own
        own -= processor_time()
        artifact = finish(*args)
        own += processor_time()
        return artifact

    empty_cache()
    in_cuda(Source("__global__ void k(const float*, const float*, float*, int) {}"))("sm_80")
    start = processor_time()
    with mock.patch.object(building, "finish", finish_timed):
        result = build(target)
    return processor_time() - start, own, result


def compare(name: str, build: Build, options: argparse.Namespace) -> tuple[float, float]:
    """Prints one row, and returns the ratio and the time of the CPU's own compiler."""
    on_cpu, for_gpu = [], []
    for _ in range(options.rounds):
        seconds, _, artifact = timed(build, "sm_80")
        for_gpu.append(seconds)
        with jk.sanitize() if options.sanitize else contextlib.nullcontext():
            on_cpu.append(timed(build, "cpu")[:2])
    count = len(re.findall(r"^\s*[@a-z{].*;", artifact.asm["ptx"], re.MULTILINE))
    (ours, own), theirs = min(on_cpu), min(for_gpu)
    print(f"{name:20}{count:13}{ours:9.3f}{theirs:9.3f}{ours / theirs:7.2f}{own:14.3f}", flush=True)
    return ours / theirs, own


def new_process(options: argparse.Namespace) -> None:
    """A whole script's time, with its imports, less that of one which stops before the kernel."""
    source, times = TYPICAL["tiled_matmul"], {}
    start = "import numpy as np, jitkit as jk; x = np.zeros(1 << 16, 'f');"
    start += f"k = jk.from_source({source.text!r}, 'k', grid=1, block={source.block});"
    ends = ("", "k(x, x, x.copy(), 16)", "k.compile('sm_80', x, x, x, 16)")
    # Installed packages have their bytecode, so it is kept, and the first round writes it.
    environment = {"PYTHONPYCACHEPREFIX": FOLDER.name, "PYTHONDONTWRITEBYTECODE": ""}
    for _, end in itertools.product(range(options.rounds + 1), ends):
        empty_cache()
        before = processor_time()
        subprocess.run(
            [sys.executable, "-c", start + end], check=True, env=os.environ | environment
        )
        times[end] = min(times.get(end, float("inf")), processor_time() - before)
    ours, theirs = (times[end] - times[""] for end in ends[1:])
    print(f"{'in a new process':33}{ours:9.3f}{theirs:9.3f}{ours / theirs:7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sanitize", action="store_true")
    parser.add_argument("names", nargs="*", default=["typical", "triton", "process", "growing"])
    options = parser.parse_args()

    def chosen(group: str, kernels: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in kernels.items() if {group, name} & {*options.names}}

    with jk.sanitize() if options.sanitize else contextlib.nullcontext():
        timed(in_cuda(TYPICAL["add"]), "cpu")  # Loads the compilers.
    print(
        f"{'seconds':20}{'instructions':>13}{'CPU':>9}{'sm_80':>9}{'ratio':>7}{'own compiler':>14}"
    )
    typical = {name: in_cuda(source) for name, source in chosen("typical", TYPICAL).items()}
    for builds in (typical, chosen("triton", TRITON)):
        times = [compare(name, build, options) for name, build in builds.items()]
        if len(times) > 1:
            print(f"geometric mean: {statistics.geometric_mean(ratio for ratio, _ in times):.2f}")
    if "process" in options.names:
        new_process(options)
    for name, make in chosen("growing", GROWING).items():
        short, long = (compare(f"{name} x{n}", in_cuda(make(n)), options)[1] for n in SIZES)
        print(f"  {SIZES[1] // SIZES[0]} times the code, {long / short:.1f} times its time")


if __name__ == "__main__":
    main()
