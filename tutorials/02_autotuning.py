"""Tunes a matmul's block sizes in both languages, and plots the result beside torch.

Run it twice: the second run remembers the winners. It writes matmul.png (with matplotlib),
matmul.csv and matmul-tuning.json to the working directory.
"""

import importlib.util

import torch
import triton.language as tl

import jitkit as jk

device = "cuda" if torch.cuda.is_available() else "cpu"
sizes = [512, 1024, 2048] if device == "cuda" else [64, 128, 256]


# Each thread computes ROWS results. `key` says when to tune again: here once per power of two.
@jk.autotune(
    {"TILE": [16, 32], "ROWS": [1, 4]},
    where=lambda TILE, ROWS: TILE * TILE // ROWS <= 512,
    key={"n": jk.next_power_of_2},
)
@jk.kernel(
    lang="cuda",
    grid=lambda n, TILE: (jk.cdiv(n, TILE), jk.cdiv(n, TILE)),
    block=lambda TILE, ROWS: (TILE, TILE // ROWS),
)
def cuda_matmul(a, b, c, n, TILE: jk.constexpr, ROWS: jk.constexpr):
    return """
    __global__ void cuda_matmul(const float* a, const float* b, float* c, int n) {
        __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
        int x = threadIdx.x, top = blockIdx.y * TILE, column = blockIdx.x * TILE + x;
        float sums[ROWS] = {};
        for (int k = 0; k < n; k += TILE) {
            for (int r = 0, y = threadIdx.y * ROWS; r < ROWS; ++r, ++y) {
                a_tile[y][x] = top + y < n && k + x < n ? a[(top + y) * n + k + x] : 0;
                b_tile[y][x] = column < n && k + y < n ? b[(k + y) * n + column] : 0;
            }
            __syncthreads();
            for (int i = 0; i < TILE; ++i)
                for (int r = 0; r < ROWS; ++r)
                    sums[r] += a_tile[threadIdx.y * ROWS + r][i] * b_tile[i][x];
            __syncthreads();
        }
        for (int r = 0, row = top + threadIdx.y * ROWS; r < ROWS; ++r, ++row)
            if (row < n && column < n) c[row * n + column] = sums[r];
    }"""


# Candidates are checked against each other. With a reference, they are checked against that.
@jk.autotune(
    {"TILE": [32, 64], "DEPTH": [16, 32]},
    key={"n": jk.next_power_of_2},
    reference=lambda a, b: a @ b,
)
@jk.kernel(grid=lambda n, TILE: (jk.cdiv(n, TILE), jk.cdiv(n, TILE)))
def triton_matmul(a, b, c, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * n + k[None, :], (rows < n) & (k[None, :] < n), other=0.0)
        right = tl.load(b + k[:, None] * n + columns, (k[:, None] < n) & (columns < n), other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * n + columns, total, (rows < n) & (columns < n))


def matrices(n):
    return *torch.randn(3, n, n, device=device), n


for kernel in (cuda_matmul, triton_matmul):
    for size in sizes:
        a, b, c, n = matrices(size)
        kernel(a, b, c, n)  # the first call of each key tunes
        torch.testing.assert_close(c, a @ b, rtol=1e-3, atol=1e-3)
    print(f"{kernel.__name__} matches torch on {device}. For n = {sizes[-1]}:")
    for trial in kernel.tunings:
        if trial.key["n"] == sizes[-1]:
            verdict = "wins" if trial.won else trial.failure or ""
            print(f"  {trial.config}  {trial.seconds * 1e6:7.0f} us  {verdict}")
print(f"measured {jk.stats().measurements} configurations\n")

# Commit this file and jk.tuning.load it: then nothing is tuned in production.
jk.tuning.save("matmul-tuning.json")

implementations = {
    "CUDA C": cuda_matmul,
    "Triton": triton_matmul,
    "torch": lambda a, b, c, n: torch.mm(a, b, out=c),
}
result = jk.sweep(implementations, sizes, inputs=matrices, label="n", limit=0.1)
print(result)
result.to_csv("matmul.csv")
if importlib.util.find_spec("matplotlib"):
    result.plot("matmul.png")
