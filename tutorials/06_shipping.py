"""Tunes in Python, exports a bundle, and runs it from a C program with no Python in it.

It needs a C compiler, and writes kernels.jitkit, the program and its data to the working directory.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import triton.language as tl

import jitkit as jk

N = 100_000


@jk.autotune({"BLOCK": [256, 1024, 4096]}, key={"n": jk.next_power_of_2})
@jk.kernel(grid=lambda n, BLOCK: jk.cdiv(n, BLOCK))
def rescale(x, y, n: tl.int64, gain: tl.float32, bias: tl.float64, negate, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < n) * gain
    tl.store(y + i, tl.where(negate, -value, value).to(tl.float64) + bias, i < n)


@jk.kernel(lang="cuda", grid=lambda n: jk.cdiv(n, 256), block=256)
def polynomial(y, n, gain, limit, clamp):
    return """
    __constant__ double terms[3];
    __global__ void polynomial(double* y, long long n, float gain, double limit, bool clamp) {
        long long i = blockIdx.x * 256ll + threadIdx.x;
        if (i >= n) return;
        double value = gain * fma(fma(terms[2], y[i], terms[1]), y[i], terms[0]);
        y[i] = clamp ? fmin(value, limit) : value;
    }"""


def run(rescale, polynomial, x, y):
    """06_shipping.c makes the same calls."""
    polynomial.bind(constants={"terms": [1, -2, 0.5]})
    rescale(x, y, N, 0.75, 0.1, True)
    polynomial(y, N, 1.5, 4.1, True)
    return y


def build(program, *flags):
    config = [sys.executable, "-m", "jitkit", "config", "--cflags", "--libs"]
    jitkit_flags = shlex.split(subprocess.check_output(config, text=True))
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", source, *flags, *jitkit_flags, "-ldl", "-o", program], check=True)


def main():
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    x = torch.randn(N)
    y = 0.1 - (x * 0.75).double()
    expected = (1.5 * (1 - 2 * y + 0.5 * y**2)).clamp(max=4.1)

    # A bundle holds the variants so far, so make each kind of call that the program will make.
    results = {}
    for device in devices:
        y = torch.empty(N, dtype=torch.float64, device=device)
        results[device] = run(rescale, polynomial, x.to(device), y).cpu()
        torch.testing.assert_close(results[device], expected)
        print(f"Python matches torch on {device}")

    # No GPU is needed for this. Its warnings say what the bundle lacks: here, winners for the GPUs
    # that this machine does not have, and CUDA C for AMD's.
    jk.export("kernels.jitkit", [rescale, polynomial], targets=["sm_80", "sm_90", "gfx942", "cpu"])
    bundle = jk.load("kernels.jitkit")
    print(bundle)

    build("serve")
    x.numpy().tofile("x.bin")
    for device in devices:
        y = torch.empty(N, dtype=torch.float64, device=device)
        run(bundle["rescale"], bundle["polynomial"], x.to(device), y)
        assert torch.equal(y.cpu(), results[device])
        subprocess.run(["./serve", "kernels.jitkit", device, "x.bin", "y.bin"], check=True)
        assert np.array_equal(np.fromfile("y.bin"), results[device].numpy())
        print(f"jk.load and the C program give Python's results on {device}")


if __name__ == "__main__":
    main()
