"""How `cpu_triton.py` launches the kernels of `cpu_triton_kernels.py`, and their peers."""

import functools
import os
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import cpu_triton_kernels
import numpy as np
import torch
import torch.nn.functional as F
import triton

import jitkit as jk

ROWS = 4096
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"


def launchable(module: ModuleType) -> SimpleNamespace:
    """Returns a module's kernels, each wrapped once as a decorator would."""
    wrap = (lambda function: function) if INTERPRETING else jk.kernel
    found = vars(module).items()
    return SimpleNamespace(
        **{n: wrap(f) for n, f in found if isinstance(f, triton.KernelInterface)}
    )


kernels = launchable(cpu_triton_kernels)


class Case(NamedTuple):
    triton: Callable
    torch: Callable
    inputs: tuple
    tolerance: float = 1e-3
    numpy: Callable | None = None
    """For a product, the same work in NumPy."""


def elementwise(kernel, *tensors):
    out, n = torch.empty_like(tensors[0]), tensors[0].numel()
    kernel[(jk.cdiv(n, 1024),)](*tensors, out, n, BLOCK=1024)
    return out


def flat_bias(x, bias):
    out, n, inner = torch.empty_like(x), x.numel(), x.stride(-bias.ndim)
    grid = (jk.cdiv(n, 1024),)
    kernels.flat_bias[grid](x, bias, out, n, inner, bias.shape[0], BLOCK=1024)
    return out


def softmax(x):
    out, (rows, n) = torch.empty_like(x), x.shape
    kernels.softmax[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    return out


def layer_norm(x, weight, bias):
    (rows, n), block = x.shape, triton.next_power_of_2(x.shape[1])
    results = torch.empty_like(x), torch.empty(rows, 1), torch.empty(rows, 1)
    kernels.layer_norm[(rows,)](x, weight, bias, *results, n, 1e-5, BLOCK=block)
    return results


def torch_layer_norm(x, weight, bias):
    return torch.native_layer_norm(x, weight.shape, weight, bias, 1e-5)


def layer_norm_backward(dy, x, weight, bias, means, scales):
    (rows, n), block = x.shape, triton.next_power_of_2(x.shape[1])
    dx, dweights, dbiases = torch.empty_like(x), torch.empty(64, n), torch.empty(64, n)
    kernels.layer_norm_backward[(64,)](
        dy, x, weight, means, scales, dx, dweights, dbiases, rows, n, BLOCK=block
    )
    return dx, dweights.sum(0), dbiases.sum(0)


def torch_layer_norm_backward(dy, x, weight, bias, means, scales):
    backward = torch.ops.aten.native_layer_norm_backward
    return backward(dy, x, weight.shape, means, scales, weight, bias, [True] * 3)


def cross_entropy(logits, labels):
    losses, (rows, n) = torch.empty(len(labels)), logits.shape
    kernels.cross_entropy[(rows,)](logits, labels, losses, n, BLOCK=4096)
    return losses


def matmul(a, b):
    (m, k), n, is_float = a.shape, b.shape[1], a.is_floating_point()
    c = torch.empty(m, n, dtype=a.dtype if is_float else torch.int32)
    grid = jk.cdiv(n, 128), jk.cdiv(m, 128)
    kernels.matmul[grid](a, b, c, m, n, k, BM=128, BN=128, BK=32 if is_float else 64)
    return c


def numpy_matmul(a, b):
    """NumPy has no bf16, and only its float products use BLAS. These int8 sums are exact in it."""
    c = torch.from_numpy(a.float().numpy() @ b.float().numpy())
    return c.to(a.dtype if a.is_floating_point() else torch.int32)


def numpy_attention(q, k, v):
    out = torch.empty_like(q)
    for head in np.ndindex(q.shape[:2]):
        queries, keys, values = (each[head].float().numpy() for each in (q, k, v))
        weights = queries * q.shape[-1] ** -0.5 @ keys.T
        weights -= weights.max(1, keepdims=True)
        np.exp(weights, out=weights)
        out[head] = torch.from_numpy(weights @ values / weights.sum(1, keepdims=True))
    return out


def attention(q, k, v):
    out, (batch, heads, length, width) = torch.empty_like(q), q.shape
    grid = length // 128, batch * heads
    kernels.attention[grid](q, k, v, out, length, width**-0.5, D=width, BM=128, BN=64)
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


def product_cases() -> dict[str, Case]:
    floats, heads = torch.randn(2, 1024, 1024), torch.randn(3, 1, 8, 1024, 64)
    integers = torch.randint(-128, 128, floats.shape, dtype=torch.int8)
    fused = F.scaled_dot_product_attention
    # Without bf16 instructions, torch's own bf16 product takes seconds.
    has_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    bf16 = torch.mm if has_bf16 else lambda a, b: torch.mm(a.float(), b.float()).bfloat16()
    return {
        "matmul fp32": Case(matmul, torch.mm, (*floats,), numpy=numpy_matmul),
        "matmul bf16": Case(matmul, bf16, (*floats.bfloat16(),), 2e-2, numpy_matmul),
        "matmul int8": Case(matmul, torch._int_mm, (*integers,), 0, numpy_matmul),
        "attention fp32": Case(attention, fused, (*heads,), numpy=numpy_attention),
        "attention bf16": Case(attention, fused, (*heads.bfloat16(),), 2e-2, numpy_attention),
    }


def library_cases() -> dict[str, Case]:
    x, y, z = (torch.randn(ROWS * 1024) for _ in range(3))
    logits, labels = torch.randn(256, 32000), torch.randint(32000, (256,))
    losses = functools.partial(F.cross_entropy, reduction="none")
    gated = functools.partial(elementwise, kernels.gated_residual)
    table = torch.randn(ROWS, 768)
    return {
        "add": Case(functools.partial(elementwise, kernels.add), torch.add, (x, y)),
        **row_cases(1024),
        **row_cases(768),
        "cross-entropy": Case(cross_entropy, losses, (logits, labels)),
        "x * silu(y) + z": Case(gated, lambda x, y, z: x * F.silu(y) + z, (x, y, z)),
        "flat bias of columns": Case(flat_bias, torch.add, (table, torch.randn(768))),
        "flat bias of rows": Case(flat_bias, torch.add, (table, torch.randn(ROWS, 1))),
        **product_cases(),
    }
