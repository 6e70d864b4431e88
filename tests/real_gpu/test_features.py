"""Launch attributes and hidden parameters, by their effect. Triton's launcher is the reference."""

import pytest
import torch
import triton
import triton.language as tl
from real_gpu.kernels import zeros
from triton.tools.tensor_descriptor import TensorDescriptor

import jitkit as jk

TILE = tl.constexpr(128)
DEPTH = tl.constexpr(64)


def test_all_the_shared_memory_and_no_more():
    source = """__global__ void k(int* out, int n) {
        extern __shared__ int cells[];
        for (int i = threadIdx.x; i < n; i += blockDim.x) cells[i] = i;
        __syncthreads();
        *out = cells[n - 1];
    }"""
    kernel, out = jk.from_source(source, "k", grid=1, block=256), zeros(1, dtype=torch.int32)
    most = torch.cuda.get_device_properties(0).shared_memory_per_block_optin
    kernel(out, most // 4, shared=most)
    assert out.item() == most // 4 - 1
    with pytest.raises(jk.LaunchError, match=f"room for {most}"):
        kernel(out, 1, shared=most + 4)


@pytest.mark.parametrize("size", [2, 8, 16])
def test_a_cluster_reads_its_neighbours_shared_memory(size, hopper):
    source = """#include <cooperative_groups.h>
    __global__ void k(int* out) {
        __shared__ int mine;
        auto cluster = cooperative_groups::this_cluster();
        mine = blockIdx.x;
        cluster.sync();
        out[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
        cluster.sync();
    }"""
    out = zeros(32, dtype=torch.int32)
    jk.from_source(source, "k", grid=32, block=1)(out, cluster=size)
    assert out.tolist() == [block ^ 1 for block in range(32)]


def test_a_cooperative_grid_that_cannot_fit_is_refused():
    kernel = jk.from_source("__global__ void k() {}", "k", block=1024, cooperative=True)
    with pytest.raises(jk.LaunchError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        kernel[100_000](device="cuda")


@triton.jit
def multiply(a, b, c, K):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, DEPTH):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def describe_and_multiply(a, b, c, N):
    multiply(
        tl.make_tensor_descriptor(a, [N, N], [N, 1], [TILE, DEPTH]),
        tl.make_tensor_descriptor(b, [N, N], [N, 1], [DEPTH, TILE]),
        tl.make_tensor_descriptor(c, [N, N], [N, 1], [TILE, TILE]),
        N,
    )


@triton.jit
def multiply_by_pointers(a, b, c, N):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, N, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left, right = tl.load(a + rows * N + k[None, :]), tl.load(b + k[:, None] * N + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total.to(tl.float16))


def operands(size):
    return torch.randn(2, size, size, dtype=torch.float16, device="cuda")


@pytest.mark.parametrize("size", [128, 1024])
@pytest.mark.parametrize(
    ("jitted", "options"),
    [
        (multiply, {}),
        (describe_and_multiply, {}),
        (multiply_by_pointers, {"num_stages": 4, "num_warps": 8}),
        (multiply_by_pointers, {"num_ctas": 2}),
        (multiply_by_pointers, {"launch_pdl": True}),
        (multiply_by_pointers, {"launch_cooperative_grid": True}),
    ],
)
def test_the_same_bits_as_tritons_launcher(jitted, options, size, hopper):
    triton.set_allocator(lambda n, *_: torch.empty(n, dtype=torch.int8, device="cuda"))
    (a, b), results = operands(size), zeros(2, size, size, dtype=torch.float16)
    for kernel, c in zip((jk.kernel(jitted), jitted), results, strict=True):
        args = [a, b, c]
        if jitted is multiply:
            args = map(TensorDescriptor.from_tensor, args, ([128, 64], [64, 128], [128, 128]))
        kernel[size // 128, size // 128](*args, size, **options)
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], a @ b, atol=0.1, rtol=0.01)


def test_scratch_memory_in_a_graph(hopper):
    (a, b), c = operands(256), zeros(256, 256, dtype=torch.float16)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        jk.kernel(describe_and_multiply)[2, 2](a, b, c, 256)
    for _ in range(2):
        a.normal_()
        graph.replay()
        torch.testing.assert_close(c, a @ b, atol=0.1, rtol=0.01)


@triton.jit
def increment(x, BLOCK: tl.constexpr):
    place = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(place, tl.load(place) + 1)


def tuned_increment():
    kernel = jk.kernel(increment, grid=lambda x, BLOCK: x.numel() // BLOCK)
    return jk.autotune({"BLOCK": [64, 256, 1024]})(kernel)


def test_a_key_first_met_in_a_capture_is_tuned_later(cache_dir):
    kernel, x = tuned_increment(), zeros(4096)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x)
    assert not kernel.tunings
    graph.replay()
    kernel(x)
    graph.replay()
    assert len(kernel.tunings) == 3
    assert x.tolist() == [3] * 4096


def test_inductors_graphs_hold_a_tuned_launch():
    kernel = tuned_increment()

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def step(x):
        doubled = x * 2
        kernel(doubled)
        return doubled.sin()

    for _ in range(4):
        x = torch.randn(4096, device="cuda")
        torch.testing.assert_close(step(x), (x * 2 + 1).sin())


def test_each_way_of_timing_runs():
    kernel, x = jk.kernel(increment), zeros(1024)
    methods = [jk.bench(lambda: kernel[1](x, 1024), graph=g).method for g in (True, False)]
    assert methods == ["graph replay", "events, L2 flushed"]
    assert jk.bench(lambda: x + 1, graph=True).method == "graph replay"
    assert jk.bench(lambda: x.sum().item(), graph=True).method == "events, L2 flushed"
