"""What sm_89 and sm_90 add besides copies and `wgmma`, against models of the PTX manual."""

import contextlib

import numpy as np
import pytest
import torch
from cpu_cuda.support import case, evaluate, ints, mismatches, random_ints, run

import jitkit as jk

LANE = np.arange(32)
GROUP, QUAD = LANE // 4, LANE % 4


STORE_MATRICES = """__global__ void k(const unsigned (*x)[32], unsigned short (*out)[8], int skew) {
    __shared__ alignas(16) unsigned short tile[56][8];
    int t = threadIdx.x;
    unsigned row = __cvta_generic_to_shared(tile[t ^ 1]) + skew;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
        "stmatrix.sync.aligned.m8n8.x2.trans.shared::cta.b16 [%0+512], {%1, %2};"
        "stmatrix.sync.aligned.m8n8.x1.b16 [%5], {%4};"
        :: "r"(row), "r"(x[0][t]), "r"(x[1][t]), "r"(x[2][t]), "r"(x[3][t]), "l"(tile[48 + t % 8])
        : "memory");
    __syncwarp();
    for (int i = t; i < 56 * 8; i += 32) out[i / 8][i % 8] = tile[i / 8][i % 8];
}"""


def test_stmatrix(device):
    x, out = random_ints(4, 8, 8).astype(np.uint16), np.zeros((7, 8, 8), np.uint16)
    run(STORE_MATRICES, x.view(np.uint32), out, 0, device=device)
    swapped = np.arange(8) ^ 1
    np.testing.assert_array_equal(out, [*x[:, swapped], *x[:2].swapaxes(1, 2)[:, swapped], x[3]])


