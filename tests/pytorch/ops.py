"""Kernels in a module that other processes can import."""

import torch
import triton.language as tl

import jitkit as jk


@jk.kernel(grid=lambda n, BLOCK: jk.cdiv(n, BLOCK))
def triton_axpy(x, y, out, a, n, BLOCK: tl.constexpr = 64):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@jk.kernel(lang="cuda", grid=lambda n, BLOCK: jk.cdiv(n, BLOCK), block="BLOCK", template="x")
def cuda_axpy(x, y, out, a, n, BLOCK: jk.constexpr = 64):
    return """
    template <class T> __global__ void cuda_axpy(const T* x, const T* y, T* out, double a, int n) {
        int i = blockIdx.x * BLOCK + threadIdx.x;
        if (i < n) out[i] = a * double(x[i]) + double(y[i]);
    }"""


tuned_triton_axpy = jk.autotune({"BLOCK": [16, 32]})(triton_axpy)
tuned_cuda_axpy = jk.autotune({"BLOCK": [16, 32]})(cuda_axpy)
AXPYS = {
    "triton": triton_axpy,
    "cuda": cuda_axpy,
    "tuned triton": tuned_triton_axpy,
    "tuned cuda": tuned_cuda_axpy,
}

scaled = jk.from_source(
    "__constant__ float w; __global__ void scaled(float* x) { x[threadIdx.x] *= w; }",
    "scaled",
    params=["x"],
    grid=1,
    block=lambda x: len(x),
)


class Model(torch.nn.Module):
    def forward(self, x):
        first, second = torch.empty_like(x), torch.empty_like(x)
        n = x.numel()
        tuned_triton_axpy[lambda meta: (jk.cdiv(n, meta["BLOCK"]),)](x, x, first, 2.0, n)
        cuda_axpy(first, x, second, 10, n=n, BLOCK=32)
        return second + 1


class Doubling(torch.utils.data.Dataset):
    def __init__(self, kernel):
        self.kernel = kernel

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.kernel(x := torch.full((2,), float(index)))
        return x
