"""Seeded random kernels for the paths that exist only for speed, on several kinds of processor.

JITKIT_TEST_SEEDS=500 runs more of them than the default.
"""

import contextlib
import os
import random
import runpy

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from cpu_triton.random_runs import LOADS, SIZE, RunProgram

import jitkit as jk
from jitkit.devices.cpu import machine

SEEDS = range(int(os.environ.get("JITKIT_TEST_SEEDS", "12")))


@pytest.fixture
def processor(seed, monkeypatch, cache_dir):
    """Builds for this processor, sanitized or not, or for an older one that it can stand in for."""
    host, kind = machine.host(), seed % 6
    older = {3: "x86-64-v3", 4: "x86-64-v3", 5: "x86-64"}.get(kind)
    if older in machine.levels() and machine.at_level(older).features <= host.features:
        level = machine.at_level(older)
        features = level.features | (host.features & {"avxvnni"} if kind == 4 else set())
        chosen = machine.Machine(level.triple, level.cpu, features)
        monkeypatch.setattr(machine, "host", lambda: chosen)
    with jk.sanitize() if kind == 2 else contextlib.nullcontext():
        yield machine.host()


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("seed", SEEDS)
def test_flat_indices_that_are_taken_apart(seed, tmp_path):
    program = RunProgram(seed)
    (tmp_path / "program.py").write_text(program.source)
    functions = runpy.run_path(str(tmp_path / "program.py"), run_name="program")
    kernel, rng = jk.kernel(functions["kernel"]), np.random.default_rng(seed)
    dtype = program.rng.choice(["int8", "int16", "float32", "float32", "int64"])
    ids = rng.integers(0, 16, 32)
    for scalars in program.arguments():
        if seed % 6 == 2 and scalars[0] > 2**30:
            continue  # The sanitizer refuses an index that has wrapped.
        memory, out = (
            rng.integers(-99, 99, SIZE).astype(dtype),
            np.zeros(LOADS * program.count, dtype),
        )
        expected = memory.copy(), out.copy()
        kernel[(1,)](memory, ids, out, *scalars)
        functions["reference"](expected[0], ids, expected[1], *scalars)
        for actual, wanted in zip((memory, out), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"{scalars}\n{program.source}")


