"""Correct kernels that look like bugs. `pytest --jitkit-sanitize tests/cpu_*` runs many more."""

import numpy as np
import pytest
import torch
import triton.language as tl

import jitkit as jk


@pytest.fixture(autouse=True)
def checked():
    with jk.sanitize():
        yield


def run(source, *args, grid=1, block=64, **options):
    jk.from_source(source, "k")[grid](*args, block=block, **options)


def ints(count):
    return np.zeros(count, np.int32)


def test_hashes_wrap_before_they_become_indices():
    source = """struct Triple { int of[3]; };
    __global__ void k(const int* table, int (*out)[64], unsigned seed, unsigned size, int back) {
        unsigned t = threadIdx.x, h = (seed + t) * 2654435761u + 0x9e3779b9;
        out[0][t] = table[h % 1000];
        out[1][t] = table[h % size] + table[h / size % 1000];
        out[2][t] = table[(int)(h >> 23) * 2 % 1000];
        out[3][t] = table[(h & 255) * 3];
        out[4][t] = table[(unsigned long)h % (size + 1L)];
        out[5][t] = table[(int)h % 8 + 8];
        out[6][t] = table[(seed + t) - (unsigned)table[1000]];
        if (t >= 3) out[7][t] = table[t + back] + table[(t - 1) * 4];
        out[8][t] = table[(int)((const Triple*)(table + 3 * t + 3 * back + 9) - (const Triple*)table)];
    }"""  # noqa: E501
    seed, t, out = 2**31 - 9, np.arange(64), ints((9, 64))
    run(source, np.array([*range(1000), seed], np.int32), out, seed, 777, -3)
    h = ((seed + t) * 2654435761 + 0x9E3779B9) % 2**32
    expected = [h % 1000, h % 777 + h // 777 % 1000, (h >> 23) * 2 % 1000, (h & 255) * 3, h % 778]
    expected += [np.fmod(h.astype(np.int32), 8) + 8, t, (5 * t - 7) * (t >= 3), t]
    np.testing.assert_array_equal(out, expected)


def test_pointers_keep_their_values_and_may_be_aligned_by_hand():
    source = """__global__ void k(const char* begin, const char* end, long* out, long distance) {
        extern __shared__ char bytes[];
        int* words = (int*)(((unsigned long)bytes + 1 + 15) & ~15ul);
        words[0] = begin[-(unsigned long)begin % 16] + *(begin + (end - begin));
        long count = 0;
        for (const char* at = begin; at < end; ++at) count += *at;
        out[0] = (long)begin, out[1] = end - begin, out[2] = count, out[3] = words[0];
        out[4] = *(const char*)(out[0] + distance);
    }"""
    x, out = np.ones(100, np.int8), np.zeros(5, np.int64)
    x[40] = 5
    run(source, x[1:40], x[40:], out, 38, block=1, shared=20)
    assert out.tolist() == [x.ctypes.data + 1, 39, 39, 6, 1]


def test_many_threads_and_blocks_may_write_one_value():
    source = """__global__ void k(const int* x, int* found, int* out) {
        __shared__ int limit, any;
        limit = x[0], any = 0;
        int mine = x[threadIdx.x] > limit;
        __syncthreads();
        if (mine) any = 1;
        __syncthreads();
        if (any) *found = 1;
        out[threadIdx.x] = mine;
    }"""
    found, out = ints(1), ints(64)
    run(source, np.arange(64, dtype=np.int32) % 2, found, out, grid=500)
    assert (found[0], out.sum()) == (1, 32)


def test_loads_that_the_compiler_makes_in_advance():
    source = """struct alignas(16) Padded { int a, b, c; };
    __global__ void k(int* out, int warps) {
        __shared__ int totals[8];
        __shared__ Padded padded;
        if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = 3 + threadIdx.x;
        if (threadIdx.x == 0) padded.a = 1, padded.b = 2, padded.c = 3;
        __syncthreads();
        int sum = 0, best = 0, where = 0;
        for (int w = 0; w < 8; ++w) if (w < warps) sum += totals[w];
        for (int w = 0; w < 8; ++w) if (w < warps && totals[w] > best) best = totals[w], where = w;
        out[threadIdx.x] = sum + best + where + padded.a + padded.b + padded.c;
    }"""
    out = ints(64)
    run(source, out, 2)
    assert (out == 38 + 35 + 1 + 6).all()


def test_structs_are_copied_with_their_padding():
    source = """struct Best { long index; char value; };
    __global__ void k(Best* out) {
        __shared__ Best best[64];
        best[threadIdx.x].index = best[threadIdx.x].value = threadIdx.x;
        for (int step = 32; step; step /= 2) {
            __syncthreads();
            Best* mine = best + threadIdx.x;
            if (threadIdx.x < step && mine[step].value > mine->value) *mine = mine[step];
        }
        if (threadIdx.x == 0) *out = best[0];
    }"""
    out = ints(4)
    run(source, out)
    assert out[0] == 63


def test_cub_reads_ahead_in_its_merge_sort():
    source = """#include <cub/block/block_merge_sort.cuh>
    __global__ void k(int (*x)[2]) {
        __shared__ cub::BlockMergeSort<int, 64, 2>::TempStorage storage;
        auto less = [](int a, int b) { return a < b; };
        cub::BlockMergeSort<int, 64, 2>(storage).Sort(x[threadIdx.x], less);
    }"""
    x = np.random.default_rng(0).permutation(128).astype(np.int32)
    run(source, x)
    assert x.tolist() == list(range(128))


def test_threads_may_finish_their_work_and_return_before_a_barrier():
    source = """__global__ void k(const int* x, int* out, int n) {
        __shared__ int tile[64];
        int t = threadIdx.x;
        if (t >= n) {
            out[t] = x[t];
            return;
        }
        tile[t] = x[t];
        __syncthreads();
        out[t + 64] = tile[n - 1 - t];
    }"""
    out = ints(128)
    run(source, np.ones(64, np.int32), out, 40)
    assert out.tolist() == [0] * 40 + [1] * 64 + [0] * 24


def test_a_volatile_reduction_and_a_last_block_that_finishes_the_sum():
    source = """__global__ void k(const int* x, int* parts, unsigned* done) {
        __shared__ int sums[64];
        int t = threadIdx.x;
        sums[t] = x[blockIdx.x * 64 + t];
        __syncthreads();
        if (t >= 32) return;
        volatile int* shared = sums;
        for (int step = 32; step; step /= 2) shared[t] += shared[t + step] * (t < step);
        if (t) return;
        parts[blockIdx.x] = sums[0];
        __threadfence();
        if (atomicInc(done, gridDim.x) < gridDim.x - 1) return;
        for (int i = 1; i < gridDim.x; ++i) parts[0] += parts[i];
        *done = 0;
    }"""
    parts, done = ints(200), np.zeros(1, np.uint32)
    run(source, np.ones(200 * 64, np.int32), parts, done, grid=200)
    assert (parts[0], done[0]) == (200 * 64, 0)


def test_locks_in_shared_and_global_memory_that_plain_stores_release():
    source = """__global__ void k(int* lock, int* total) {
        __shared__ int inner, count;
        if (threadIdx.x == 0) inner = count = 0;
        __syncthreads();
        while (atomicCAS(&inner, 0, 1)) {}
        __threadfence_block();
        count += 1;
        __threadfence_block();
        atomicExch(&inner, 0);
        __syncthreads();
        if (threadIdx.x) return;
        while (atomicCAS(lock, 0, 1)) {}
        __threadfence();
        *total += count;
        __threadfence();
        *lock = 0;
    }"""
    total = ints(1)
    run(source, ints(1), total, grid=100)
    assert total[0] == 6400


def test_triton_hashes_addresses_and_locks():
    @jk.kernel
    def scatter(table, same, lock, total, out, seed):
        i = tl.arange(0, 32)
        h = (seed + i).to(tl.uint32) * 2654435761
        found = tl.load(table + h % 100) + tl.load(table + (h >> 27))
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + tl.sum(found))
        tl.atomic_xchg(lock, 0)
        tl.store(out, same.to(tl.int64))
        tl.store(out + 1, same.to(tl.int64) - table.to(tl.int64))

    table, out = torch.ones(100, dtype=torch.int32), torch.zeros(2, dtype=torch.int64)
    lock, total = torch.zeros(2, 1, dtype=torch.int32)
    scatter[(300,)](table, table[4:], lock, total, out, 2**31 - 9)
    assert (total.item(), out.tolist()) == (300 * 64, [table.data_ptr() + 16, 16])
