"""What format-1.jitkit was exported from. It uses every field of the format.

Never export it again: it stands for the bundles that users already have.
"""

import ctypes
import tempfile
from pathlib import Path

import torch
import triton.language as tl
from bundle.support import meta, pin_winners
from triton.tools.tensor_descriptor import TensorDescriptor

import jitkit as jk


class Pair(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("weight", ctypes.c_double))


@jk.autotune(
    {"BLOCK": [16, 64], "num_warps": [1]},
    key={"n": jk.next_power_of_2},
    where=lambda n, BLOCK: n >= BLOCK // 2,
)
@jk.kernel(grid=lambda out, BLOCK: max(jk.cdiv(out.shape[0], BLOCK), 1))
def ramp(out, n, line, BLOCK: tl.constexpr, HALF: tl.constexpr = 0.5, MODE: tl.constexpr = "up"):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, line[0] * i + line[1] + BLOCK + HALF, i < n)


@jk.kernel(lang="cuda", grid=1, block=64, shared=lambda n: 4 * n, constants={"scale": 2})
def exchange(x, n, pair):
    return """
    struct Pair { int count; double weight; };
    __constant__ float ends[2] = {1, 1};
    __constant__ int scale;
    __global__ void exchange(float* x, int n, Pair pair) {
        extern __shared__ float tile[];
        assert(n == 64);
        int t = threadIdx.x;
        tile[t] = __fmul_ru(x[blockIdx.x * 64 + t], scale);
        asm volatile("bar.sync %0, 32;" :: "r"(1 + t / 32) : "memory");
        float other = tile[t ^ 1];
        if (t & 1) asm volatile("shfl.sync.bfly.b32 %0, %0, 2, 31, -1;" : "+f"(other));
        else asm volatile("shfl.sync.bfly.b32 %0, %0, 0, 31, -1;" : "+f"(other));
        x[blockIdx.x * 64 + t] = other + ends[t / 32] + pair.count * pair.weight;
    }"""


@jk.kernel(grid=1, num_warps=1)
def move(source, target):
    tiles = tl.make_tensor_descriptor(target, [8, 16], [16, 1], [8, 16])
    tiles.store([0, 0], source.load([0, 0]))


def export(path):
    rows = [(100, 16), (4000, 64)]
    winners = [
        (
            model,
            {"out": "float32", "HALF": "0.5", "MODE": '"up"', "n": jk.next_power_of_2(n)},
            {"BLOCK": block, "num_warps": 1},
        )
        for n, block in rows
        for model in ("CPU generic", "NVIDIA H100")
    ]
    with tempfile.TemporaryDirectory() as folder:
        pin_winners(Path(folder, "winners.json"), "ramp(out, n, line)", winners)
    ramp.compile("cpu", meta(100), 100, (2.0, 3), 16, num_warps=1)
    exchange.compile("cpu", meta(64), 64, Pair())
    exchange.bind("cpu", grid=lambda x: x.numel() // 64, constants={"ends": torch.tensor([5.0, 7])})
    move.compile("cpu", TensorDescriptor.from_tensor(torch.zeros(8, 16), [8, 16]), meta(8, 16))
    jk.export(path, [ramp, exchange, move], targets=["cpu:x86-64", "sm_90", "gfx942"])
