"""Address spaces, access patterns, atomics and calls."""

import ctypes
import mmap

import numpy as np
import pytest
import torch
from cpu_cuda.support import ints, random_ints, run

import jitkit as jk

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
PATTERNS = [
    "i",
    "n - 1 - i",
    "2 * i + 1",
    "3 * i",
    "i ^ 5",
    "i / 16 * (n / 6) + i % 16",
    "i * 7 % n",
]


@pytest.mark.parametrize("type", ["uchar3", "short", "float4", "double"])
def test_access_patterns_touch_only_their_own_elements(device, type):
    n, size = 121, {"uchar3": 3, "short": 2, "float4": 16, "double": 8}[type]
    copies = "".join(f"out[{k}][{p}] = in[({p}) + 1];" for k, p in enumerate(PATTERNS))
    source = f"""__global__ void k(const void* source, void* target, int n) {{
        auto in = (const {type}*)source;
        auto out = ({type} (*)[400])target;
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n && i != 70) {{ {copies} }}
    }}"""
    x = random_ints(400, size, high=120).astype(np.uint8)
    out = np.full((len(PATTERNS), 400, size), 255, np.uint8)
    expected = out.copy()
    for row, pattern in zip(expected, PATTERNS, strict=True):
        at = eval(pattern.replace("/", "//"), {"i": np.delete(np.arange(n), 70), "n": n})
        row[at] = x[at + 1]
    run(source, x, out, n, device=device, grid=2, block=64)
    np.testing.assert_array_equal(out, expected)


