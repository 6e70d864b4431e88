"""Lets one test body run on Triton's own runtime and on jitkit's."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl
from standin import triton_driver
from standin.tensors import gpu_zeros
from triton import knobs
from triton.compiler import CompiledKernel

import jitkit as jk

# Triton unloads a kernel when it is collected, which fails in a later test that has no context.
LOADED = set()


class Runtime:
    def __init__(self, name):
        self.is_gpu, self.is_rerouted = "cpu" not in name, "rerouted" in name
        self.device = 0 if self.is_gpu else "cpu"

    def zeros(self, size=64, dtype=torch.float32):
        return gpu_zeros(size, dtype=dtype) if self.is_gpu else torch.zeros(size, dtype=dtype)

    def tuned(self, sizes=(16, 32, 64), inner=None, **options):
        """Its clock launches once, and finds the second configuration fastest."""
        self.times = []

        def clock(call, quantiles):
            call()
            self.times.append(1.0 if len(self.times) % len(sizes) == 1 else 2.0)
            return [self.times[-1]] * len(quantiles)

        configs = [s if isinstance(s, triton.Config) else triton.Config({"B": s}) for s in sizes]
        options = {"key": ["n"], "do_bench": clock} | options
        tuner = triton.autotune(configs, **options)(inner or triton.jit(fill))
        return jk.kernel(tuner) if self.is_rerouted else tuner


@pytest.fixture(params=["triton", "patched", "patched cpu", "rerouted cpu"])
def tuning(request, monkeypatch):
    triton_driver.activate()
    load = CompiledKernel._init_handles
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda k: LOADED.add(k) or load(k))
    patch = jk.patch_triton() if "patched" in request.param else contextlib.nullcontext()
    with triton_driver.on_device(0), patch, knobs.runtime.scope(), knobs.compilation.scope():
        yield Runtime(request.param)


def fill(x, n, B: tl.constexpr):
    tl.static_assert(B < 128, "too wide")
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(x + i, 1.0, i < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["B"]),)
