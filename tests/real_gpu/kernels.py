"""Kernels that dawdle, so that a launch in the wrong order gives a wrong result."""

import torch

import jitkit as jk

DAWDLE = """
__device__ void dawdle(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) __nanosleep(100);
}"""
MILLISECOND = 2_000_000  # in cycles, roughly


def late_add():
    source = """__global__ void k(float* out, const float* x, float amount, long cycles) {
        dawdle(cycles);
        out[threadIdx.x] = ((const volatile float*)x)[threadIdx.x] + amount;
    }"""
    return jk.from_source(DAWDLE + source, "k", grid=1, block=32)


def late_constant():
    source = """__constant__ int table[32];
    __global__ void k(int* out, long cycles) {
        dawdle(cycles);
        out[threadIdx.x] = table[(threadIdx.x + clock64()) % 32];
    }"""
    return jk.from_source(DAWDLE + source, "k", grid=1, block=32)


def table(value):
    return {"table": [value] * 32}


def zeros(*shape, dtype=torch.float32):
    """Ready for every stream."""
    tensor = torch.zeros(shape, dtype=dtype, device="cuda")
    torch.cuda.synchronize()
    return tensor