def test_inactive_lanes_stay_off_the_pages_around_an_array():
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.int32).reshape(3, -1)
    for guard in memory[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    x, n = memory[1], page // 4
    x[:] = np.arange(n)
    source = """__global__ void k(const int* x, int* out, unsigned n) {
        unsigned i = (blockIdx.x * 16 + threadIdx.y) * 16 + threadIdx.x - 21, row = i / 16;
        if (i < n) out[i] = x[i] + x[n - 1 - i] + x[row * 16];
    }"""
    out = ints(n)
    jk.from_source(source, "k")[n // 256 + 1](x, out, n, block=(16, 16))
    np.testing.assert_array_equal(out, n - 1 + np.arange(n) // 16 * 16)


def test_an_index_that_wraps_within_a_warp(device):
    source = """__global__ void k(long* out, unsigned start) {
        unsigned i = start + threadIdx.x;
        out[threadIdx.x] = (long)(int)i * 3;
        out[64 + threadIdx.x] = (unsigned long)(i + 0x80000000u) * 3;
        out[128 + (unsigned char)i] = i;
    }"""
    out, start = np.zeros(384, np.int64), 2**31 - 20
    run(source, out, start, device=device, block=64)
    i = np.arange(start, start + 64)
    np.testing.assert_array_equal(out[:64], i.astype(np.int32).astype(np.int64) * 3)
    np.testing.assert_array_equal(out[64:128], (i + 2**31) % 2**32 * 3)
    np.testing.assert_array_equal(out[128 + i % 256], i)


@pytest.mark.parametrize("block", [(32, 1), (16, 6)])
def test_indices_compare_with_every_bound(device, block):
    pairs = [("int", "threadIdx.x - 32"), ("unsigned", "threadIdx.y"), ("long", "t + start")]
    tests = [f"({type})({index}) {op} ({type})n" for type, index in pairs for op in COMPARISONS]
    tests += [f"(int)n {op} (int)(t + 0x7ffffff0)" for op in COMPARISONS]
    stores = "".join(f"if ({test}) out[{k}][blockIdx.x][t] = 1;" for k, test in enumerate(tests))
    source = f"""__global__ void k(const long* bounds, int (*out)[140][{np.prod(block)}]) {{
        unsigned t = threadIdx.y * blockDim.x + threadIdx.x;
        long n = bounds[blockIdx.x], start = (long)gridDim.y << 6;
        {stores}
    }}"""
    bounds = np.array([*range(-35, 100), 2**31 - 1, 2**31 - 9, -(2**31), 2**31 + 4, 2**40])
    out, t = ints(len(tests), 140, np.prod(block)), np.arange(np.prod(block))
    run(source, bounds, out, device=device, grid=140, block=block)
    n = bounds[:, None]
    sides = [(t % block[0] - 32, n.astype(np.int32)), (t // block[0], n.astype(np.uint32))]
    sides += [(t + 64, n), (n.astype(np.int32), (t + 0x7FFFFFF0).astype(np.int32))]
    expected = [compare(*pair) for pair in sides for compare in COMPARISONS.values()]
    np.testing.assert_array_equal(out, expected)


def test_one_function_reads_every_space(device):
    source = """
    struct Table { char tag; int values[4]; };
    __constant__ int fixed[4] = {10, 11, 12, 13};
    __device__ int variable[4] = {20, 21, 22, 23};
    __device__ int* indirect = variable + 1;
    __device__ __noinline__ int read(const int* p, int i) {
        return p[i] + 1000 * __isShared(p) + 2000 * __isLocal(p);
    }
    __global__ void k(int* out, const __grid_constant__ Table table) {
        extern __shared__ int dynamic[];
        __shared__ int tile[4];
        int t = threadIdx.x, local[4] = {t, t + 1, t + 2, t + 3};
        if (t < 4) tile[t] = 30 + t, dynamic[t] = 40 + t;
        __syncthreads();
        const int* spaces[] = {fixed, variable, indirect, tile, dynamic, local, table.values};
        out[t] = read(spaces[t % 7], t % 3);
    }"""

    class Table(ctypes.Structure):
        _fields_ = [("tag", ctypes.c_char), ("values", ctypes.c_int * 4)]

    out = ints(50)
    run(source, out, Table(b"x", (50, 51, 52, 53)), device=device, block=50, shared=16)
    assert out.tolist() == [
        [10, 20, 21, 1030, 1040, 2000 + t, 50][t % 7] + t % 3 for t in range(50)
    ]


def test_a_local_array_is_read_at_every_width(device):
    source = """__global__ void k(const int* x, long (*out)[45], int n) {
        union { int words[12]; signed char bytes[48]; short halves[24]; long2 pairs[3]; } local;
        int t = threadIdx.x;
        for (int i = 0; i < n; ++i) local.words[i] = x[12 * t + i];
        local.bytes[t] = -3;
        __syncthreads();
        out[0][t] = local.bytes[n + 1] + local.halves[t % 24];
        long2 pair = local.pairs[t % 3];
        out[1][t] = pair.x ^ pair.y;
    }"""
    x, out, t = random_ints(45, 12, high=2**31), np.zeros((2, 45), np.int64), np.arange(45)
    run(source, x, out, 12, device=device, block=45)
    x.view(np.int8)[t, t] = -3
    np.testing.assert_array_equal(out[0] - x.view(np.int8)[:, 13], x.view(np.int16)[t, t % 24])
    np.testing.assert_array_equal(
        out[1], np.bitwise_xor(*x.view(np.int64).reshape(45, 3, 2)[t, t % 3].T)
    )


def test_device_variables_last_from_launch_to_launch(device):
    kernel = jk.from_source(
        "__device__ int calls = 5; __global__ void k(int* out) { *out = ++calls; }", "k"
    )
    first, second = ints(1), ints(1)
    run(kernel, first, device=device, block=1)
    run(kernel, second, device=device, block=1)
    assert (first[0], second[0]) == (6, 7)


def test_recursion_virtual_calls_structs_and_malloc(device):
    source = """
    struct Mixed { char a; short b; double c; unsigned char d[3]; };
    __device__ __noinline__ Mixed step(Mixed m) {
        return {char(m.a + 1), short(-m.b), m.c * 2, {m.d[2], m.d[0], m.d[1]}};
    }
    __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    struct Shape { __device__ virtual int area(int x) const = 0; };
    struct Square : Shape { __device__ int area(int x) const override { return x * x; } };
    struct Line : Shape { __device__ int area(int x) const override { return -x; } };
    __device__ int shifted(int x) { return x + 100; }
    __device__ int (*table[])(int) = {fibonacci, shifted};
    __global__ void k(int (*out)[40]) {
        int t = threadIdx.x;
        Mixed m = step({char(t), short(t), t + 0.5, {1, 2, 250}});
        out[0][t] = m.a + 3 * m.b + m.c + m.d[0];
        out[1][t] = table[t % 2](t % 13);
        Shape* shape = t % 3 ? (Shape*)new Square : new Line;
        out[2][t] = shape->area(t);
        free(shape);
    }"""
    out, t = ints(3, 40), np.arange(40)
    run(source, out, device=device, block=40)
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144])
    np.testing.assert_array_equal(out[0], 252)
    np.testing.assert_array_equal(out[1], np.where(t % 2, t % 13 + 100, fibonacci[t % 13]))
    np.testing.assert_array_equal(out[2], np.where(t % 3, t * t, -t))


@pytest.mark.parametrize("bins", ["i % 3", "0"], ids=["scattered", "uniform"])
def test_atomics_from_many_blocks(device, bins):
    source = f"""
    #include <cuda/atomic>
    #include <cuda_fp16.h>
    __global__ void k(const int* x, int (*out)[3], double* sums, float* counts, half* halves) {{
        __shared__ int local[3];
        int i = blockIdx.x * blockDim.x + threadIdx.x, bin = {bins}, v = x[i];
        if (threadIdx.x < 3) local[threadIdx.x] = 0;
        __syncthreads();
        atomicAdd(&local[bin], v);
        atomicMin(&out[1][bin], -v);
        atomicMax((unsigned*)&out[2][bin], v);
        atomicXor(&out[3][bin], v);
        atomicInc((unsigned*)&out[4][bin], 6);
        atomicDec((unsigned*)&out[5][bin], 6);
        atomicAdd(&sums[bin], v);
        atomicAdd(&counts[bin], 1);
        if (i < 900) atomicAdd(&halves[bin], half(1));
        __syncthreads();
        if (threadIdx.x < 3) atomicAdd(&out[0][threadIdx.x], local[threadIdx.x]);
        cuda::atomic_ref<int, cuda::thread_scope_device> cell(out[6][bin]);
        int seen = cell.load(cuda::memory_order_acquire);
        while (!cell.compare_exchange_weak(seen, seen + v)) {{}}
    }}"""
    x = random_ints(300 * 100)
    out, sums, counts = ints(7, 3), np.zeros(3), np.zeros(3, np.float32)
    halves = np.zeros(4, np.float16)
    run(source, x, out, sums, counts, halves, device=device, grid=300, block=100)
    used = 1 if bins == "0" else 3
    for bin in range(used):
        v = x[bin::used]
        expected = [v.sum(), -v.max(), v.max(), np.bitwise_xor.reduce(v), len(v) % 7, -len(v) % 7]
        assert out[:, bin].tolist() == [*expected, v.sum()]
        assert (sums[bin], counts[bin], halves[bin]) == (v.sum(), len(v), 900 // used)


def test_each_atomic_returns_a_different_ticket(device):
    source = """__global__ void k(int* counters, int* out) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        out[2 * i] = atomicAdd(counters, 1);
        out[2 * i + 1] = atomicExch(counters + 1 + (i >> 30), i + 1);
    }"""
    counters, out = ints(2), ints(500 * 70, 2)
    run(source, counters, out, device=device, grid=500, block=70, both_builds=False)
    assert sorted(out[:, 0]) == list(range(len(out)))
    assert sorted([*out[:, 1], counters[1]]) == list(range(len(out) + 1))


@pytest.mark.parametrize("shared", ["__shared__ int part[96];", "extern __shared__ int part[];"])
def test_a_grid_stride_loop_before_a_barrier(device, shared):
    source = f"""__global__ void k(const int* x, int* out, int n) {{
        {shared}
        int sum = 0;
        for (int i = blockIdx.x * 96 + threadIdx.x; i < n; i += gridDim.x * 96) sum += x[i];
        part[threadIdx.x] = sum;
        __syncthreads();
        out[blockIdx.x * 96 + threadIdx.x] = part[95 - threadIdx.x];
    }}"""
    grid = 3000
    x, out, n = random_ints(4, grid, 96), ints(grid, 96), 3 * grid * 96 + 1000
    run(source, x, out, n, device=device, grid=grid, block=96, shared=4 * 96)
    x.reshape(-1)[n:] = 0
    np.testing.assert_array_equal(out, x.sum(0)[:, ::-1])


@pytest.mark.parametrize("tile", [8, 10, 16, 32])
def test_tiled_matmul_with_ragged_edges(device, tile):
    source = f"""
    constexpr int T = {tile};
    __global__ void k(const float* a, const float* b, float* c, int n) {{
        __shared__ float a_tile[T][T], b_tile[T][T + 1];
        int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * T + y, column = blockIdx.x * T + x;
        float sum = 0;
        for (int start = 0; start < n; start += T) {{
            a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
            b_tile[x][y] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
            __syncthreads();
            for (int k = 0; k < T; ++k) sum += a_tile[y][k] * b_tile[x][k];
            __syncthreads();
        }}
        if (row < n && column < n) c[row * n + column] = sum;
    }}"""
    a, b, c = torch.randn(3, 75, 75)
    grid = (jk.cdiv(75, tile),) * 2
    run(source, a.numpy(), b.numpy(), c.numpy(), 75, device=device, grid=grid, block=(tile, tile))
    torch.testing.assert_close(c, a @ b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("block", [(3, 5, 7), (16, 2, 3)])
def test_every_thread_of_a_3d_grid_knows_its_place(device, block):
    source = """__global__ void k(int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        out[block * blockDim.x * blockDim.y * blockDim.z + thread] += 1 + thread + 1000 * block;
    }"""
    out = ints(5 * 7 * 11, np.prod(block))
    run(source, out, device=device, grid=(5, 7, 11), block=block)
    np.testing.assert_array_equal(out, np.fromfunction(lambda b, t: 1 + t + 1000 * b, out.shape))


@pytest.mark.parametrize("block", [(10, 10), (5, 3, 7), (7, 146), (20, 3)])
@pytest.mark.parametrize("extra", ["0", "__shfl_xor_sync(~0u, t, 1) - (t ^ 1)", "lock(out)"])
def test_blocks_whose_rows_do_not_fill_groups_of_lanes(device, block, extra):
    """Rows are padded with idle lanes, unless the kernel uses warps or spins."""
    if "shfl" in extra:
        block = (block[0], 32)
    width, count = block[0], int(np.prod(block))
    source = f"""
    __device__ int lock(int* out) {{
        while (atomicCAS(out, 0, 1)) {{}}
        return atomicExch(out, 0) - 1;
    }}
    __global__ void k(const int* x, int* out, int pitch) {{
        __shared__ int tile[{count}];
        int row = threadIdx.z * blockDim.y + threadIdx.y, t = row * {width} + threadIdx.x;
        int i = row * pitch + blockIdx.x * {width} + threadIdx.x;
        tile[t] = x[i] + {extra};
        atomicAdd(out + 1, 1);
        __syncthreads();
        out[2 + i] = tile[{count - 1} - t];
    }}"""
    x = random_ints(count // width, 3, width)
    out = ints(2 + x.size)
    run(source, x, out, 3 * width, device=device, grid=2, block=block)
    expected = x[::-1, :, ::-1] * np.array([1, 1, 0])[:, None]
    np.testing.assert_array_equal(out, [0, 2 * count, *expected.ravel()])


@pytest.mark.parametrize("start", [0, 2**32 - 10])
def test_a_loop_of_many_accesses_whose_index_wraps_within_a_warp(device, start):
    source = """__global__ void k(const int* x, int* out, unsigned start, int n) {
        const int* column = x + (start + threadIdx.x);
        if (start && start + threadIdx.x >= start) return;
        int sum = 0, i = 0;
        #pragma unroll 4
        for (; i < n + (threadIdx.x == 70); ++i) sum += column[i * n];
        out[threadIdx.x] = sum + i;
    }"""
    x, out = random_ints(300), ints(96)
    run(source, x, out, start, 9, device=device, block=96)
    for t, first in enumerate((start + t) % 2**32 for t in range(96)):
        count = 9 + (t == 70)
        assert out[t] == (x[first::9][:count].sum() + count if first < 96 else 0)
