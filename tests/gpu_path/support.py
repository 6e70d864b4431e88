"""Kernels and helpers that several test files share."""

import os
import struct
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import triton.language as tl
from standin.tensors import HAS_CUDA_TORCH

import jitkit as jk

needs_cuda_torch = pytest.mark.skipif(not HAS_CUDA_TORCH, reason="needs a CUDA build of torch")


def cuda_copy():
    @jk.kernel(lang="cuda", grid=1, block=32)
    def copy(source, target):
        return "__global__ void copy(const float* source, float* target) { *target = *source; }"

    return copy


def triton_copy():
    @jk.kernel(grid=1)
    def copy(source, target):
        tl.store(target, tl.load(source))

    return copy


def cuda_kernel(parameters, body="", *, before="", **options):
    """A kernel named `probe`, launched on one warp unless the options say otherwise."""
    source = f"{before} __global__ void probe({parameters}) {{ {body} }}"
    return jk.from_source(source, "probe", **{"grid": 1, "block": 32} | options)


def pointer_to(tensor):
    return struct.pack("Q", tensor.data_ptr())


def in_new_thread(function, *args, **keywords):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args, **keywords).result()


def run_script(script, **environment):
    """Runs a script in a fresh process on the stand-in, and gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
