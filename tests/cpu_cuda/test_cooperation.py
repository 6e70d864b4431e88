"""Threads that exchange values and wait for each other."""

import numpy as np
import pytest
from cpu_cuda.support import ints, random_ints, run


def bits(flags):
    return sum(int(flag) << lane for lane, flag in enumerate(flags))


@pytest.mark.parametrize(("distance", "width"), [("3", 32), ("3", 8), ("d", 32), ("d + t % 2", 16)])
def test_shuffles(device, distance, width):
    source = f"""__global__ void k(const long* x, long (*out)[64], int d) {{
        int t = threadIdx.x;
        out[0][t] = __shfl_sync(~0u, x[t], {distance}, {width});
        out[1][t] = __shfl_up_sync(~0u, x[t], {distance}, {width});
        out[2][t] = __shfl_down_sync(~0u, x[t], {distance}, {width});
        out[3][t] = __shfl_xor_sync(~0u, x[t], {distance}, {width});
    }}"""
    x, out, t = random_ints(64) * np.int64(2**33 + 1), np.zeros((4, 64), np.int64), np.arange(64)
    run(source, x, out, 5, device=device, block=64)
    d, place = eval(distance, {"d": 5, "t": t}), t % width
    up, down = np.where(place >= d, t - d, t), np.where(place + d < width, t + d, t)
    np.testing.assert_array_equal(out, x[np.stack([t - place + d, up, down, t ^ d])])


def test_votes_matches_and_reductions_with_member_masks(device):
    source = """__global__ void k(const int* x, unsigned (*out)[32]) {
        int t = threadIdx.x, v = x[t], all_same;
        if (t >= 28) return;
        unsigned members = t < 12 ? 0xfff : 0xffff000;
        out[0][t] = __ballot_sync(members, v > 1);
        out[1][t] = __all_sync(members, t < 20) + 2 * __any_sync(members, t == 15);
        out[2][t] = __uni_sync(members, t > 13);
        out[3][t] = __match_any_sync(members, (long)v << 32);
        out[4][t] = __match_all_sync(members, t / 13, &all_same);
        out[5][t] = all_same;
        out[6][t] = __reduce_add_sync(members, v);
        out[7][t] = -__reduce_min_sync(members, 1 - v);
        if (v & 1) out[8][t] = __activemask() & 1 << t;
    }"""
    x, out, lanes = random_ints(32, high=4), np.zeros((9, 32), np.uint32), np.arange(32)
    run(source, x, out, device=device)
    for t in range(28):
        is_low = t < 12
        members = lanes < 12 if is_low else (lanes >= 12) & (lanes < 28)
        assert out[:, t].tolist() == [
            *(bits(members & (x > 1)), 1 if is_low else 2, is_low, bits(members & (x == x[t]))),
            *(0xFFF * is_low, is_low, x[members].sum(), x[members].max() - 1, int(x[t] & 1) << t),
        ]


def test_lanes_meet_from_both_sides_of_a_branch(device):
    source = """__global__ void k(int* out, int* other) {
        __shared__ int tile[64];
        int t = threadIdx.x;
        if (t % 2) {
            tile[t] = t * t;
            asm volatile("bar.warp.sync -1; // odd" ::: "memory");
            int v = tile[t - 1];
            asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1; // odd" : "+r"(v));
            out[t] = v;
        } else {
            tile[t] = -t;
            asm volatile("bar.warp.sync -1; // even" ::: "memory");
            int v = tile[t + 1] + 1;
            asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1; // even" : "+r"(v));
            other[t] = v;
        }
    }"""
    out, t = ints(2, 64), np.arange(64)
    run(source, out[0], out[1], device=device, block=64)
    np.testing.assert_array_equal(out.sum(0), np.where(t % 2, t * t + 1, -t))


def test_lanes_meet_in_different_iterations(device):
    source = """__global__ void k(int* out, int n) {
        int t = threadIdx.x;
        #pragma unroll 1
        for (int i = 0; i < n; ++i) {
            if (i == t % 2) out[t] += __shfl_xor_sync(~0u, 10 * t + i, 1);
        }
    }"""
    out, other = ints(64), np.arange(64) ^ 1
    run(source, out, 3, device=device, block=64)
    np.testing.assert_array_equal(out, 10 * other + other % 2)


def test_barriers_that_vote_after_an_early_return(device):
    source = """__global__ void k(int (*out)[100]) {
        int t = threadIdx.x;
        if (t >= 64) return;
        out[0][t] = __syncthreads_count(t % 3 == 0);
        out[1][t] = 2 * !!__syncthreads_and(t < 64) + !!__syncthreads_and(t != 40);
        out[2][t] = 2 * !!__syncthreads_or(t == 63) + !!__syncthreads_or(t > 63);
    }"""
    out = ints(3, 100)
    run(source, out, device=device, block=100)
    assert out.tolist() == [[value] * 64 + [0] * 36 for value in (22, 2, 2)]


def test_a_producer_and_a_consumer_on_named_barriers(device):
    source = """__global__ void k(int* out) {
        __shared__ int slot[32];
        int lane = threadIdx.x % 32, sum = 0;
        for (int round = 1; round <= 5; ++round) {
            if (threadIdx.x >= 32) {
                slot[lane] = round * lane;
                asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
            } else {
                asm volatile("bar.sync 1, 64;" ::: "memory");
                sum += slot[lane];
                asm volatile("bar.arrive 2, 64;" ::: "memory");
            }
        }
        if (threadIdx.x < 32) out[lane] = sum;
    }"""
    out = ints(32)
    run(source, out, device=device, block=64)
    np.testing.assert_array_equal(out, 15 * np.arange(32))


