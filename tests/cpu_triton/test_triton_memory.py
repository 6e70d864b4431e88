"""Loads and stores: masks, strides, aliasing, block pointers and descriptors."""

import ctypes
import itertools
import mmap
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import jitkit as jk


@jk.kernel
def scaled_copy(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * 2, i < n)


def before_a_guard_page(count, dtype):
    """A tensor whose last element is followed by memory that faults when touched."""
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    offset = mmap.PAGESIZE - count * dtype.itemsize
    return torch.frombuffer(pages, dtype=dtype, count=count, offset=offset)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64], ids=str)
def test_masked_off_elements_are_never_touched(dtype):
    for n in (3, 37, 131, 259):
        x, out = before_a_guard_page(n, dtype), before_a_guard_page(n, dtype)
        x.copy_(torch.arange(n) % 50)
        scaled_copy[(3,)](x, out, n, BLOCK=128)
        assert torch.equal(out, x * 2)


@pytest.mark.parametrize("step", [1, 2])
def test_runs_and_gathers_touch_nothing_after_their_last_element(step):
    @jk.kernel(grid=1, do_not_specialize=["n"])
    def kernel(x, out, n, STEP: tl.constexpr):
        i = tl.arange(0, 128)
        place = (i % 50 + i // 50 * 50) * STEP
        total = tl.load(x + place, i < n) + tl.load(x + (i ^ 1) * STEP, (i ^ 1) < n)
        tl.store(out + place, total + tl.load(x + i, (i < n) & (i != 1)), i < n)

    for n in (3, 37, 101):
        x, out = (before_a_guard_page((n - 1) * step + 1, torch.int32) for _ in range(2))
        x[:], i = 1, torch.arange(n)
        kernel(x, out, n, step)
        assert torch.equal(out[::step], 1 + ((i ^ 1) < n).int() + (i != 1))


def test_a_loaded_tile_keeps_its_values_when_memory_changes():
    @jk.kernel
    def swap(a, b, a_stride, b_stride):
        rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
        a += rows * a_stride + columns
        b += rows * b_stride + columns
        x, y = tl.load(a), tl.load(b)
        tl.store(a, y)
        tl.store(b, x + 1)

    layouts = [(0, 400, 32, 32), (0, 4, 32, 32), (4, 0, 32, 48), (0, 252, 32, 32)]
    for a, b, a_stride, b_stride in [*layouts, (224, 0, -32, 32), (0, 32, 64, 64)]:
        memory = torch.arange(800.0)
        rows, columns = np.ogrid[:8, :32]
        at_a, at_b = a + rows * a_stride + columns, b + rows * b_stride + columns
        expected = memory.numpy().copy()
        expected[at_a], expected[at_b] = expected[at_b], expected[at_a] + 1
        swap[(1,)](memory[a:], memory[b:], a_stride, b_stride)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("how", ["scalar", "scatter", "atomic", "loop", "branch", "call"])
def test_every_kind_of_write_leaves_earlier_loads_alone(how):
    @triton.jit(noinline=True)
    def clear(address):
        tl.store(address, 0)

    @jk.kernel
    def kernel(x, places, out, n, HOW: tl.constexpr):
        i = tl.arange(0, 128)
        before = tl.load(x + i) + 1
        if HOW == "scalar":
            tl.store(x + 127, 0)
        elif HOW == "scatter":
            tl.store(x + tl.load(places + i), 0)
        elif HOW == "atomic":
            tl.atomic_xchg(x + i, 0)
        elif HOW == "loop":
            for step in range(n):
                tl.store(out + i, before)
                tl.store(x + step, -1)
        elif HOW == "branch":
            if n > 2:
                tl.store(x + i, 0)
        else:
            clear(x + n)
        if HOW != "loop":
            tl.store(out + i, before)

    x, out = torch.arange(128, dtype=torch.int32), torch.empty(128, dtype=torch.int32)
    expected = x + 1
    kernel[(1,)](x, torch.randperm(128), out, 5, HOW=how)
    assert torch.equal(out, expected)
    assert not torch.equal(x + 1, expected)


def test_any_part_of_a_long_row(device):
    @jk.kernel(do_not_specialize=["first", "end", "shift", "enabled"])
    def kernel(x, total, first, end, shift, enabled):
        i = tl.arange(0, 512)
        inside = (i >= first) & (end > i) & (enabled > 0)
        row = tl.load(x + i, inside, other=2)
        tl.store(x + shift + i, row + 1, inside & (i <= end - 3))
        tl.store(total, tl.sum(row * i))

    i, total = torch.arange(512, device=device), torch.empty(1, dtype=torch.int64, device=device)
    spans = [(0, 512), (0, 511), (0, 300), (0, 64), (0, 5), (0, -7), (70, 400), (9, 9), (-4, 600)]
    shifts = [0, 600, 3] if device == "cpu" else [0, 600]
    for (first, end), shift, enabled in itertools.product(spans, shifts, [1, 0]):
        x = torch.randint(99, (1200,), device=device)
        expected, inside = x.clone(), (i >= first) & (i < end) & bool(enabled)
        row, stored = torch.where(inside, x[:512], 2), inside & (i <= end - 3)
        expected[shift + i[stored]] = row[stored] + 1
        kernel[(1,)](x, total, first, end, shift, enabled)
        assert torch.equal(x, expected)
        assert total == (row * i).sum()


def test_offsets_that_overflow_where_they_are_masked_off(device):
    @jk.kernel
    def kernel(x, out, stride, rows):
        i, j = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
        inside = (i < rows) & (j < 11)
        tl.store(out + (i * stride + j), tl.load(x + (i * stride + j), inside) + 1, inside)

    x, out = torch.arange(16.0, device=device), torch.zeros(16, device=device)
    kernel[(1,)](x, out, 2**30, 1)
    assert out.tolist() == [*range(1, 12), *[0] * 5]


def test_offsets_that_wrap_are_not_taken_for_contiguous(device):
    @jk.kernel
    def kernel(x, out, start, period):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + 128 + (start + i).to(tl.int8)))
        tl.store(out + 64 + i, tl.load(x + 128 + (start + i) % period))
        tl.store(out + 128 + i, tl.load(x + (start + i).to(tl.uint8)))
        tl.store(out + 192 + i, tl.load(x + i, i + (2**31 - 1 - start) > 5, other=-1))
        tl.store(out + 256 + i, tl.load(x + tl.minimum(start + i + 40, 90)))
        tl.store(out + 320 + i, tl.load(x + i, (start + i).to(tl.uint32) < 100, other=-1))

    x, out = torch.arange(256.0, device=device), torch.empty(6, 64, device=device)
    for start in (3, 21, 101, -30):
        kernel[(1,)](x, out, start, 75)
        i = torch.arange(64, dtype=torch.int32, device=device)
        expected = [
            128 + (start + i).to(torch.int8).int(),
            128 + torch.fmod(start + i, 75),
            (start + i).to(torch.uint8),
            torch.where((i.long() + 2**31 - 1 - start).int() > 5, i, -1),
            (start + i + 40).clamp(max=90),
            torch.where((start + i >= 0) & (start + i < 100), i, -1),
        ]
        assert torch.equal(out, torch.stack([row.float() for row in expected]))


