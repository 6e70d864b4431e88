"""The passes that rearrange threads and warps for speed apply where they should, and only there.

`test_random_kernels.py` checks their results on many more kernels.
"""

from functools import partial

import numpy as np
import pytest
import torch
from cpu_cuda.support import ints, random_ints, run

import jitkit as jk
from jitkit.devices.cpu.ptx import planning
from jitkit.devices.cpu.ptx.parser import Unit


def kernel(body):
    return f"""extern "C" __global__ void k(const int* in, int* out, int n) {{
        int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
        int j = blockIdx.y * blockDim.y + threadIdx.y;
        __shared__ int tile[1024];
        (void)t, (void)i, (void)j, (void)tile;
        {body}
    }}"""


def plan_of(body, block):
    unit = Unit(jk.from_source(kernel(body), "k").compile("sm_80").asm["ptx"])
    return planning.plan_kernel(unit, "k", block, [], None, None, debugged=False, quick=False)


TREE = """tile[t] = i < n ? in[i] : 0;
    __syncthreads();
    for (int step = 512; step; step /= 2) {
        if (t < step && t + step < blockDim.x) tile[t] += tile[t + step];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = tile[0];"""
COLUMNS = "if (i < n && j < n) out[i * n + j] += in[i * n + j];"


@pytest.mark.parametrize("threads", [100, 1024])
def test_a_tree_is_fused_into_straight_code(device, threads):
    fused, _ = planning.plan_fused(plan_of(TREE, (threads, 1, 1)))
    assert not any(block.loop for block in fused.blocks)
    x, out = random_ints(3 * threads), ints(3)
    run(kernel(TREE), x, out, x.size - 7, device=device, grid=3, block=threads)
    x[-7:] = 0
    np.testing.assert_array_equal(out, x.reshape(3, -1).sum(1))


@pytest.mark.parametrize(
    "body",
    [
        "if (in[i]) return;" + TREE,
        "for (int r = 0; r < in[t]; ++r) { tile[t] += r; __syncthreads(); } out[i] = tile[t ^ 1];",
    ],
)
def test_warps_that_may_part_at_a_barrier_are_not_fused(body):
    assert planning.plan_fused(plan_of(body, (64, 1, 1))) is None


def test_a_block_at_the_edge_falls_back_before_it_has_any_effect(device):
    body = """if (i >= n) return;
        out[i] += 1;
        float sum = 0;
        for (int k = 0; k < n; ++k) sum += in[k];
        out[i] += sum;"""
    assert planning.plan_fused(plan_of(body, (256, 1, 1)))[1].guards
    x, out = random_ints(400), ints(512)
    run(kernel(body), x, out, 400, device=device, grid=2, block=256)
    np.testing.assert_array_equal(out, np.pad(np.full(400, x.sum() + 1), (0, 112)))


@pytest.mark.parametrize("block", [(16, 16, 1), (32, 10, 1)])
def test_a_walk_down_a_column_gets_the_other_axis(device, block):
    assert plan_of(COLUMNS, block).symbols.threads.order[0] == 1
    x, out = random_ints(45, 45), ints(45, 45)
    run(kernel(COLUMNS), x, out, 45, device=device, grid=(3, 5), block=block)
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize(
    "extra",
    [
        "atomicAdd((float*)out, t);",
        "out[0] = __shfl_xor_sync(~0u, t, 1);",
        "tile[j * 32 + t] = t; out[1] = tile[j * 32 + (t ^ n)];",
    ],
)
def test_a_kernel_that_could_tell_keeps_its_warps(extra):
    assert plan_of(COLUMNS + extra, (32, 8, 1)).symbols.threads.order[0] == 0


def test_both_builds_number_the_blocks_alike(monkeypatch, request):
    """A long launch changes builds midway, so any difference would run some blocks twice."""
    body = "if (i < n && j < n) out[i * n + j] = clock();"
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    orders = []
    for build in ("quick", "full"):
        monkeypatch.setenv("JITKIT_CPU_BUILD", build)
        times = ints(48, 48)
        jk.from_source(kernel(body), "k", grid=(3, 3), block=(16, 16))(times, times, 48)
        orders.append(np.argsort((times - times[0, 0])[::16, ::16].ravel()).tolist())
    assert orders[0] == orders[1]
    if not request.config.getoption("--jitkit-sanitize", False):  # The sanitizer keeps the axes.
        assert orders[0] == list(range(9))


def test_a_mirror_has_local_memory_of_its_own(device):
    body = """int own[4] = {i, j, 5, 6};
        own[n] += 10;
        if (own[n - 1] % 2) out[own[n - 1] * 10 + i] = own[n] + own[n - 2];"""
    assert plan_of(body, (10, 10, 1)).symbols.threads.mirrors
    out, expected = ints(10, 10), ints(10, 10)
    expected[1::2] = np.arange(15, 25)
    run(kernel(body), ints(1), out, 2, device=device, block=(10, 10))
    np.testing.assert_array_equal(out, expected)
