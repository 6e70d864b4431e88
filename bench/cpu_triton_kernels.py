"""The kernels that `cpu_triton.py` times, written as they would be for a GPU."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def gated_residual(x, gate, residual, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + i, i < n)
    gated = tl.load(x + i, i < n) * g * tl.sigmoid(g)
    tl.store(out + i, gated + tl.load(residual + i, i < n), i < n)


@triton.jit
def flat_bias(x, bias, out, n, inner, channels, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    chosen = tl.load(bias + i // inner % channels, i < n)
    tl.store(out + i, tl.load(x + i, i < n) + chosen, i < n)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    row = tl.load(x + start + i, i < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + start + i, weights / tl.sum(weights), i < n)


@triton.jit
def layer_norm(x, weight, bias, out, means, scales, n, eps, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + i, i < n, other=0.0)
    mean = tl.sum(values) / n
    centred = tl.where(i < n, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + i, i < n) + tl.load(bias + i, i < n)
    tl.store(out + row * n + i, result, i < n)


@triton.jit
def layer_norm_backward(
    dy, x, weight, means, scales, dx, dweights, dbiases, rows, n, BLOCK: tl.constexpr
):
    """Each program takes a share of the rows, and leaves one row of partial sums."""
    program, i = tl.program_id(0), tl.arange(0, BLOCK)
    share = tl.cdiv(rows, tl.num_programs(0))
    w = tl.load(weight + i, i < n, other=0.0)
    dweight, dbias = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(program * share, tl.minimum((program + 1) * share, rows)):
        grad, scale = tl.load(dy + row * n + i, i < n, other=0.0), tl.load(scales + row)
        normal = (tl.load(x + row * n + i, i < n, other=0.0) - tl.load(means + row)) * scale
        weighted = w * grad
        correction = normal * (tl.sum(normal * weighted) / n) + tl.sum(weighted) / n
        tl.store(dx + row * n + i, (weighted - correction) * scale, i < n)
        dweight += grad * normal
        dbias += grad
    tl.store(dweights + program * n + i, dweight, i < n)
    tl.store(dbiases + program * n + i, dbias, i < n)


@triton.jit
def cross_entropy(logits, labels, losses, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * n
    peak, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        chunk = tl.load(logits + i, i < n, other=-float("inf"))
        higher = tl.maximum(peak, tl.max(chunk))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(chunk - higher))
        peak = higher
    tl.store(losses + row, peak + tl.log(total) - tl.load(logits + tl.load(labels + row)))


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(1) * BM + tl.arange(0, BM)
    columns = tl.program_id(0) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a += (rows % m)[:, None] * k + depth[None, :]
    b += depth[:, None] * n + (columns % n)[None, :]
    total = tl.zeros([BM, BN], tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for done in range(0, k, BK):
        left = tl.load(a, depth[None, :] < k - done, other=0.0)
        right = tl.load(b, depth[:, None] < k - done, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
        a += BK
        b += BK * n
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total, inside)


@triton.jit
def attention(q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Flash attention. `length` is a multiple of both blocks."""
    head, features = tl.program_id(1) * length * D, tl.arange(0, D)
    rows = head + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + features[None, :]
    queries = tl.load(q + rows)
    peak, total = tl.full([BM], -float("inf"), tl.float32), tl.zeros([BM], tl.float32)
    result = tl.zeros([BM, D], tl.float32)
    for start in range(0, length, BN):
        others = head + (start + tl.arange(0, BN))[:, None] * D + features[None, :]
        keys = tl.trans(tl.load(k + others))
        scores = tl.dot(queries, keys, input_precision="ieee") * (scale * 1.44269504)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(v + others)
        result *= decay[:, None]
        result = tl.dot(weights.to(values.dtype), values, result, input_precision="ieee")
        peak = higher
    tl.store(out + rows, result / total[:, None])