def test_rows_chosen_by_a_table(device):
    @jk.kernel
    def embed(table, ids, out, width, BLOCK: tl.constexpr):
        rows, columns = tl.arange(0, 16), tl.arange(0, BLOCK)[None, :]
        chosen = tl.load(ids + rows)[:, None]
        found = tl.load(table + chosen * width + columns, (chosen >= 0) & (columns < width), 7.0)
        tl.store(out + rows[:, None] * width + columns, found, columns < width)

    table, ids = torch.randn(30, 50, device=device), torch.randint(-3, 30, (16,), device=device)
    out = torch.empty(16, 50, device=device)
    embed[(1,)](table, ids, out, 50, BLOCK=64)
    assert torch.equal(out, torch.where(ids[:, None] >= 0, table[ids], 7.0))


def test_pointers_loaded_from_memory_and_booleans(device):
    @jk.kernel
    def kernel(addresses, flags, out):
        i = tl.arange(0, 8)
        pointers = tl.load(addresses + i).to(tl.pointer_type(tl.float32))
        tl.store(out + i, tl.load(pointers, tl.load(flags + i), other=0.0) > 0)

    x = torch.randn(8, 3, device=device)
    addresses = torch.tensor([row.data_ptr() for row in x], device=device)
    flags, out = x[:, 1] > -1, torch.empty(8, dtype=torch.bool, device=device)
    kernel[(1,)](addresses, flags, out)
    assert torch.equal(out, flags & (x[:, 0] > 0))


