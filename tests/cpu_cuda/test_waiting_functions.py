"""Threads that wait inside functions that are recursive or called by pointer."""

import numpy as np
import pytest
from cpu_cuda.support import ints, run

import jitkit as jk

LOCKS = """
struct Counter {
    int lock = 0;
    volatile int total = 0;
    __device__ virtual bool try_lock() { return !atomicCAS(&lock, 0, 1); }
    __device__ virtual void exchange(int* old) { *old = atomicExch(&lock, 1); }
    __device__ virtual int add(int n) {
        while (atomicCAS(&lock, 0, 1)) {}
        return add_and_unlock(n);
    }
    __device__ int add_and_unlock(int n) {
        __threadfence();
        total = total + n;
        __threadfence();
        atomicExch(&lock, 0);
        return n;
    }
};
struct Idle : Counter { __device__ int add(int n) override { return -n; } };
__device__ int add_leaves(Counter* counter, int n) {
    if (n < 2) return counter->Counter::add(n);
    return add_leaves(counter, n - 1) + add_leaves(counter, n - 2);
}
__global__ void make(Counter** counters) { counters[0] = new Counter, counters[1] = new Idle; }
"""


@pytest.mark.parametrize(
    ("statement", "results"),
    [
        ("out[t] = add_leaves(c, t % 7);", [0, 1, 1, 2, 3, 5, 8]),
        ("out[t] = counters[t % 2]->add(3);", [3, -3]),
        ("while (!c->try_lock()) {} out[t] = c->add_and_unlock(2);", [2]),
        ("int old; do c->exchange(&old); while (old); out[t] = c->add_and_unlock(4);", [4]),
    ],
    ids=["recursive", "virtual", "virtual poll", "poll through memory"],
)
def test_spin_locks_on_objects_that_another_kernel_made(statement, results):
    source = f"""{LOCKS} __global__ void k(Counter** counters, int* out, int* total) {{
        int t = threadIdx.x;
        Counter* c = counters[0];
        {statement}
        __syncthreads();
        if (t == 0) *total = c->total, free(counters[0]), free(counters[1]);
    }}"""
    counters, out, total = np.zeros(2, np.int64), ints(70), ints(1)
    make = jk.from_source(source, "make")
    run(make, counters, block=1)
    run(source, counters, out, total, block=70, both_builds=False)  # It frees the objects.
    np.testing.assert_array_equal(out, np.resize(results, 70))
    assert total[0] == out.clip(0).sum()


def test_barriers_shuffles_and_local_arrays_in_mutual_recursion(device):
    source = """
    __device__ long odd(int depth, int* above);
    __device__ __noinline__ long even(int depth, int* above) {
        __shared__ int tile[64];
        int t = threadIdx.x, own[3] = {above[t % 3] + 1, depth, t};
        __syncthreads();
        tile[t] = own[0];
        __syncthreads();
        short across = tile[63 - t];
        long below = depth ? odd(depth - 1, own) : 0;
        return 3 * below + across + own[depth % 3];
    }
    __device__ __noinline__ long odd(int depth, int* above) {
        long first = even(depth, above);
        return __shfl_xor_sync(~0u, first, 1) - even(depth / 2, above) * 2;
    }
    __global__ void k(long* out, int depth) {
        int start[3] = {5, 7, (int)threadIdx.x};
        out[threadIdx.x] = even(depth, start);
    }"""
    t = np.arange(64)

    def even(depth, above):
        own = np.stack([above[t % 3, t] + 1, depth + 0 * t, t])
        below = even(depth - 1, own)[t ^ 1] - even((depth - 1) // 2, own) * 2 if depth else 0
        return 3 * below + own[0, ::-1] + own[depth % 3]

    out = np.zeros(64, np.int64)
    run(source, out, 4, device=device, block=64)
    np.testing.assert_array_equal(out, even(4, np.stack([5 + 0 * t, 7 + 0 * t, t])))


def test_lanes_meet_at_different_depths_and_in_different_functions(device):
    source = """
    __device__ int swap(int v) { return __shfl_xor_sync(~0u, v, 1); }
    __device__ int descend(int n) { return n % 8 ? descend(n - 1) / 2 + 100 : swap(threadIdx.x); }
    __device__ int leave(int n) { asm volatile("exit;"); return n; }
    __device__ int (*table[])(int) = {swap, descend, leave};
    __global__ void k(int* out) {
        int t = threadIdx.x;
        out[t] = table[t < 64 ? t % 3 > 0 : 2](t);
    }"""
    out, expected = ints(96), [t ^ 1 for t in range(64)] + [0] * 32
    run(source, out, device=device, block=96)
    for t in range(64):
        for _ in range(t % 8 if t % 3 else 0):
            expected[t] = expected[t] // 2 + 100
    assert out.tolist() == expected


def test_a_barrier_reached_by_a_pointer_from_other_source_fails():
    maker = """
    __device__ void wait() { __syncthreads(); }
    __global__ void k(void (**out)()) { *out = wait; }"""
    kernel, pointer = jk.from_source(maker, "k"), np.zeros(1, np.int64)
    run(kernel, pointer)
    with pytest.raises(jk.LaunchError, match="also takes its address"):
        run("__global__ void k(long* f) { ((void (*)())*f)(); }", pointer)
