"""A block may wait for a later one, if a GPU would hold them both."""

import pytest
import torch
import triton.language as tl

import jitkit as jk

BLOCKS = 40


@jk.kernel(lang="cuda", block=32)
def in_cuda(counts, waits):
    return """__global__ void in_cuda(volatile int* counts, bool waits) {
        int after = 0;
        while (waits && !(after = counts[blockIdx.x + 1])) {}
        __syncwarp();
        if (threadIdx.x == 0) counts[blockIdx.x] = after + 1;
    }"""


@jk.kernel
def by_atomics(counts, waits):
    own, after = counts + tl.program_id(0), 0
    while waits and after == 0:
        after = tl.atomic_add(own + 1, 0)
    tl.atomic_xchg(own, after + 1)


@jk.kernel
def by_loads(counts, waits):
    own, after = counts + tl.program_id(0), 0
    while waits and after == 0:
        after = tl.load(own + 1, volatile=True)
    tl.store(own, after + 1)


@pytest.mark.parametrize("kernel", [in_cuda, by_atomics, by_loads], ids=lambda k: k.__name__)
def test_each_block_waits_for_the_next(kernel, device):
    counts = torch.zeros(BLOCKS + 1, dtype=torch.int32, device=device)
    for _ in range(3):  # which teaches the CPU device that this kernel is quick
        kernel[BLOCKS](counts, False)
    counts.zero_()[-1] = 1
    kernel[BLOCKS](counts, True)
    assert counts.tolist() == list(range(BLOCKS + 1, 0, -1))


def test_a_search_is_not_taken_for_a_wait():
    @jk.kernel
    def search(x, out):
        place = 0
        while tl.load(x + place) != 0:
            place += 1
        tl.store(out, place)

    x = torch.zeros(1, dtype=torch.int32)
    assert not search.compile("cpu", x, x).needs.spins
    assert by_loads.compile("cpu", x, True).needs.spins