def test_shared_instructions_take_generic_pointers(device):
    source = """__global__ void k(int* out) {
        __shared__ int tile[32];
        int t = threadIdx.x;
        asm volatile("st.shared.b32 [%0], %1;" :: "l"(tile + t), "r"(t) : "memory");
        __syncwarp();
        asm volatile("ld.shared.b32 %0, [%1];" : "=r"(out[t]) : "l"(tile + (t ^ 5)) : "memory");
        asm volatile("ld.shared.b32 %0, [%1+4];"
            : "=r"(out[32 + t]) : "l"(__cvta_generic_to_shared(tile + t / 2)) : "memory");
    }"""
    for context in (contextlib.nullcontext(), jk.sanitize()):
        out = ints(2, 32)
        with context:
            run(source, out, device=device)
        np.testing.assert_array_equal(out, [LANE ^ 5, LANE // 2 + 1])


def test_a_generic_pointer_may_be_cast_to_32_bits(device):
    source = """__global__ void k(long* out, int other) {
        __shared__ alignas(128) int tile[2][32];
        int t = threadIdx.x, value;
        int* volatile in_memory = tile[1];
        unsigned own = (unsigned long)(tile[0] + t), second = (unsigned long)in_memory;
        asm volatile("st.shared.b32 [%0], %1; st.shared.b32 [%2], %3;"
            :: "r"(own), "r"(t), "r"(second + 4 * t), "r"(-t) : "memory");
        __syncwarp();
        asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"(own ^ 4 * other) : "memory");
        out[t] = value, out[32 + t] = tile[1][t ^ 1], out[64 + t] = int(second - own);
    }"""
    for context in (contextlib.nullcontext(), jk.sanitize()):
        out = np.zeros((3, 32), np.int64)
        with context:
            run(source, out, 5, device=device)
        np.testing.assert_array_equal(out, [LANE ^ 5, -(LANE ^ 1), 128 - 4 * LANE])


def test_shared_memory_is_laid_out_as_by_ptxas(device):
    source = """__global__ void k(int* out) {
        __shared__ alignas(8) char a[8];
        __shared__ alignas(128) char b[256];
        __shared__ char c[3];
        extern __shared__ __align__(16) char d[];
        void* arrays[] = {c, d, b, a};
        for (int i = 0; i < 4; ++i) out[i] = __cvta_generic_to_shared(arrays[i]) % 1024;
    }"""
    run(source, out := ints(4), device=device, block=1)
    assert out.tolist() == [384, 400, 128, 0]


def test_a_misaligned_stmatrix_raises():
    with jk.emulate("H100"), pytest.raises(jk.LaunchError, match="not aligned to 16 bytes"):
        run(STORE_MATRICES, np.zeros((4, 32), np.uint32), np.zeros((56, 8), np.uint16), 8)


def test_mma_on_fp8_and_on_doubles(device):
    source = """__global__ void k(const int (*x)[32], const double (*y)[32], float (*f)[32],
                                  double (*d)[32]) {
        int t = threadIdx.x;
        asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {%0, %1, %2, %3},"
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(f[0][t]), "+f"(f[1][t]), "+f"(f[2][t]), "+f"(f[3][t])
            : "r"(x[0][t]), "r"(x[1][t]), "r"(x[2][t]), "r"(x[3][t]), "r"(x[4][t]), "r"(x[5][t]));
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3},"
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+d"(d[0][t]), "+d"(d[1][t]), "+d"(d[2][t]), "+d"(d[3][t])
            : "d"(y[0][t]), "d"(y[1][t]), "d"(y[2][t]), "d"(y[3][t]), "d"(y[4][t]), "d"(y[5][t]));
    }"""

    def fragments(a, b):
        of_a = [a[GROUP + 8 * (i % 2), QUAD + 4 * (i // 2)] for i in range(4)]
        return np.stack([*of_a, b[GROUP, QUAD], b[GROUP, QUAD + 4]])

    a, b = random_ints(16, 32, high=9) - 4.0, random_ints(8, 32, high=9) - 4.0
    pairs = (a, torch.float8_e4m3fn), (b, torch.float8_e5m2)
    words = (torch.from_numpy(x).to(dtype).view(torch.int32).numpy() for x, dtype in pairs)
    floats, doubles = np.ones((4, 32), np.float32), np.ones((4, 32))
    run(source, fragments(*words), fragments(a, b), floats, doubles, device=device)
    for result, product in [(floats, a @ b.T), (doubles, a[:, :8] @ b[:, :8].T)]:
        expected = [product[GROUP + 8 * (i // 2), 2 * QUAD + i % 2] + 1 for i in range(4)]
        np.testing.assert_array_equal(result, expected)


def test_vector_and_128_bit_atomics(device):
    source = """
    #include <cuda_bf16.h>
    struct alignas(16) Pair { long low, high; };
    __global__ void k(float4* sums, float* first, unsigned* halves, Pair* pair, int* winners) {
        int t = blockIdx.x * 32 + threadIdx.x;
        float4 old = atomicAdd(sums + t % 2, make_float4(1, 2, 3, t));
        first[t] = old.y;
        atomicAdd((nv_bfloat162*)halves + 2, nv_bfloat162(1, 2));
        asm volatile("red.global.max.noftz.v2.f16x2 [%0], {%1, %2};"
            :: "l"(halves), "r"(0x3c000000 + t), "r"(t << 16) : "memory");
        if (atomicCAS(pair, Pair{1, 2}, Pair{t, -t}).high == 2) atomicAdd(winners, 1);
    }"""
    sums, first = np.zeros((2, 4), np.float32), np.zeros(64, np.float32)
    halves, pair, winners = np.zeros(4, np.uint32), np.array([1, 2]), ints(1)
    run(source, sums, first, halves, pair, winners, device=device, grid=2, both_builds=False)
    assert sums.tolist() == [[32, 64, 96, 992], [32, 64, 96, 1024]]
    assert sorted(first[::2]) == sorted(first[1::2]) == list(range(0, 64, 2))
    assert halves.tolist() == [0x3C00003F, 0x3F0000, 0x43004280, 0]
    assert (winners[0], pair.sum()) == (1, 0)


def by_halves(model, dtype):
    def whole(*words):
        halves = (np.array([word], np.uint32).view(dtype).astype(float) for word in words)
        return int(
            model(*halves)
            .astype(dtype if dtype == np.float16 else int)
            .astype(dtype)
            .view(np.uint32)[0]
        )

    return whole


def as_bfloat(model):
    def whole(*words):
        pairs = (torch.tensor([word], dtype=torch.uint32).view(torch.bfloat16) for word in words)
        return model(*pairs).view(torch.uint32).item()

    return whole


def signed(word):
    return word - (word >> 31 << 32)


def smaller_magnitude(a, b):
    return np.minimum(abs(a), abs(b)) * np.copysign(1, a) * np.copysign(1, b)


def to_fp8(word):
    halves = torch.tensor([word], dtype=torch.uint32).view(torch.float16)
    return halves.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint16).item()


WORDS = (32, 32, 32)
CASES = [
    case("add.u16x2", WORDS, by_halves(np.add, np.uint16)),
    case("max.u16x2", WORDS, by_halves(np.maximum, np.uint16)),
    case("min.s16x2", WORDS, by_halves(np.minimum, np.int16)),
    case("max.s16x2.relu", WORDS, by_halves(lambda a, b: np.maximum(a, b).clip(0), np.int16)),
    case("min.relu.s32", WORDS, lambda a, b: max(min(signed(a), signed(b)), 0)),
    case("min.xorsign.abs.f16x2", WORDS, by_halves(smaller_magnitude, np.float16)),
    case("add.rn.bf16x2", WORDS, as_bfloat(torch.add)),
    case("mul.rn.bf16x2", WORDS, as_bfloat(torch.mul)),
    case(
        ".reg .b32 a, b, c; prmt.b32 a, %1, 0x7ff7, 0x5410; mov.b32 b, 0x3f803f80;"
        "mov.b32 c, 0x3f800000; fma.rn.oob.bf16x2 %0, a, b, c;",
        (32, 32),
        lambda a: a & 0xFFFF,
    ),
    case("cvt.rn.satfinite.e4m3x2.f16x2", (16, 32), to_fp8),
]


@pytest.mark.parametrize("block", [1, 32])
def test_arithmetic(device, block):
    # With this bit of each exponent clear, no half is infinite or NaN.
    operands = (random_ints(len(CASES), 2, 32, high=2**31).astype(np.uint32) * 2 + 1) & 0xF7FFF7FF
    operands = [
        columns[: len(item.widths) - 1]
        for item, columns in zip(CASES, operands.tolist(), strict=True)
    ]
    results = evaluate(CASES, operands, device, block)
    assert not mismatches(CASES, operands, results, lambda _, result, model: result == model)
