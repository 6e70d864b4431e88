"""Planted bugs in CUDA C: threads that do not wait for each other as they should."""

import torch
from sanitizer.planted import caught

import jitkit as jk


def twins(source, *args, grid=1, block=64, **options):
    """The kernel's first arguments are an input of ones and an output, of 4,096 floats each."""

    def launch(bug):
        kernel = jk.from_source(source, "k", defines={"BUG": int(bug)})
        kernel[grid](torch.ones(4096), torch.zeros(4096), *args, block=block, **options)

    return launch


def test_a_missing_barrier_after_a_write():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ float tile[64];
        tile[threadIdx.x] = 0;
        __syncthreads();
        tile[threadIdx.x] = x[threadIdx.x];  // there
        if (!BUG) __syncthreads();
        out[threadIdx.x] = tile[(threadIdx.x + 32) % 64];  // here
    }"""
    caught(twins(source), r"race on a write .* 'tile' .* thread \(32, 0, 0\).* read by thread \(0,")


def test_a_missing_barrier_before_a_tile_is_reused():
    source = """__global__ void k(const float* x, float* out, int tiles) {
        __shared__ float tile[8][8];
        float sum = 0;
        for (int at = 0; at < tiles; ++at) {
            tile[threadIdx.y][threadIdx.x] = x[64 * at + 8 * threadIdx.y + threadIdx.x];  // here
            __syncthreads();
            for (int j = 0; j < 8; ++j) sum += tile[j][threadIdx.x];  // there
            if (!BUG) __syncthreads();
        }
        out[8 * threadIdx.y + threadIdx.x] = sum;
    }"""
    caught(twins(source, 3, block=(8, 8)), "race on a write .* 'tile'.* read by thread")


def test_a_reduction_that_trusts_a_warp_to_keep_step():
    source = """__global__ void k(const float* x, float* out, int n) {
        __shared__ float sums[32];
        sums[threadIdx.x] = x[threadIdx.x];
        __syncwarp();
        for (int step = n / 2; step; step /= 2) {
            if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];  // here
            if (!BUG) __syncwarp();
        }
        if (threadIdx.x == 0) *out = sums[0];
    }"""
    caught(twins(source, 32, block=32), r"race on a read .* 'sums'.* Put __syncwarp\(\)")


def test_a_scan_that_updates_in_place():
    source = """__global__ void k(const float* x, float* out, int n) {
        __shared__ float scan[64];
        int t = threadIdx.x;
        scan[t] = x[t];
        for (int step = 1; step < n; step *= 2) {
            __syncthreads();
            float before = scan[max(t - step, 0)] * (t >= step);  // there
            if (!BUG) __syncthreads();
            scan[t] += before;  // here
        }
        out[t] = scan[t];
    }"""
    caught(twins(source, 64), "race on a write .* 'scan'")


def test_a_syncwarp_where_the_block_must_meet():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ float parts[2];
        if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = x[threadIdx.x];  // there
        BUG ? __syncwarp() : __syncthreads();
        if (threadIdx.x == 63) *out = parts[0] + parts[1];  // here
    }"""
    caught(twins(source), r"race on a read .* offset 0 .* Put __syncthreads\(\)")


def test_a_syncwarp_whose_mask_leaves_out_the_writer():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ float tile[32];
        int t = threadIdx.x;
        tile[t] = x[t];  // there
        __syncwarp(t < 16 ? 0xffff : 0xffff0000);
        out[t] = tile[t ^ (BUG ? 16 : 8)];  // here
    }"""
    caught(twins(source, block=32), r"race on a read .* written by thread \(16, 0, 0\)")


def test_a_fence_in_place_of_a_barrier():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ float scale;
        if (threadIdx.x == 0) scale = x[0];  // there
        BUG ? __threadfence() : __syncthreads();
        out[threadIdx.x] = scale;  // here
    }"""
    caught(twins(source), "race on a read .* 'scale'")


def test_threads_that_write_one_shared_byte():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ char owners[64];
        owners[threadIdx.x >> BUG] = threadIdx.x;  // here
        __syncthreads();
        out[threadIdx.x] = owners[threadIdx.x / 2];
    }"""
    caught(twins(source), r"race on a write of 1 byte .* written by thread \(0, 0, 0\)")


def test_counts_that_are_read_while_others_still_add():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ int counts[64];
        counts[threadIdx.x] = 0;
        __syncthreads();
        atomicAdd(&counts[(int)x[threadIdx.x]], 1);  // there
        if (!BUG) __syncthreads();
        out[threadIdx.x] = counts[threadIdx.x];  // here
    }"""
    caught(twins(source), "race on a read .* offset 1 .* 'counts'")


def test_a_producer_that_does_not_wait_for_its_consumer():
    source = """__global__ void k(const float* x, float* out, int rounds) {
        __shared__ float slot[32];
        for (int round = 0; round < rounds; ++round) {
            if (threadIdx.x < 32) {
                slot[threadIdx.x] = round;  // here
                asm volatile("bar.sync 1, 64;" ::: "memory");
            } else {
                asm volatile("bar.sync 1, 64; // the consumer" ::: "memory");
                out[threadIdx.x] += slot[threadIdx.x - 32];  // there
            }
            if (!BUG) asm volatile("bar.sync 2, 64;" ::: "memory");
        }
    }"""
    caught(twins(source, 2), "race on a .* 'slot'")