def test_an_assertion_on_runs_fails_for_any_one_of_them():
    @jk.kernel(grid=1)
    def kernel(ids, n):
        i = tl.arange(0, 256)
        tl.device_assert((tl.load(ids + i // 50) < 9) | (i % 50 < 49), "too large")
        tl.device_assert(i < n, "too long")

    ids = np.array([0, 0, 0, 0, 0, 9])
    kernel(ids, 256, debug=True)
    with pytest.raises(jk.LaunchError, match="too long"):
        kernel(ids, 240, debug=True)
    for _ in range(5):
        ids = np.roll(ids, 1)
        with pytest.raises(jk.LaunchError, match="too large"):
            kernel(ids, 256, debug=True)


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_atomic_adds_to_rows_lose_nothing_to_narrower_ones(seed):
    @jk.kernel
    def kernel(totals, starts, n):
        i, start = tl.arange(0, 32), tl.load(starts + tl.program_id(0))
        tl.atomic_add(totals + start + i, i % 2 + 1, i < n)
        tl.atomic_add(totals + start, 1)

    dtype = [torch.float32, torch.bfloat16, torch.int32, torch.float16, torch.int64][seed % 5]
    # The sums must stay exact in the narrow types.
    count, n = 100 if dtype.itemsize == 2 else 20_000, random.Random(seed).choice([32, 29])
    starts = torch.randint(6, (count,), generator=torch.Generator().manual_seed(seed)) * 2
    totals, expected = torch.zeros(48, dtype=dtype), torch.zeros(48, dtype=torch.int64)
    kernel[(count,)](totals, starts, n)
    for start, times in enumerate(starts.bincount()):
        expected[start : start + n] += times * (torch.arange(n) % 2 + 1)
        expected[start] += times
    assert torch.equal(totals.long(), expected)


@triton.jit
def merge(sum_a, peak_a, sum_b, peak_b):
    return sum_a + sum_b, tl.maximum(peak_a, peak_b)


@triton.jit
def statistics(x, out, m, n, row, column, X: tl.constexpr, R: tl.constexpr):
    """Has the forms of Inductor's reductions, and carries tiles that depend on each other."""
    i, means = tl.arange(0, X)[:, None], tl.zeros([X, R], tl.float32)
    counts, before = means, means - 1
    for start in range(0, n, R):
        r = start + tl.arange(0, R)[None, :]
        inside = (i < m) & (r < n)
        values = tl.load(x + i * row + r * column, inside, other=0.0)
        if start == 0:
            new_means, new_counts = values, tl.full([X, R], 1, tl.float32)
        else:
            new_counts = counts + 1
            new_means = means + (values - means) / new_counts
        before = means
        means, counts = tl.where(inside, new_means, means), tl.where(inside, new_counts, counts)
    total, peak = tl.reduce((means * counts, before), 1, merge)
    r = tl.arange(0, R)[None, :]
    roots = tl.sqrt(tl.abs(tl.load(x + i * row + r * column, (i < m) & (r < n), other=0.0)))
    results = total, peak, tl.sum(counts, 1), tl.sum(roots, 1), tl.max(tl.cumsum(roots, 1), 1)
    for number in tl.static_range(5):
        tl.store(out + number * X + tl.arange(0, X), results[number])


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_reduction_gives_the_same_bits_whichever_axis_is_contiguous(seed):
    rng, kernel = random.Random(seed), jk.kernel(statistics)
    block = rng.choice([(8, 128), (64, 8), (16, 32), (32, 2), (4, 64), (16, 256)])
    m, n = rng.choice([block[0], block[0] - 1]), block[1] * rng.choice([2, 3]) + rng.choice([0, 1])
    x, outs = torch.randn(m, n, generator=torch.Generator().manual_seed(seed)), []
    for layout in (x, x.T.contiguous().T):
        outs.append(torch.zeros(5, block[0]))
        kernel[(1,)](layout, outs[-1], m, n, *layout.stride(), *block)
    assert torch.equal(*outs)
    full = x[:, : (n - 1) // block[1] * block[1]].view(m, -1, block[1])
    roots = x[:, : block[1]].abs().sqrt().sum(1)
    expected = x.sum(1), full.mean(1).amax(1), torch.full((m,), n), roots, roots
    torch.testing.assert_close(outs[0][:, :m], torch.stack(expected), rtol=1e-4, atol=1e-4)


@triton.jit
def products(a, b, c, out, k, strides, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Stores a sum that a loop accumulates, a single product with an addend, and one without."""
    i, j, depth = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    a += i * strides[0] + depth[None, :] * strides[1]
    b += depth[:, None] * strides[2] + j * strides[3]
    addend = tl.load(c + i * N + j)
    left, right, total = tl.load(a), tl.load(b), addend
    tl.store(out + (M + i) * N + j, tl.dot(left, right, addend, out_dtype=addend.dtype))
    tl.store(out + (2 * M + i) * N + j, tl.dot(left, right, out_dtype=addend.dtype))
    for done in range(0, k, K):
        left = tl.load(a + done * strides[1], depth[None, :] < k - done, other=0)
        right = tl.load(b + done * strides[2], depth[:, None] < k - done, other=0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + i * N + j, total)


class RandomProducts:
    def __init__(self, seed):
        self.rng, self.kernel = random.Random(seed), jk.kernel(products)
        self.block = (
            self.rng.choice([16, 32]),
            self.rng.choice([16, 32, 128]),
            self.rng.choice([32, 64]),
        )
        self.transposed = self.rng.choice(["", "b", "a"])
        torch.manual_seed(seed)

    def depths(self):
        """These leave a loop with no, one and several products still to add at its end."""
        return self.block[2] + 16, 512, 512 + 3 * self.block[2] - 16

    def run(self, a, b, c):
        a = a.T.contiguous().T if self.transposed == "a" else a
        b = b.T.contiguous().T if self.transposed == "b" else b
        out = c.new_empty(3, *c.shape)
        self.kernel[(1,)](a, b, c, out, len(b), (*a.stride(), *b.stride()), *self.block)
        return out


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_int8_products_are_exact_and_wrap_around(seed, processor):
    case = RandomProducts(seed)
    m, n, first = case.block
    for k in case.depths():
        a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((m, k), (k, n)))
        a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
        c = (torch.randint(-9999, 9999, (m, n)) + 2**31).int()
        single = a[:, :first].long() @ b[:first].long()
        expected = torch.stack([a.long() @ b.long() + c, single + c, single]).int()
        assert torch.equal(case.run(a, b, c), expected)


def fused_in_order(a, b, c):
    """A double holds each product exactly, so this rounds as a fused multiply-add does."""
    a, b, total = a.double().numpy(), b.double().numpy(), c.numpy()
    with np.errstate(all="ignore"):
        for column, row in zip(a.T, b, strict=True):
            total = (total + np.outer(column, row)).astype(np.float32)
    return torch.from_numpy(total)


def spoil(kind, a, b, c):
    """Plants numbers that a dot instruction would flush to zero, or that are not finite."""
    if kind == "subnormal factor":
        a[3], c[3] = 0, 0
        a[3, 5], a[3, -1], b[5, 2] = 2.0**-130, 2.0**-133, torch.inf
        b *= 2.0**40
    elif kind == "subnormal right factor":
        a *= 2.0**100
        b[:, 4] *= 2.0**-128
    elif kind == "subnormal addend":
        a[-1], c[-1, -1] = 0, 2.0**-140
    elif kind == "cancellation":
        # Factors, products and addends are all normal, and only a difference is not.
        a[:], b[:], c[:] = 0, 0, -(2.0**-114) * (1 + 2.0**-6)
        a[:, 1], b[1] = 2.0**-57 * (1 + 2.0**-7), 2.0**-57 * (1 + 2.0**-7)
    elif kind == "not finite":
        a[0, 0], a[1, 1], a[2], b[:, 3], b[1, 1] = torch.nan, torch.inf, 2.0**127, 2.0**9, 0


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_bf16_products_equal_fused_multiply_adds_and_keep_subnormals(seed, processor):
    case = RandomProducts(seed)
    m, n, first = case.block
    kinds = ["subnormal factor", "subnormal right factor", "subnormal addend", "cancellation"]
    # Without FMA, a product is rounded by itself when it overflows or underflows.
    is_fused = not processor.triple.startswith("x86") or "fma" in processor.features
    for number, kind in enumerate(["", "", "", *([*kinds, "not finite"] if is_fused else [])]):
        k = case.depths()[(number + seed) % 3]
        a, b, c = torch.randn(m, k).bfloat16(), torch.randn(k, n).bfloat16(), torch.randn(m, n)
        spoil(kind, a, b, c)
        starts = (a, b, c), (a[:, :first], b[:first], c), (a[:, :first], b[:first], 0 * c.abs())
        expected = torch.stack([fused_in_order(*each) for each in starts])
        torch.testing.assert_close(case.run(a, b, c), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "result", "feature", "instruction"),
    [
        (torch.bfloat16, torch.float32, "avx512bf16", "dpbf16ps"),
        (torch.int8, torch.int32, "avx512vnni", "vpdpbusd"),
    ],
)
def test_dot_instructions_are_used_where_they_exist(dtype, result, feature, instruction):
    a, c = torch.zeros(32, 32, dtype=dtype), torch.zeros(32, 32, dtype=result)
    compiled = jk.kernel(products).compile("cpu", a, a, c, c, 32, (32, 1, 32, 1), 16, 16, 32)
    assert (instruction in compiled.asm["llir"]) == (feature in machine.host().features)


def test_rounding_to_bf16_is_right_on_both_sides_of_every_tie():
    @jk.kernel
    def kernel(x, out):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + i))

    low = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])[:, None]
    x = (torch.arange(1 << 16) << 16 | low).int().view(torch.float32).flatten()
    out = torch.empty_like(x, dtype=torch.bfloat16)
    kernel[(len(x) // 1024,)](x, out)
    expected = torch.where(x.isnan(), 0x7FFF, x.bfloat16().view(torch.int16))
    assert torch.equal(out.view(torch.int16), expected)
