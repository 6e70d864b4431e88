"""Kernels in the forms that Inductor generates for a GPU.

Sizes are constants. A pointwise kernel takes one flat index apart with `//` and `%`. A reduction
works on [X, R] tiles whichever axis is contiguous, and if it loops, it carries whole tiles.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def flat(X: tl.constexpr):
    return tl.program_id(0) * X + tl.arange(0, X)


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def bias_gelu(x, bias, out, N: tl.constexpr, X: tl.constexpr):
    i = flat(X)
    biased = tl.load(x + i) + tl.load(bias + i % N)
    tl.store(out + i, biased * 0.5 * (libdevice.erf(biased * 0.7071067811865476) + 1.0))


@triton.jit
def channel_affine(
    x, scale, shift, out, SIZE: tl.constexpr, C: tl.constexpr, PLANE: tl.constexpr, X: tl.constexpr
):
    i = flat(X)
    inside, channel = i < SIZE, i // PLANE % C
    scaled = tl.load(x + i, inside) * tl.load(scale + channel, inside)
    tl.store(out + i, larger(0, scaled + tl.load(shift + channel, inside)), inside)


@triton.jit
def split_heads(x, out, T: tl.constexpr, H: tl.constexpr, D: tl.constexpr, X: tl.constexpr):
    i = flat(X)
    feature, token, head, batch = i % D, i // D % T, i // (D * T) % H, i // (D * T * H)
    tl.store(out + i, tl.load(x + (feature + D * head + D * H * token + D * H * T * batch)))


@triton.jit
def rotary(x, cos, sin, out, T: tl.constexpr, D: tl.constexpr, X: tl.constexpr):
    """A concatenation becomes two masked loads and a `where`."""
    i = flat(X)
    feature, row, angle = i % D, i // D, i % (T * D)
    is_low = feature.to(tl.int64) < D // 2
    upper = tl.load(x + (D // 2 + D * row + feature), is_low, other=0.0)
    lower = tl.load(x + (D * row + (feature - D // 2)), feature >= D // 2, other=0.0)
    turned = tl.where(is_low, tl.where(is_low, -upper, 0.0), lower)
    tl.store(out + i, tl.load(x + i) * tl.load(cos + angle) + turned * tl.load(sin + angle))


@triton.jit
def max_pool(x, out, SIZE: tl.constexpr, W: tl.constexpr, X: tl.constexpr):
    i = flat(X)
    inside, corner = i < SIZE, 2 * (i % W) + 4 * W * (i // W)
    top = larger(tl.load(x + corner, inside), tl.load(x + (1 + corner), inside))
    peak = larger(top, tl.load(x + (2 * W + corner), inside))
    tl.store(out + i, larger(peak, tl.load(x + (2 * W + 1 + corner), inside)), inside)


@triton.jit
def swiglu(gate, x, out, X: tl.constexpr):
    i = flat(X)
    g = tl.load(gate + i).to(tl.float32)
    tl.store(out + i, g / (libdevice.exp(-g) + 1.0) * tl.load(x + i).to(tl.float32))


@triton.jit
def convert(x, out, X: tl.constexpr):
    i = flat(X)
    tl.store(out + i, tl.load(x + i).to(tl.float32))


@triton.jit(debug=True)
def embedding(ids, table, out, ROWS: tl.constexpr, N: tl.constexpr, X: tl.constexpr):
    i = flat(X)
    row = tl.load(ids + i // N)
    row = tl.where(row < 0, row + ROWS, row)
    tl.device_assert((row >= 0) & (row < ROWS), "index out of bounds")
    tl.store(out + i, tl.load(table + (i % N + N * row)))


@triton.jit(debug=True)
def gather(x, picks, out, N: tl.constexpr, PICKS: tl.constexpr, X: tl.constexpr):
    i = flat(X)
    column = tl.load(picks + i)
    tl.device_assert((column >= 0) & (column < N), "index out of bounds")
    tl.store(out + i, tl.load(x + (column + N * (i // PICKS))))


@triton.jit
def add_transposed(a, b, out, M: tl.constexpr, N: tl.constexpr, Y: tl.constexpr, X: tl.constexpr):
    row, column = tl.program_id(1) * Y + tl.arange(0, Y)[:, None], flat(X)[None, :]
    inside = (column < N) & (row < M)
    total = tl.load(a + (row + M * column), inside) + tl.load(b + (column + N * row), inside)
    tl.store(out + (column + N * row), total, inside)


@triton.jit
def persistent_softmax(x, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr):
    row, r = flat(X)[:, None], tl.arange(0, R)[None, :]
    inside = (r < N) & (row < M)
    values = tl.load(x + (r + N * row), inside, other=0.0)
    peak = tl.reduce(tl.where(inside, values, -float("inf")), 1, larger)[:, None]
    weights = libdevice.exp(values - peak)
    total = tl.sum(tl.where(inside, weights, 0), 1)[:, None]
    tl.store(out + (r + N * row), weights / total, inside)


@triton.jit
def persistent_layer_norm(
    x, weight, bias, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr
):
    row, r = flat(X)[:, None], tl.arange(0, R)[None, :]
    inside = (r < N) & (row < M)
    values = tl.load(x + (r + N * row), inside, other=0.0)
    w, b = tl.load(weight + r, r < N, other=0.0), tl.load(bias + r, r < N, other=0.0)
    centred = values - tl.sum(tl.where(inside, values, 0), 1)[:, None] / N
    variance = tl.sum(tl.where(inside, centred * centred, 0), 1)[:, None] / N
    tl.store(out + (r + N * row), centred * libdevice.rsqrt(variance + 1e-5) * w + b, inside)


@triton.jit
def persistent_outer_sum(
    x, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr
):
    column, r = flat(X)[:, None], tl.arange(0, R)[None, :]
    inside = (r < M) & (column < N)
    values = tl.load(x + (column + N * r), inside, other=0.0)
    tl.store(out + column, tl.sum(tl.where(inside, values, 0), 1)[:, None], column < N)


@triton.jit
def looped_outer_sum(a, b, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr):
    """The first half of a split reduction: it sums each group of M rows."""
    i, totals = flat(X)[:, None], tl.zeros([X, R], tl.float32)
    for start in range(0, M, R):
        r = start + tl.arange(0, R)[None, :]
        place = i % N + N * r + N * M * (i // N)
        product = tl.load(a + place, r < M, other=0.0) * tl.load(b + place, r < M, other=0.0)
        totals = tl.where(r < M, totals + product, totals)
    tl.store(out + i, tl.sum(totals, 1)[:, None])


@triton.jit
def looped_rms_norm(
    x, weight, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr
):
    row, totals = flat(X)[:, None], tl.zeros([X, R], tl.float32)
    for start in range(0, N, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (r < N) & (row < M)
        values = tl.load(x + (r + N * row), inside, other=0.0).to(tl.float32)
        totals = tl.where(inside, totals + values * values, totals)
    total = tl.sum(totals, 1)[:, None]
    for start in range(0, N, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (r < N) & (row < M)
        values = tl.load(x + (r + N * row), inside, other=0.0).to(tl.float32)
        w = tl.load(weight + r, r < N, other=0.0).to(tl.float32)
        tl.store(out + (r + N * row), values * libdevice.rsqrt(total / N + 1e-6) * w, inside)


@triton.jit
def merge_moments(mean_a, spread_a, count_a, mean_b, spread_b, count_b):
    count = count_a + count_b
    gap = tl.where(mean_a == mean_b, 0.0, mean_b - mean_a)
    share = tl.where(count == 0.0, 0.0, count_b / count)
    return mean_a + gap * share, spread_a + spread_b + gap * gap * count_a * share, count


@triton.jit
def welford_layer_norm(
    x, weight, bias, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr
):
    row, zeros = flat(X)[:, None], tl.zeros([X, R], tl.float32)
    means, spreads, counts = zeros, zeros, zeros
    for start in range(0, N, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (r < N) & (row < M)
        values = tl.load(x + (r + N * row), inside, other=0.0)
        if start == 0:
            new_means, new_spreads, new_counts = values, zeros, zeros + 1
        else:
            new_counts = counts + 1
            new_means = means + (values - means) / new_counts
            new_spreads = spreads + (values - means) * (values - new_means)
        means = tl.where(inside, new_means, means)
        spreads = tl.where(inside, new_spreads, spreads)
        counts = tl.where(inside, new_counts, counts)
    mean, spread, _ = tl.reduce((means, spreads, counts), 1, merge_moments)
    for start in range(0, N, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (r < N) & (row < M)
        centred = tl.load(x + (r + N * row), inside, other=0.0) - mean[:, None]
        w, b = tl.load(weight + r, r < N, other=0.0), tl.load(bias + r, r < N, other=0.0)
        scale = libdevice.rsqrt(spread[:, None] / N + 1e-5)
        tl.store(out + (r + N * row), centred * scale * w + b, inside)


@triton.jit
def online_logsumexp(x, out, M: tl.constexpr, N: tl.constexpr, X: tl.constexpr, R: tl.constexpr):
    row, low = flat(X)[:, None], -float("inf")
    peaks, totals = tl.full([X, R], low, tl.float32), tl.zeros([X, R], tl.float32)
    for start in range(0, N, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (r < N) & (row < M)
        values = tl.load(x + (r + N * row), inside, other=0.0)
        higher = larger(peaks, values)
        decay = tl.where(higher == low, 1.0, libdevice.exp(peaks - higher))
        weights = tl.where(higher == low, 1.0, libdevice.exp(values - higher))
        peaks = tl.where(inside, higher, peaks)
        totals = tl.where(inside, totals * decay + weights, totals)
    peak = tl.reduce(peaks, 1, larger)[:, None]
    total = tl.sum(totals * libdevice.exp(tl.where(peak == low, 0, peaks - peak)), 1)[:, None]
    tl.store(out + row, peak + tl.log(total), row < M)
