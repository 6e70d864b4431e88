"""Planted bugs in Triton."""

import numpy as np
import torch
import triton.language as tl
from sanitizer.planted import caught

import jitkit as jk


def test_a_mask_that_is_off_by_one():
    @jk.kernel
    def double(x, out, n, BUG: tl.constexpr):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        values = tl.load(x + i, i <= n if BUG else i < n)  # here
        tl.store(out + i, 2 * values, i < n)

    x, out = torch.ones(1000)[:100], torch.zeros(100)
    message = caught(
        lambda bug: double[(2,)](x, out, 100, bug),
        r"out-of-bounds read of 4 bytes at offset 100 \(byte 400\) of 'x' in program \(1, 0, 0\)",
    )
    assert message.startswith("double(x, out, n): ")
    assert out.tolist() == [2] * 100


def test_a_store_without_a_mask_is_stopped_before_it_happens():
    @jk.kernel
    def fill(out, n, BUG: tl.constexpr):
        i = tl.arange(0, 128)
        tl.store(out + i, 1, None if BUG else i < n)  # here

    whole = torch.zeros(200, dtype=torch.int16)
    caught(lambda bug: fill[(1,)](whole[:100], 100, bug), "write of 2 bytes at offset 100 .*'out'")
    assert whole.tolist() == [1] * 100 + [0] * 100


def test_a_halo_before_the_start():
    @jk.kernel
    def difference(x, out, BUG: tl.constexpr):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + i) - tl.load(x + i - 1, i >= 1 - BUG, other=0))  # here

    x, out = torch.arange(65.0)[1:], torch.zeros(64)
    caught(lambda bug: difference[(1,)](x, out, int(bug)), r"offset -1 \(byte -4\) of 'x'")


def test_a_view_that_is_taken_for_contiguous():
    @jk.kernel
    def row_sums(x, out, stride, BUG: tl.constexpr):
        rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
        tile = tl.load(x + rows * (32 if BUG else stride) + columns)  # here
        tl.store(out + tl.arange(0, 16), tl.sum(tile, 1))

    x, out = torch.ones(16, 40)[:, :32], torch.zeros(16)
    caught(lambda bug: row_sums[(1,)](x, out, 40, bug), "offset 32 .*'x'", r"\(40, 1\).* a gap")


def test_a_loop_that_moves_its_pointers_once_too_often():
    @jk.kernel
    def total(x, out, n, BUG: tl.constexpr):
        pointers, sums = x + tl.arange(0, 32), tl.zeros([32], tl.float32)
        for _ in range(0, n + BUG, 32):
            sums += tl.load(pointers)  # here
            pointers += 32
        tl.store(out, tl.sum(sums))

    x = torch.ones(256)
    caught(lambda bug: total[(1,)](x[:128], x[128:], 128, int(bug)), "offset 128 .* of 'x'")


def test_a_gather_with_an_index_that_was_never_set():
    @jk.kernel
    def embed(table, ids, out):
        row, i = tl.load(ids + tl.program_id(0)), tl.arange(0, 16)
        tl.store(out + tl.program_id(0) * 16 + i, tl.load(table + row * 16 + i))  # here

    table, out = torch.ones(10, 16), torch.zeros(2, 16)
    caught(
        lambda bug: embed[(2,)](table, torch.tensor([9, 2**54 + 3 if bug else 3]), out),
        f"out-of-bounds read of 4 bytes at offset {16 * (2**54 + 3)} .* of 'table'",
    )


def test_a_pointer_chosen_at_run_time():
    @jk.kernel
    def join(a, b, out, n, BUG: tl.constexpr):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(tl.where(i < n, a + i, b + (i if BUG else i - n))))  # here

    x, out = torch.arange(64.0), torch.zeros(64)
    caught(lambda bug: join[(1,)](x[40:], x[:40], out, 24, bug), "offset 40 .* of 'b'")
    assert torch.equal(out, x.roll(24))


def test_an_atomic_past_the_last_bin():
    @jk.kernel
    def histogram(x, counts, BUG: tl.constexpr):
        bins = (tl.load(x + tl.arange(0, 16)) * 4).to(tl.int32)
        tl.atomic_add(counts + (bins if BUG else tl.minimum(bins, 3)), 1)  # here

    x, counts = torch.linspace(0, 1, 16), torch.zeros(4, dtype=torch.int32)
    caught(lambda bug: histogram[(1,)](x, counts, bug), "atomic update .* offset 4 .*'counts'")
    assert counts.sum() == 16


