"""How `cpu_triton.py` launches the kernels in Inductor's forms, with blocks that it would try."""

import cpu_triton_inductor_kernels
import torch
import torch.nn.functional as F
from cpu_triton_cases import Case, launchable

import jitkit as jk

kernels = launchable(cpu_triton_inductor_kernels)


def launcher(kernel, shape, count, *sizes, dtype=torch.float32, X=1024, **blocks):
    """Returns a function that runs `kernel` over `count` values of its X axis."""
    grid = jk.cdiv(count, X), jk.cdiv(shape[0], blocks.get("Y", shape[0]))

    def launch(*inputs):
        out = torch.empty(shape, dtype=dtype)
        kernel[grid](*inputs, out, *sizes, X=X, **blocks, sanitize_overflow=False)
        return out

    return launch


def pointwise(kernel, shape, *sizes, **options):
    return launcher(kernel, shape, torch.Size(shape).numel(), *sizes, **options)


def by_rows(kernel, x, **blocks):
    return launcher(kernel, x.shape, len(x), *x.shape, dtype=x.dtype, **blocks)


def rotary(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def pointwise_cases() -> dict[str, Case]:
    table, image = torch.randn(4096, 768), torch.randn(64, 64, 28, 28)
    heads, halves = torch.randn(8, 512, 12, 64), torch.randn(2, 4096, 1024).bfloat16()
    split = 8, 12, 512, 64
    return {
        "bias and GELU": Case(
            pointwise(kernels.bias_gelu, table.shape, 768),
            lambda x, bias: F.gelu(x + bias),
            (table, torch.randn(768)),
        ),
        "channel scale and ReLU": Case(
            pointwise(kernels.channel_affine, image.shape, image.numel(), 64, 28 * 28),
            lambda x, scale, shift: F.relu(x * scale + shift),
            (image, *torch.randn(2, 64, 1, 1)),
        ),
        "split heads": Case(
            pointwise(kernels.split_heads, split, 512, 12, 64),
            lambda x: x.transpose(1, 2).contiguous(),
            (heads,),
        ),
        "rotary embedding": Case(
            pointwise(kernels.rotary, split, 512, 64),
            rotary,
            (heads.view(split), *torch.randn(2, 512, 64)),
        ),
        "max pool": Case(
            pointwise(kernels.max_pool, (64, 64, 14, 14), image.numel() // 4, 14, X=512),
            lambda x: F.max_pool2d(x, 2),
            (image,),
        ),
        "SwiGLU bf16": Case(
            pointwise(kernels.swiglu, halves.shape[1:], dtype=torch.bfloat16),
            lambda gate, x: F.silu(gate) * x,
            (*halves,),
            2e-2,
        ),
        "cast to bf16": Case(
            pointwise(kernels.convert, table.shape, dtype=torch.bfloat16),
            lambda x: x.bfloat16(),
            (table,),
            0,
        ),
        "embedding": Case(
            pointwise(kernels.embedding, table.shape, 4096, 768),
            lambda ids, table: F.embedding(ids, table),
            (torch.randint(4096, (4096,)), table),
        ),
        "gather": Case(
            pointwise(kernels.gather, (4096, 200), 768, 200, X=512),
            lambda x, picks: x.gather(1, picks),
            (table, torch.randint(768, (4096, 200))),
        ),
        "transposed add": Case(
            launcher(kernels.add_transposed, table.shape, 768, 4096, 768, X=32, Y=32),
            lambda a, b: (b + a.T).contiguous(),
            (torch.randn(768, 4096), table),
        ),
    }


def reduction_cases() -> dict[str, Case]:
    table, wide, logits = torch.randn(4096, 768), torch.randn(1024, 4096), torch.randn(128, 32000)
    short, ragged, flat = table.view(-1, 64), torch.randn(16384, 197), table.view(16, -1)
    halves, groups = wide.bfloat16(), torch.randn(2, 32, 128, 768)

    def softmax(x, **blocks) -> Case:
        return Case(by_rows(kernels.persistent_softmax, x, **blocks), lambda x: x.softmax(1), (x,))

    def layer_norm(kernel, x, **blocks) -> Case:
        return Case(
            by_rows(kernel, x, **blocks),
            lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
            (x, *torch.randn(2, x.shape[1])),
        )

    columns = flat.shape[1]
    return {
        "persistent softmax 64": softmax(short, X=8, R=64),
        "persistent softmax 197": softmax(ragged, X=8, R=256),
        "persistent layer norm 768": layer_norm(kernels.persistent_layer_norm, table, X=1, R=1024),
        "persistent sum of 16 rows": Case(
            launcher(kernels.persistent_outer_sum, (columns,), columns, *flat.shape, X=128, R=16),
            lambda x: x.sum(0),
            (flat,),
        ),
        "looped sum of 128 rows": Case(
            launcher(kernels.looped_outer_sum, (32, 768), 32 * 768, 128, 768, X=64, R=8),
            lambda a, b: (a * b).sum(1),
            (*groups,),
        ),
        "looped RMS norm bf16 4096": Case(
            by_rows(kernels.looped_rms_norm, halves, X=1, R=2048),
            lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
            (halves, torch.randn(4096).bfloat16()),
            2e-2,
        ),
        "Welford layer norm 4096": layer_norm(kernels.welford_layer_norm, wide, X=1, R=2048),
        "online logsumexp 32000": Case(
            launcher(kernels.online_logsumexp, (128,), 128, *logits.shape, X=1, R=2048),
            lambda x: x.logsumexp(1),
            (logits,),
        ),
    }


def inductor_cases() -> dict[str, Case]:
    cases = pointwise_cases() | reduction_cases()
    return {f"Inductor: {name}": case for name, case in cases.items()}
