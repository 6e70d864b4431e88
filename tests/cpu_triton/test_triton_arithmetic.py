"""Elementwise operations and conversions, against torch and NumPy."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import jitkit as jk

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40, 3e38, -3e38]


@triton.jit
def store_rows(out, i, n, rows):
    for row in tl.static_range(len(rows)):
        tl.store(out + row * n + i, rows[row])


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integer_operations(device, dtype):
    @jk.kernel
    def kernel(x, y, out):
        i = tl.arange(0, 64)
        a, b = tl.load(x + i), tl.load(y + i)
        rows = (a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, a << (b & 7), a >> (b & 7))
        store_rows(out, i, 64, rows + (tl.minimum(a, b), tl.maximum(a, b), tl.abs(a), a < b))  # noqa: RUF005

    limits = torch.iinfo(dtype)
    a = torch.randint(limits.min, limits.max, (64,), dtype=dtype, device=device)
    b = torch.randint(max(limits.min, -999), min(limits.max, 999), (64,), device=device).to(dtype)
    b[(b == 0) | (b == -1)] = 3
    out = torch.empty(14, 64, dtype=dtype, device=device)
    kernel[(1,)](a, b, out)
    expected = [a + b, a - b, a * b, a.div(b, rounding_mode="trunc"), a.fmod(b), a & b, a | b]
    expected += [a ^ b, a << (b & 7), a >> (b & 7), a.minimum(b), a.maximum(b), a.abs(), a < b]
    assert torch.equal(out, torch.stack(expected))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_dividing_by_a_masked_off_zero_does_not_trap(device, dtype):
    @jk.kernel
    def kernel(x, y, out, n):
        i = tl.arange(0, 32)
        a, b = tl.load(x + i), tl.load(y + i)
        tl.store(out + i, a // b + a % b, i < n)

    a = torch.full((32,), torch.iinfo(dtype).min, dtype=dtype, device=device)
    b = torch.tensor([2] * 5 + [0, -1, 0] * 9, dtype=dtype, device=device)
    out = torch.zeros_like(a)
    kernel[(1,)](a, b, out, 5)
    assert torch.equal(out[:5], a[:5] // 2)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double], ids=str)
def test_float_operations(dtype):
    @jk.kernel
    def kernel(x, y, out):
        i = tl.arange(0, 256)
        a, b = tl.load(x + i), tl.load(y + i)
        every: tl.constexpr = tl.PropagateNan.ALL
        store_rows(out, i, 256, (a + b, a - b, a * b, a / b, -a, tl.abs(a), a < b, a != b))
        limits = (tl.minimum(a, b), tl.maximum(a, b, every), tl.clamp(a, -1, 1, every))
        store_rows(out + 8 * 256, i, 256, limits)

    pairs = torch.cartesian_prod(*[torch.tensor(SPECIAL)] * 2)
    a, b = torch.cat([pairs, torch.randn(156, 2)]).T.contiguous().to(dtype)
    out = torch.empty(11, 256, dtype=dtype)
    kernel[(1,)](a, b, out)
    expected = [a + b, a - b, a * b, a / b, -a, a.abs(), a < b, a != b]
    expected += [a.fmin(b), a.maximum(b), a.clamp(-1, 1)]
    torch.testing.assert_close(out, torch.stack(expected), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_elementary_functions_are_within_two_ulps(dtype):
    @jk.kernel
    def kernel(x, out, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        a = tl.load(x + i)
        store_rows(out, i, n, (tl.exp(a), tl.exp2(a), tl.log(a), tl.log2(a), tl.sin(a), tl.cos(a)))
        store_rows(out + 6 * n, i, n, (tl.erf(a), tl.sqrt(a), tl.rsqrt(a), tl.floor(a), tl.ceil(a)))

    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 8192 - len(SPECIAL), dtype=np.uint32).view(np.float32)
    parts = [SPECIAL, any_bits, random.normal(0, 3, 4096), np.arange(4096) * np.pi / 2]
    x = torch.cat([torch.as_tensor(part).float() for part in parts]).to(dtype)
    out = torch.empty(11, len(x), dtype=dtype)
    kernel[(len(x) // 256,)](x, out, len(x))
    limits = torch.finfo(dtype)
    names = ["exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt", "floor", "ceil"]
    for name, row in zip(names, out, strict=True):
        expected = getattr(torch, name)(x.double()).to(dtype)
        tolerance = {"rtol": 2 * limits.eps, "atol": 2 * limits.eps * limits.smallest_normal}
        torch.testing.assert_close(row, expected, equal_nan=True, msg=name, **tolerance)


@pytest.mark.parametrize(
    "source",
    [torch.bool, torch.uint8, torch.int32, torch.half, torch.bfloat16, torch.double],
    ids=str,
)
def test_casts(device, source):
    @jk.kernel
    def kernel(x, outs):
        i = tl.arange(0, 16)
        value = tl.load(x + i)
        for each in tl.static_range(len(outs)):
            tl.store(outs[each] + i, value.to(outs[each].dtype.element_ty))

    x = (torch.rand(16, dtype=torch.double, device=device) * 200 - 100).to(torch.float)
    x = (x.abs() if source == torch.uint8 else x).to(source)
    targets = [torch.int8, torch.int16, torch.int64, torch.half, torch.bfloat16, torch.float]
    outs = tuple(torch.empty(16, dtype=target, device=device) for target in targets)
    kernel[(1,)](x, outs)
    for out in outs:
        assert torch.equal(out, x.to(out.dtype))


def test_floats_saturate_as_integers(device):
    @jk.kernel
    def kernel(x, out):
        i = tl.arange(0, 8)
        tl.store(out + i, tl.load(x + i).to(tl.int32))

    x = torch.tensor([1e20, -1e20, math.inf, math.nan, 2.0**31, -(2.0**31), -1.9, 1.9])
    out = torch.empty(8, dtype=torch.int32, device=device)
    kernel[(1,)](x.to(device), out)
    top = 2**31 - 1
    assert out.tolist() == [top, -top - 1, top, 0, top, -top - 1, -1, 1]


@pytest.mark.parametrize("fp8", [torch.float8_e5m2, torch.float8_e4m3fn], ids=str)
def test_fp8_and_rounding_towards_zero(fp8):
    @jk.kernel
    def kernel(codes, x, widened, rounded, chopped):
        i = tl.arange(0, 256)
        value = tl.load(x + i)
        tl.store(widened + i, tl.load(codes + i).to(tl.float32))
        tl.store(rounded + i, value.to(codes.dtype.element_ty))
        tl.store(chopped + i, value.to(tl.bfloat16, fp_downcast_rounding="rtz"))

    codes, x = torch.arange(256).to(torch.uint8).view(fp8), torch.randn(256) * 50
    widened, rounded, chopped = torch.empty(256), torch.empty_like(codes), x.bfloat16()
    kernel[(1,)](codes, x, widened, rounded, chopped)
    torch.testing.assert_close(widened, codes.float(), rtol=0, atol=0, equal_nan=True)
    assert torch.equal(rounded.float(), x.to(fp8).float())
    assert torch.equal(chopped.float(), (x.view(torch.int32) & -65536).view(torch.float32))


def philox(seed, counters):
    """The first word of Philox-4x32-10, from Salmon et al., "Parallel random numbers"."""
    word, keys = np.uint64(2**32 - 1), [seed % 2**32, seed >> 32]
    a, b, c, d = counters.astype(np.uint64), *np.zeros((3, len(counters)), np.uint64)
    for _ in range(10):
        left, right = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = (right >> 32) ^ b ^ np.uint64(keys[0]), (left >> 32) ^ d ^ np.uint64(keys[1])
        b, d = right & word, left & word
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return a


def test_random_numbers(device):
    @jk.kernel
    def kernel(words, uniform, normal, seed):
        i = tl.arange(0, 4096)
        tl.store(words + i, tl.randint(seed, i).to(tl.uint32))
        tl.store(uniform + i, tl.rand(seed, i))
        tl.store(normal + i, tl.randn(seed, i))

    words = torch.empty(4096, dtype=torch.int64, device=device)
    uniform, normal = torch.empty(2, 4096, device=device)
    kernel[(1,)](words, uniform, normal, 2**40 + 7)
    np.testing.assert_array_equal(words.cpu(), philox(2**40 + 7, np.arange(4096)))
    assert uniform.min() >= 0
    assert uniform.max() < 1
    assert abs(uniform.mean() - 0.5) < 0.03
    assert abs(normal.std() - 1) < 0.05


def test_map_elementwise(device):
    @triton.jit
    def ordered(a, b):
        if a < b:
            return a, b
        return b, a

    @triton.jit
    def butterfly(a, b):
        return a + b, a - b

    @jk.kernel
    def kernel(x, y, out):
        i = tl.arange(0, 64)
        a, b = tl.load(x + i), tl.load(y + i)
        low, high = tl.map_elementwise(ordered, a, b)
        (mixed,) = tl.map_elementwise(butterfly, a, pack=2)
        store_rows(out, i, 64, (low, high, mixed))

    (a, b), out = torch.randn(2, 64, device=device), torch.empty(3, 64, device=device)
    kernel[(1,)](a, b, out, num_warps=1)
    mixed = torch.stack([a[::2] + a[1::2], a[::2] - a[1::2]], 1).flatten()
    assert torch.equal(out, torch.stack([a.minimum(b), a.maximum(b), mixed]))