def test_words_read_from_an_odd_byte():
    @jk.kernel
    def unpack(data, out, header):
        words = (data + header).to(tl.pointer_type(tl.int32))
        tl.store(out + tl.arange(0, 8), tl.load(words + tl.arange(0, 8)))  # here

    data, out = torch.zeros(64, dtype=torch.uint8), torch.zeros(8, dtype=torch.int32)
    caught(lambda bug: unpack[(1,)](data, out, 6 if bug else 8), "misaligned .* offset 6 .*'data'")


def test_a_write_to_a_read_only_array_by_its_address():
    @jk.kernel
    def copy_to(addresses, x):
        target = tl.load(addresses).to(tl.pointer_type(tl.float32))
        tl.store(target, tl.load(x) + 1)  # here

    x, out = np.ones(1, np.float32), np.ones(1, np.float32)
    x.flags.writeable = False
    caught(
        lambda bug: copy_to[(1,)](np.array([(x if bug else out).ctypes.data]), x),
        "forbidden write .* of 'x'.* read-only",
    )
    assert (x[0], out[0]) == (1, 2)


def test_a_null_address_in_a_table():
    @jk.kernel
    def first(addresses, out):
        tl.store(out, tl.load(tl.load(addresses).to(tl.pointer_type(tl.float32))))  # here

    x, out = torch.ones(1), torch.zeros(1)
    caught(
        lambda bug: first[(1,)](torch.tensor([0 if bug else x.data_ptr()]), out),
        "wild read of 4 bytes at address 0x0 ",
    )


def far_apart(stride):
    """Rows that lie gigabytes apart, in memory of which only they are ever touched."""
    return np.zeros(4 * stride + 16, np.uint8)


def test_a_row_offset_that_is_widened_too_late():
    @jk.kernel
    def rows(x, out, stride, BUG: tl.constexpr):
        row, i = 4 * tl.program_id(0), tl.arange(0, 16)
        start = (row * stride).to(tl.int64) if BUG else row.to(tl.int64) * stride
        tl.store(out + 4 * row + i, tl.load(x + start + i))  # here

    x, out = far_apart(2**30), np.zeros(32, np.uint8)
    caught(lambda bug: rows[(2,)](x, out, 2**30, bug), "32-bit index wrapped.* offset 0 .*'x'")


def test_offsets_that_wrap_as_a_loop_adds_to_them():
    @jk.kernel
    def total(x, out, count, stride, BUG: tl.constexpr):
        offsets = tl.arange(0, 16).to(tl.int32 if BUG else tl.int64)
        for _ in range(count):
            tl.atomic_add(out, tl.sum(tl.load(x + offsets)).to(tl.int32))  # here
            offsets += stride

    x, out = far_apart(2**29), np.zeros(1, np.int32)
    caught(lambda bug: total[(1,)](x, out, 5, 2**29, bug), "32-bit index wrapped.*'x'")


def test_programs_that_share_an_output():
    @jk.kernel
    def total(x, out, BUG: tl.constexpr):
        part = tl.sum(tl.load(x + tl.program_id(0) * 16 + tl.arange(0, 16)))
        if BUG:
            tl.store(out, tl.load(out) + part)  # here
        else:
            tl.atomic_add(out, part)

    x = torch.arange(64.0)
    caught(
        lambda bug: total[(4,)](x, torch.zeros(1), bug),
        r"conflicting write of 4 bytes at offset 0 .*'out'.* from program \(\d, 0, 0\)",
    )


def test_rows_that_spill_into_the_next():
    @jk.kernel
    def number_rows(out, n, BUG: tl.constexpr):
        row, i = tl.program_id(0), tl.arange(0, 64)
        tl.store(out + row * n + i, row, row * n + i < 2 * n if BUG else i < n)  # here

    out = torch.zeros(2, 50, dtype=torch.int32)
    caught(lambda bug: number_rows[(2,)](out, 50, bug), "conflicting write .* offset 50 .*'out'")