@pytest.mark.skipif(triton.__version__ >= "3.9", reason="Triton 3.9 has no block pointers")
def test_block_pointers(device):
    @jk.kernel
    def transpose(x, out, m, n):
        source = tl.make_block_ptr(x, (n, m), (1, n), (0, 0), (32, 16), (0, 1))
        target = tl.make_block_ptr(out, (n, m), (m, 1), (0, 0), (32, 16), (1, 0))
        for _ in range(0, m, 16):
            tile = tl.load(source, boundary_check=(0, 1), padding_option="zero")
            tl.store(target, tile, boundary_check=(0, 1))
            source, target = tl.advance(source, (0, 16)), tl.advance(target, (0, 16))

    for m, n in ((48, 32), (37, 21)):
        x, out = torch.randn(m, n, device=device), torch.empty(n, m, device=device)
        transpose[(1,)](x, out, m, n)
        assert torch.equal(out, x.T)


def test_tensor_descriptors():
    @jk.kernel
    def kernel(x, out, total, m, n):
        source = tl.make_tensor_descriptor(x, [m, n], [n, 1], [16, 32])
        target = tl.make_tensor_descriptor(out, [m, n], [n, 1], [16, 32])
        sums = tl.make_tensor_descriptor(total, [16, n], [n, 1], [16, 32])
        row, column = tl.program_id(0) * 16, tl.program_id(1) * 32
        tile = source.load([row, column])
        target.store([row, column], tile * 2)
        sums.atomic_add([0, column], tile)

    x, out, total = torch.randn(40, 48), torch.empty(40, 48), torch.zeros(16, 48)
    kernel[(3, 2)](x, out, total, 40, 48)
    assert torch.equal(out, x * 2)
    torch.testing.assert_close(total, torch.cat([x, torch.zeros(8, 48)]).view(3, 16, 48).sum(0))


def test_the_largest_tiles_stay_off_the_stack():
    @jk.kernel
    def kernel(x, out, n):
        i = tl.arange(0, 1024)[:, None] * 1024 + tl.arange(0, 1024)[None, :]
        tile = tl.load(x + i, i < n, other=0.0)
        tl.store(out + i, tl.cumsum(tile, 0) + tl.trans(tile), i < n)

    x, out = torch.randn(1024, 1024, dtype=torch.float64), torch.zeros(1024, 1024).double()
    x[-1, -1] = 0
    kernel[(1,)](x, out, x.numel() - 1)
    torch.testing.assert_close(out.flatten()[:-1], (x.cumsum(0) + x.T).flatten()[:-1])


def test_a_library_may_pass_its_own_view_of_a_tensor(device):
    x, out = torch.arange(40.0, device=device), torch.empty(32, device=device)
    view = SimpleNamespace(
        dtype=x.dtype, data_ptr=x[8:].data_ptr, untyped_storage=x.untyped_storage
    )
    scaled_copy[(1,)](view, out, 32, BLOCK=32)
    assert torch.equal(out, x[8:] * 2)


def test_descriptors_made_on_the_host():
    @jk.kernel
    def kernel(source, rows, out):
        i, j = tl.arange(0, 8), tl.arange(0, 16)
        tl.store(out + i[:, None] * 16 + j[None, :], source.gather(tl.load(rows + i), 16))

    x, rows, out = torch.randn(20, 28), torch.randint(20, (8,)).int(), torch.empty(8, 16)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [1, 16]), rows, out)
    assert torch.equal(out, torch.nn.functional.pad(x[rows, 16:], (0, 4)))


@jk.kernel
def channel_bias(x, bias, out, total, n, channels, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    chosen = tl.load(bias + i // n % channels, i < total)
    tl.store(out + i, tl.load(x + i, i < total) + chosen, i < total)


@pytest.mark.parametrize("n", [3, 16, 100, 1000])
def test_neighbours_that_share_an_address(n):
    x, bias = torch.randn(2, 5, n), before_a_guard_page(5, torch.float32).normal_()
    out = torch.empty_like(x)
    channel_bias[(jk.cdiv(x.numel(), 256),)](x, bias, out, x.numel(), n, 5, 256)
    assert torch.equal(out, x + bias[:, None])
    assert "masked.gather" not in channel_bias.compile("cpu", x, x, x, 7, 7, 7, 256).asm["llir"]
