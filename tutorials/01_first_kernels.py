"""First kernels: four in CUDA C and three in Triton, each checked against torch.

They run on the GPU where there is one, and otherwise as vector code on the CPU. Run this twice:
the second run reads every kernel from the cache.
"""

import torch
import triton.language as tl

import jitkit as jk

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def check(title, result, expected, tolerance=1e-4):
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)
    print(f"{title:<34} matches torch on {result.device}")


# A CUDA C kernel is a function that returns the source. Python's signature gives the names, and the
# C signature the types. The grid is a function of any of the parameters, by name.
@jk.kernel(lang="cuda", grid=lambda n: jk.cdiv(n, 256), block=256)
def vector_add(x, y, out, n):
    return """
    __global__ void vector_add(const float* x, const float* y, float* out, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] = x[i] + y[i];
    }"""


x, y, out = torch.randn(3, 100_003, device=device)
vector_add(x, y, out, x.numel())  # the tensors choose the device and the stream
check("CUDA C vector add", out, x + y)

# A wrong argument is an error, never garbage.
try:
    vector_add(x.half(), y, out, x.numel())
except jk.ArgumentError as error:
    print(f"  with a float16 tensor: {error}")


# A constexpr parameter becomes a C++ constant, and each value gets its own binary. With template=,
# a tensor's dtype is the template argument.
@jk.kernel(lang="cuda", grid=lambda n, BLOCK: jk.cdiv(n, BLOCK), block="BLOCK", template=("x",))
def block_sums(x, sums, n, BLOCK: jk.constexpr = 256):
    return """
    template <class T>
    __global__ void block_sums(const T* x, float* sums, int n) {
        __shared__ float partial[BLOCK];
        int i = blockIdx.x * BLOCK + threadIdx.x;
        partial[threadIdx.x] = i < n ? float(x[i]) : 0.0f;
        __syncthreads();
        for (int half = BLOCK / 2; half > 0; half /= 2) {
            if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
            __syncthreads();
        }
        if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
    }"""


for dtype in (torch.float32, torch.bfloat16):
    values, sums = x.to(dtype), torch.empty(jk.cdiv(x.numel(), 256), device=device)
    block_sums(values, sums, x.numel())
    check(f"CUDA C reduction, {dtype}", sums.sum(), values.float().sum(), 1e-3)


@jk.kernel(
    lang="cuda",
    grid=lambda M, N, TILE: (jk.cdiv(N, TILE), jk.cdiv(M, TILE)),
    block=("TILE", "TILE"),
)
def tiled_matmul(a, b, c, M, N, K, TILE: jk.constexpr = 16):
    return """
    __global__ void tiled_matmul(const float* a, const float* b, float* c, int M, int N, int K) {
        __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
        int tx = threadIdx.x, ty = threadIdx.y;
        int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
        float sum = 0;
        for (int k = 0; k < K; k += TILE) {
            a_tile[ty][tx] = row < M && k + tx < K ? a[row * K + k + tx] : 0;
            b_tile[ty][tx] = column < N && k + ty < K ? b[(k + ty) * N + column] : 0;
            __syncthreads();
            for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
            __syncthreads();
        }
        if (row < M && column < N) c[row * N + column] = sum;
    }"""


M, N, K = 200, 150, 100
a, b = torch.randn(M, K, device=device), torch.randn(K, N, device=device)
c = torch.empty(M, N, device=device)
tiled_matmul(a, b, c, M, N, K)
check("CUDA C tiled matmul", c, a @ b)


@jk.kernel(lang="cuda", grid=lambda n: jk.cdiv(n, 128), block=128)
def stencil(x, out, n):
    return """
    __constant__ float weights[5];
    __global__ void stencil(const float* x, float* out, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        float sum = 0;
        for (int tap = 0; tap < 5; ++tap) sum += weights[tap] * x[i + tap];
        out[i] = sum;
    }"""


# Bind __constant__ values once, or pass them to one launch.
blur, slope = torch.tensor([1, 4, 6, 4, 1]) / 16, torch.tensor([1, -8, 0, 8, -1]) / 12
windows = x.unfold(0, 5, 1)
filtered = torch.empty(len(windows), device=device)
stencil.bind(constants={"weights": blur})
stencil(x, filtered, len(filtered), constants={"weights": slope})
check("CUDA C stencil, its own weights", filtered, windows @ slope.to(device))
stencil(x, filtered, len(filtered))
check("CUDA C stencil, bound weights", filtered, windows @ blur.to(device))


# Triton is the default language: @jk.kernel takes the place of @triton.jit.
@jk.kernel(grid=lambda n, BLOCK: jk.cdiv(n, BLOCK))
def add(x, y, out, n, BLOCK: tl.constexpr = 1024):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


add(x, y, out.zero_(), x.numel())
check("Triton add", out, x + y)


@jk.kernel
def softmax(x, out, columns, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns
    values = tl.load(x + row + i, i < columns, other=-float("inf"))
    powers = tl.exp(values - tl.max(values))
    tl.store(out + row + i, powers / tl.sum(powers), i < columns)


# Triton's way of launching works too, with its options.
probabilities = torch.empty_like(a)
softmax[(M,)](a, probabilities, K, BLOCK=jk.next_power_of_2(K), num_warps=2)
check("Triton softmax", probabilities, a.softmax(1))


@jk.kernel(grid=lambda M, N, TILE: (jk.cdiv(M, TILE), jk.cdiv(N, TILE)))
def matmul(a, b, c, M, N, K, TILE: tl.constexpr = 64, DEPTH: tl.constexpr = 32):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + columns, (k[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


matmul(a, b, c.zero_(), M, N, K)
check("Triton matmul", c, a @ b)

print(f"compiled {jk.stats().compiles} kernels, read {jk.stats().cache_hits} from the cache")