def test_a_sum_over_more_warps_than_there_are():
    source = """__global__ void k(const float* x, float* out, int warps) {
        __shared__ float totals[4];
        if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = x[threadIdx.x];
        __syncthreads();
        float sum = 0;
        for (int w = 0; w < 4; ++w) if (w < warps + BUG) sum += totals[w];  // here
        out[threadIdx.x] = sum;
    }"""
    caught(twins(source, 2), "uninitialised read .* offset 2 .* 'totals'")


def test_a_histogram_that_is_never_cleared():
    source = """__global__ void k(const float* x, float* out) {
        __shared__ int bins[64];
        if (!BUG || blockIdx.x == 0) bins[threadIdx.x] = 0;
        __syncthreads();
        atomicAdd(&bins[(int)x[threadIdx.x]], 1);  // here
        __syncthreads();
        atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
    }"""
    caught(twins(source, grid=2), r"uninitialised atomic update .* 'bins' in block \(1, 0, 0\)")


def test_blocks_that_add_to_one_total():
    source = """__global__ void k(const float* x, float* out) {
        if (threadIdx.x) return;
        if (BUG) *out += x[blockIdx.x] + blockIdx.x;  // here
        else atomicAdd(out, x[blockIdx.x] + blockIdx.x);
    }"""
    caught(twins(source, grid=2), r"conflicting write .* offset 0 .* from block \([01], 0, 0\)")


def test_blocks_whose_tiles_overlap():
    source = """__global__ void k(const float* x, float* out) {
        int i = blockIdx.x * (blockDim.x - BUG) + threadIdx.x;
        out[i] = threadIdx.x;  // here
    }"""
    caught(twins(source, grid=2), "conflicting write .* offset 63 ")


def test_a_ticket_does_not_excuse_a_shared_output():
    source = """__global__ void k(const float* x, float* out) {
        int ticket = atomicAdd((int*)out, 1);
        out[1 + (BUG ? 0 : ticket)] = ticket;  // here
    }"""
    caught(twins(source, grid=3, block=1), "conflicting write .* offset 1 ")


def test_a_barrier_that_some_threads_branch_round():
    source = """__global__ void k(const float* x, float* out, int n) {
        __shared__ float tile[64];
        int t = threadIdx.x;
        if (t < n) {
            tile[t] = x[t];
            if (BUG) __syncthreads();  // here
        }
        if (!BUG) __syncthreads();
        out[t] = t < n ? tile[n - 1 - t] : 0;
    }"""
    caught(twins(source, 40), r"barrier is skipped .* thread \(40, 0, 0\)")


def test_a_barrier_in_a_loop_that_threads_leave_at_different_times():
    source = """__global__ void k(const float* x, float* out, int n) {
        float sum = 0;
        for (int i = BUG * threadIdx.x; i < n; i += blockDim.x) {
            sum += x[i];
            __syncthreads();  // here
        }
        out[threadIdx.x] = sum;
    }"""
    caught(twins(source, 96), r"barrier is skipped .* thread \(32, 0, 0\)")


def test_threads_that_wait_at_different_barriers():
    source = """__global__ void k(const float* x, float* out) {
        if (threadIdx.x < (BUG ? 32 : 64)) {
            out[threadIdx.x] = 1;
            asm volatile("bar.sync 0; // producers" ::: "memory");  // there
        } else {
            asm volatile("bar.sync 0; // consumers" ::: "memory");  // here
            out[threadIdx.x] = out[0];
        }
    }"""
    caught(twins(source), "divergent barrier")


def test_a_named_barrier_that_counts_too_many():
    source = """__global__ void k(const float* x, float* out) {
        asm volatile("bar.sync 1, %0;" :: "n"(64 + 32 * BUG));  // here
    }"""
    caught(twins(source), "names 96 threads, but only 2 warps came")


def test_named_barriers_that_wait_for_each_other():
    source = """__global__ void k(const float* x, float* out) {
        asm volatile("bar.sync %0, 64;" :: "r"(BUG ? 1 + threadIdx.x / 32 : 1));  // here
    }"""
    caught(twins(source), "a deadlock")


def test_a_shuffle_from_a_lane_that_has_returned():
    source = """__global__ void k(const float* x, float* out, int n) {
        if (BUG && threadIdx.x >= n) return;
        float v = threadIdx.x < n ? x[threadIdx.x] : 0;
        for (int step = 16; step; step /= 2) v += __shfl_down_sync(~0u, v, step);  // here
        if (threadIdx.x == 0) *out = v;
    }"""
    caught(twins(source, 20, block=32), r"absent lane .* thread \(4, 0, 0\).* thread \(20, 0, 0\)")


def test_a_vote_under_a_branch_with_a_full_mask():
    source = """__global__ void k(const float* x, float* out) {
        unsigned votes = 0;
        if (threadIdx.x < 16) votes = __ballot_sync(BUG ? ~0u : 0xffff, x[threadIdx.x] > 0);  // here
        out[threadIdx.x] = votes;
    }"""  # noqa: E501
    caught(twins(source, block=32), r"warp function is skipped .* thread \(16, 0, 0\)")


def test_a_mask_that_leaves_out_its_caller():
    source = """__global__ void k(const float* x, float* out) {
        out[threadIdx.x] = __shfl_xor_sync(BUG ? 0xffff : ~0u, x[threadIdx.x], 1);  // here
    }"""
    caught(twins(source, block=32), r"outside its mask .* thread \(16, 0, 0\).* 0xffff ")
