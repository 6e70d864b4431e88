import pytest
import torch

import jitkit as jk

MIB = 1 << 20


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
)
def test_fresh_floats_are_nan_even_in_memory_that_was_used(dtype):
    torch.zeros(37, dtype=dtype, device="sim")
    torch.sim.empty_cache()
    x = torch.empty(37, dtype=dtype, device="sim")
    grown = torch.zeros(1, dtype=dtype, device="sim").resize_(9)
    for fresh in (x, torch.empty_like(x), x.new_empty_strided((3, 3), (1, 5)), grown[1:]):
        assert fresh.double().isnan().all()


def test_fresh_integers_are_huge():
    assert torch.empty(3, dtype=torch.int32, device="sim").tolist() == [0x7FFF7FFF] * 3


def test_a_freed_block_is_not_reused_at_once_but_is_in_the_end():
    addresses = [
        torch.empty(16 * MIB, dtype=torch.uint8, device="sim").data_ptr() for _ in range(40)
    ]
    assert len(set(addresses[:16])) == 16
    assert max(addresses) - min(addresses) < 320 * MIB


def test_operators_refuse_a_tensor_whose_storage_was_freed():
    x = torch.ones(4, device="sim", requires_grad=True)
    saved = x.exp()
    loss = saved.sum()
    saved.untyped_storage().resize_(0)
    for use in (saved.sum, saved.cpu, loss.backward, lambda: torch.cat([x, saved])):
        with pytest.raises(jk.SanitizerError, match=r"use after free.* needs 16 bytes"):
            use()
    saved.untyped_storage().resize_(16)
    assert saved.isnan().all()


def test_operators_refuse_borrowed_memory_that_was_freed():
    owner = torch.ones(4, device="sim:1")
    borrowed = torch.from_dlpack(owner.__dlpack__())
    assert borrowed.sum() == 4
    owner.resize_(100)  # which moves it
    with pytest.raises(jk.SanitizerError, match=r"aten::mul.*use after free: 'self'.*sim:1"):
        borrowed * 2


def test_each_index_counts_its_live_bytes():
    torch.sim.reset_peak_memory_stats(1)
    before = [torch.sim.memory_allocated(index) for index in (0, 1)]
    x = torch.empty(1000, device="sim:1")
    assert [torch.sim.memory_allocated(index) for index in (0, 1)] == [before[0], before[1] + 4000]
    del x
    assert torch.sim.memory_allocated(1) == before[1]
    assert torch.sim.max_memory_allocated("sim:1") == before[1] + 4000


def test_running_out_raises_torchs_error_after_emptying_the_quarantine():
    torch.sim.set_per_process_memory_fraction(64 * MIB / torch.sim.mem_get_info()[1], 1)
    try:
        for _ in range(3):
            torch.empty(40 * MIB, dtype=torch.uint8, device="sim:1")
        with pytest.raises(torch.OutOfMemoryError, match="sim:1 is out of memory"):
            torch.empty(65 * MIB, dtype=torch.uint8, device="sim:1")
    finally:
        torch.sim.set_per_process_memory_fraction(1.0, 1)


def test_an_unpooled_copy():
    x = torch.arange(9.0, device="sim:1")[2:7:2]
    copy = jk.memory.unpooled(x)
    torch.testing.assert_close(copy, x, check_stride=True)
    assert copy.untyped_storage().nbytes() == 20
