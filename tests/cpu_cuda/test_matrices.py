"""Tensor-core instructions against NumPy."""

import numpy as np
import pytest
from cpu_cuda.support import ints, random_ints, run


@pytest.mark.parametrize(
    ("element", "stored", "total", "m", "n", "k", "a_order", "b_order"),
    [
        ("half", "half", "float", 16, 16, 16, "row", "col"),
        ("half", "half", "half", 8, 32, 16, "col", "row"),
        ("nv_bfloat16", "nv_bfloat16", "float", 32, 8, 16, "row", "row"),
        ("precision::tf32", "float", "float", 16, 16, 8, "col", "col"),
        ("signed char", "signed char", "int", 16, 16, 16, "col", "row"),
        ("double", "double", "double", 8, 8, 4, "row", "col"),
    ],
)
def test_wmma(device, element, stored, total, m, n, k, a_order, b_order):
    source = f"""
    #include <cuda_bf16.h>
    #include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(const int* x, int* out) {{
        __shared__ alignas(32) {stored} a[1024], b[1024];
        __shared__ alignas(32) {total} c[1024], d[1024];
        for (int i = threadIdx.x; i < 1024; i += 32) {{
            a[i] = x[i], b[i] = x[1024 + i], c[i] = x[2048 + i], d[i] = 0;
        }}
        __syncwarp();
        fragment<matrix_a, {m}, {n}, {k}, {element}, {a_order}_major> a_part;
        fragment<matrix_b, {m}, {n}, {k}, {element}, {b_order}_major> b_part;
        fragment<accumulator, {m}, {n}, {k}, {total}> sum;
        load_matrix_sync(a_part, a, 32);
        load_matrix_sync(b_part, b, 32);
        load_matrix_sync(sum, c, 32, mem_row_major);
        mma_sync(sum, a_part, b_part, sum);
        store_matrix_sync(d, sum, 32, mem_col_major);
        __syncwarp();
        for (int i = threadIdx.x; i < 1024; i += 32) out[i] = d[i];
    }}"""
    x, out = random_ints(3, 32, 32, high=9) - 4, ints(32, 32)
    run(source, x, out, device=device)
    a, b = (
        part if order == "row" else part.T for part, order in [(x[0], a_order), (x[1], b_order)]
    )
    np.testing.assert_array_equal(out.T[:m, :n], a[:m, :k] @ b[:k, :n] + x[2, :m, :n])


def test_mma_on_fragments_from_ldmatrix(device):
    source = """
    #include <cuda_fp16.h>
    __global__ void k(const int* x, float (*out)[8]) {
        __shared__ alignas(16) half a[16][16], b[16][8];
        int t = threadIdx.x;
        for (int i = t; i < 256; i += 32) a[i / 16][i % 16] = x[i];
        for (int i = t; i < 128; i += 32) b[i / 8][i % 8] = x[256 + i];
        __syncwarp();
        unsigned a_row = __cvta_generic_to_shared(&a[t % 16][t / 16 * 8]);
        unsigned b_row = __cvta_generic_to_shared(b[t % 16]);
        float d[4] = {1, 1, 1, 1};
        asm volatile("{ .reg .b32 a<4>, b<2>;"
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0, a1, a2, a3}, [%4];"
            "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {b0, b1}, [%5];"
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {a0, a1, a2, a3}, {b0, b1}, {%0, %1, %2, %3}; }"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a_row), "r"(b_row) : "memory");
        for (int i = 0; i < 4; ++i) out[t / 4 + i / 2 * 8][t % 4 * 2 + i % 2] = d[i];
    }"""
    x, out = random_ints(384, high=20), np.zeros((16, 8), np.float32)
    run(source, x, out, device=device)
    np.testing.assert_array_equal(out, x[:256].reshape(16, 16) @ x[256:].reshape(16, 8) + 1)


@pytest.mark.parametrize(
    ("bits", "opcode"),
    [(4, "m8n8k32.row.col.s32.u4.u4.s32"), (1, "m8n8k128.row.col.s32.b1.b1.s32.and.popc")],
)
def test_mma_on_elements_smaller_than_a_byte(device, bits, opcode):
    source = f"""__global__ void k(const int* x, int2* out) {{
        int t = threadIdx.x;
        asm("mma.sync.aligned.{opcode} {{%0, %1}}, {{%2}}, {{%3}}, {{%4, %4}};"
            : "=r"(out[t].x), "=r"(out[t].y) : "r"(x[t]), "r"(x[32 + t]), "r"(0));
    }}"""
    x, out = random_ints(2, 8, 4, high=2**31), ints(8, 8)
    run(source, x, out, device=device)
    a, b = ((x[..., None] >> np.arange(0, 32, bits)) % 2**bits).reshape(2, 8, -1)
    np.testing.assert_array_equal(out, a @ b.T)
