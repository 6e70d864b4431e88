"""From process start to the first launch with a filled cache, beside Triton.

python bench/startup.py [--rounds N]

Each figure is a fresh process's: the interpreter's start, then everything from the library's
import to the return of the first launch. Importing torch and making the tensors are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from driver_choice import choose_driver

TRITON_ADD = """
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)
"""
CUDA_ADD = '''
def add(x, y, out, n, BLOCK: jk.constexpr):
    return """__global__ void add(const float* x, const float* y, float* out, int n) {
        int i = blockIdx.x * BLOCK + threadIdx.x;
        if (i < n) out[i] = x[i] + y[i];
    }"""
'''
PROGRAMS = {
    "Triton": f"import triton, triton.language as tl\nprepare_triton()\n@triton.jit{TRITON_ADD}",
    "jitkit, Triton": f"import jitkit as jk, triton.language as tl\n@jk.kernel{TRITON_ADD}",
    "jitkit, CUDA C": f"import jitkit as jk\n@jk.kernel(lang='cuda', block='BLOCK'){CUDA_ADD}",
}
FRAME = """
import time
interpreter_up = time.monotonic()
import json, sys
sys.path.insert(0, {bench!r})
from driver_choice import gpu_zeros, prepare_triton
x = gpu_zeros(1024)
{untimed}
before = set(sys.modules)
start = time.monotonic()
{program}
add[(8,)](x, x, x, 1024, BLOCK=128)
seconds = time.monotonic() - start
print(json.dumps([interpreter_up, seconds, list(before), list(sys.modules)]))
"""
# With a CPU build of torch, Triton needs the stand-in's help to find its device. That is not timed.
UNTIMED = {"Triton": "import standin.cuda, unittest.mock"}
COMPILERS = {"cuda.bindings.nvrtc": "NVRTC", "triton._C.libtriton": "Triton"}


def first_launch(script: Path) -> tuple[float, set[str]]:
    """The seconds it took, and the compilers that the process had loaded by then."""
    caches = {"JITKIT_CACHE_DIR": f"{script}.jitkit", "TRITON_CACHE_DIR": f"{script}.triton"}
    # Python's own cache is filled too, whether or not the packages were installed with bytecode.
    caches |= {"PYTHONPYCACHEPREFIX": f"{script.parent}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    spawned = time.monotonic()
    output = subprocess.check_output([sys.executable, script], env=os.environ | caches)
    interpreter_up, seconds, before, after = json.loads(output)
    loaded = {
        f"{name} (by torch)" if module in before else name
        for module, name in COMPILERS.items()
        if module in after
    }
    return interpreter_up - spawned + seconds, loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(choose_driver())
    print(f"Best of {rounds} interleaved processes.\n")
    with tempfile.TemporaryDirectory() as folder:
        scripts = {name: Path(folder, f"program{i}.py") for i, name in enumerate(PROGRAMS)}
        for name, script in scripts.items():
            bench, untimed = str(Path(__file__).resolve().parent), UNTIMED.get(name, "")
            script.write_text(FRAME.format(bench=bench, untimed=untimed, program=PROGRAMS[name]))
            first_launch(script)  # Fills the cache.
        runs = [{name: first_launch(s) for name, s in scripts.items()} for _ in range(rounds)]
    best = {name: min(run[name][0] for run in runs) for name in scripts}
    print(f"{'':16}{'ms':>8}{'of Triton':>12}   compilers loaded")
    for name, seconds in best.items():
        loaded = ", ".join(sorted(runs[-1][name][1])) or "none"
        print(f"{name:16}{seconds * 1e3:8.0f}{seconds / best['Triton']:12.2f}   {loaded}")


if __name__ == "__main__":
    main()