def test_a_spin_lock_among_lanes_warps_and_blocks(device):
    source = """
    __device__ __noinline__ void acquire(int* lock) { while (atomicCAS(lock, 0, 1)) {} }
    __global__ void k(int* lock, volatile int* total, int* out) {
        int mine = 0;
        for (int round = 0; round < 3; ++round) {
            acquire(lock);
            __threadfence();
            *total += 1;
            mine += round + threadIdx.x;
            __threadfence();
            atomicExch(lock, 0);
        }
        out[blockIdx.x * 64 + threadIdx.x] = __shfl_xor_sync(~0u, mine, 1);
    }"""
    total, out = ints(1), ints(40, 64)
    run(source, ints(1), total, out, device=device, grid=40, block=64)
    assert total[0] == 3 * out.size
    assert (out == 3 + 3 * (np.arange(64) ^ 1)).all()


def test_each_thread_spins_until_the_next_has_finished(device):
    source = """__global__ void k(volatile int* chain) {
        int t = threadIdx.x;
        if (t < 69) while (!chain[t + 1]) {}
        chain[t] = chain[t + 1] + 1;
    }"""
    chain = ints(71)
    run(source, chain, device=device, block=70)
    assert chain.tolist() == list(range(70, -1, -1))


def test_cub_block_and_warp_primitives(device):
    source = """
    #include <cub/block/block_radix_sort.cuh>
    #include <cub/block/block_reduce.cuh>
    #include <cub/block/block_scan.cuh>
    #include <cub/warp/warp_scan.cuh>
    __global__ void k(const int* x, int (*out)[192]) {
        using Sort = cub::BlockRadixSort<int, 96, 2>;
        using Scan = cub::BlockScan<int, 96>;
        using Reduce = cub::BlockReduce<float, 96>;
        using WarpScan = cub::WarpScan<int, 8>;
        __shared__ Sort::TempStorage sort;
        __shared__ Scan::TempStorage scan;
        __shared__ Reduce::TempStorage reduce;
        __shared__ WarpScan::TempStorage warps[12];
        int t = threadIdx.x, items[2] = {x[2 * t], x[2 * t + 1]}, sums[2];
        WarpScan(warps[t / 8]).InclusiveSum(x[t], out[2][t]);
        Scan(scan).InclusiveSum(items, sums);
        float total = Reduce(reduce).Sum(x[t], 77);
        Sort(sort).Sort(items);
        for (int j = 0; j < 2; ++j) out[0][2 * t + j] = items[j], out[1][2 * t + j] = sums[j];
        if (t == 0) out[3][0] = total;
    }"""
    x, out = random_ints(192) - 500, ints(4, 192)
    run(source, x, out, device=device, block=96)
    np.testing.assert_array_equal(out[:2], [np.sort(x), x.cumsum()])
    np.testing.assert_array_equal(out[2, :96], x[:96].reshape(12, 8).cumsum(1).ravel())
    assert out[3, 0] == x[:77].sum()


def test_cooperative_groups_and_grid_sync(device):
    source = """
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int* x, int* sums, int* ranks) {
        auto grid = cg::this_grid();
        int i = grid.thread_rank(), n = grid.size();
        for (int round = 0; round < 3; ++round) {
            int next = x[(i + 100) % n];
            grid.sync();
            x[i] = next + 1;
            grid.sync();
        }
        auto tile = cg::tiled_partition<16>(cg::this_thread_block());
        auto wide = cg::tiled_partition<64>(cg::this_thread_block());
        sums[i] = cg::reduce(tile, x[i], cg::plus<int>()) + wide.shfl(x[i], 40);
        ranks[i] = cg::binary_partition(tile, i % 4 == 0).thread_rank();
    }"""
    x, sums, ranks = random_ints(7 * 64), ints(7 * 64), ints(7 * 64)
    expected = np.roll(x, -300) + 3
    run(source, x, sums, ranks, device=device, grid=7, block=64, cooperative=True)
    np.testing.assert_array_equal(x, expected)
    tile_sums = expected.reshape(-1, 16).sum(1).repeat(16)
    np.testing.assert_array_equal(sums, tile_sums + expected[40::64].repeat(64))
    assert ranks.tolist() == [i - i // 4 - 1 if i % 4 else i // 4 for i in range(16)] * 28


def test_asynchronous_copies_and_mbarriers(device):
    source = """
    #include <cuda/barrier>
    #include <cuda_pipeline.h>
    __global__ void k(const int* x, int* out) {
        __shared__ alignas(16) int tile[256], padded[256];
        #pragma nv_diag_suppress static_var_with_dynamic_init
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        int t = threadIdx.x, sum = 0;
        if (t == 0) init(&barrier, 64);
        __syncthreads();
        for (int round = 0; round < 3; ++round) {
            auto size = cuda::aligned_size_t<16>(16);
            cuda::memcpy_async(tile + 4 * t, x + 256 * round + 4 * t, size, barrier);
            barrier.arrive_and_wait();
            sum += tile[255 - t];
            barrier.arrive_and_wait();
        }
        padded[4 * t + 3] = 1;
        __pipeline_memcpy_async(padded + 4 * t, x + 4 * t, 16, 4);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        out[t] = sum + padded[4 * t + 2] + 1000 * padded[4 * t + 3];
    }"""
    x, out = random_ints(3, 256), ints(64)
    run(source, x, out, device=device, block=64)
    np.testing.assert_array_equal(out, x.sum(0)[::-1][:64] + x[0, 2::4])
