"""The CUDA C that `compile_time.py` builds. All kernels have one name and the same parameters."""

from collections.abc import Callable
from typing import NamedTuple

HEAD = "__global__ void k(const float* x, const float* y, float* out, int n)"
INDEX = "[[maybe_unused]] int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"


class Source(NamedTuple):
    text: str
    block: tuple[int, ...] = (256,)


def kernel(body: str, block: tuple[int, ...] = (256,), before: str = "") -> Source:
    return Source(f"{before}\n{HEAD} {{\n{INDEX}\n{body}\n}}", block)


def repeated(text: str, count: int) -> str:
    return "\n".join(text.replace("#", str(number)) for number in range(count))


ADD = "if (i < n) out[i] = x[i] + y[i];"

GELU = """
for (; i < n / 4; i += gridDim.x * blockDim.x) {
  float4 v = ((const float4*)x)[i];
  float* each = &v.x;
  for (int j = 0; j < 4; ++j) {
    float a = each[j];
    each[j] = 0.5f * a * (1 + tanhf(0.79788456f * (a + 0.044715f * a * a * a)));
  }
  ((float4*)out)[i] = v;
}"""

TREE_SUM = """
__shared__ float partial[256];
partial[t] = i < n ? x[i] : 0;
__syncthreads();
for (int step = blockDim.x / 2; step > 0; step /= 2) {
  if (t < step) partial[t] += partial[t + step];
  __syncthreads();
}
if (t == 0) atomicAdd(out, partial[0]);"""

BLOCK_SUM = """
__device__ float block_sum(float v) {
  __shared__ float sums[32];
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  __syncthreads();
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = v;
  __syncthreads();
  v = threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0;
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  return v;
}"""

LAYER_NORM = """
x += blockIdx.x * n, out += blockIdx.x * n;
float sum = 0, squares = 0;
for (int j = t; j < n; j += blockDim.x) sum += x[j];
float mean = block_sum(sum) / n;
for (int j = t; j < n; j += blockDim.x) squares += (x[j] - mean) * (x[j] - mean);
float scale = rsqrtf(block_sum(squares) / n + 1e-5f);
for (int j = t; j < n; j += blockDim.x) out[j] = (x[j] - mean) * scale * y[j];"""

TILED_MATMUL = """
__shared__ float a[16][16], b[16][16];
int u = threadIdx.y, row = blockIdx.y * 16 + u, column = blockIdx.x * 16 + t;
float sum = 0;
for (int start = 0; start < n; start += 16) {
  a[u][t] = x[row * n + start + t];
  b[u][t] = y[(start + u) * n + column];
  __syncthreads();
  for (int j = 0; j < 16; ++j) sum += a[u][j] * b[j][t];
  __syncthreads();
}
out[row * n + column] = sum;"""

CONVOLUTION = """
int row = blockIdx.y * blockDim.y + threadIdx.y;
if (row >= n || i >= n) return;
float sum = 0;
for (int down = -2; down <= 2; ++down)
  for (int right = -2; right <= 2; ++right)
    if (row + down >= 0 && row + down < n && i + right >= 0 && i + right < n)
      sum += x[(row + down) * n + i + right] * y[5 * down + right + 12];
out[row * n + i] = sum;"""

SGEMM = """
__shared__ float a[8][128], b[8][128];
float sums[8][8] = {}, left[8], right[8];
int row = t / 16 * 8, column = t % 16 * 8;
x += blockIdx.y * 128 * n, y += blockIdx.x * 128, out += blockIdx.y * 128 * n + blockIdx.x * 128;
for (int start = 0; start < n; start += 8) {
  float4 v = *(const float4*)&x[t / 2 * n + start + t % 2 * 4];
  a[t % 2 * 4][t / 2] = v.x, a[t % 2 * 4 + 1][t / 2] = v.y;
  a[t % 2 * 4 + 2][t / 2] = v.z, a[t % 2 * 4 + 3][t / 2] = v.w;
  *(float4*)&b[t / 32][t % 32 * 4] = *(const float4*)&y[(start + t / 32) * n + t % 32 * 4];
  __syncthreads();
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    for (int r = 0; r < 8; ++r) left[r] = a[j][row + r], right[r] = b[j][column + r];
    for (int r = 0; r < 8; ++r)
      for (int c = 0; c < 8; ++c) sums[r][c] += left[r] * right[c];
  }
  __syncthreads();
}
#pragma unroll
for (int r = 0; r < 8; ++r)
  for (int c = 0; c < 8; c += 4)
    *(float4*)&out[(row + r) * n + column + c] =
        make_float4(sums[r][c], sums[r][c + 1], sums[r][c + 2], sums[r][c + 3]);"""

HALF_GEMM = SGEMM.replace("float sums", "__half sums").replace(
    "sums[r][c] += left[r] * right[c]", "sums[r][c] = __hfma(left[r], right[c], sums[r][c])"
)

MMA = """
__shared__ __align__(16) unsigned short a[64][40], b[64][40];
float sums[2][4][4] = {};
int lane = t % 32, row = t / 64 * 32, column = t / 32 % 2 * 32;
for (int start = 0; start < n; start += 32) {
  for (int r = t / 4; r < 64; r += 32) {
    *(float4*)&a[r][t % 4 * 8] = *(const float4*)&x[(r * n + start) / 2 + t % 4 * 4];
    *(float4*)&b[r][t % 4 * 8] = *(const float4*)&y[(r * n + start) / 2 + t % 4 * 4];
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < 32; j += 16) {
    unsigned p[2][4], q[2][4];
    for (int m = 0; m < 2; ++m) {
      load(p[m], &a[row + 16 * m + lane % 16][j + lane / 16 * 8]);
      load(q[m], &b[column + 16 * m + lane / 16 * 8 + lane % 8][j + lane / 8 % 2 * 8]);
    }
    for (int m = 0; m < 2; ++m)
      for (int c = 0; c < 4; ++c) multiply(sums[m][c], p[m], &q[c / 2][c % 2 * 2]);
  }
  __syncthreads();
}
for (int m = 0; m < 2; ++m)
  for (int c = 0; c < 4; ++c)
    for (int e = 0; e < 4; ++e)
      out[(row + 16 * m + lane / 4 + e / 2 * 8) * n + column + 8 * c + lane % 4 * 2 + e % 2] =
          sums[m][c][e];"""

MMA_HELPERS = """
__device__ void load(unsigned* r, const void* address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"((unsigned)__cvta_generic_to_shared(address)));
}
__device__ void multiply(float* d, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}"""

BITONIC_SORT = """
__shared__ float keys[256];
keys[t] = x[i];
__syncthreads();
#pragma unroll
for (int size = 2; size <= 256; size *= 2)
#pragma unroll
  for (int step = size / 2; step > 0; step /= 2) {
    int other = t ^ step;
    if (other > t && (keys[t] > keys[other]) == !(t & size)) {
      float mine = keys[t];
      keys[t] = keys[other], keys[other] = mine;
    }
    __syncthreads();
  }
out[i] = keys[t];"""

TRIGONOMETRY = "if (i < n) out[i] = sinf(x[i]) * cosf(y[i]) + powf(x[i], y[i]) + erff(x[i]);"

TYPICAL = {
    "add": kernel(ADD),
    "gelu": kernel(GELU),
    "trigonometry": kernel(TRIGONOMETRY),
    "tree_sum": kernel(TREE_SUM),
    "layer_norm": kernel(LAYER_NORM, before=BLOCK_SUM),
    "tiled_matmul": kernel(TILED_MATMUL, (16, 16)),
    "convolution": kernel(CONVOLUTION, (16, 16)),
    "bitonic_sort": kernel(BITONIC_SORT),
    "sgemm": kernel(SGEMM),
    "half_gemm": kernel(HALF_GEMM, before="#include <cuda_fp16.h>"),
    "mma": kernel(MMA, (128,), MMA_HELPERS),
}

STAGE = """
if (v > #) v = v * x[i + # * n] + 1; else out[i + #] = v;
for (int j = 0; j < (i & 3); ++j) v += tile[j + # % 200];
__syncthreads(); tile[t] = v; __syncthreads();"""


def chain(step: str, count: int) -> Callable[[int], Source]:
    """Makes kernels that apply `step` to the value `v`, `count` times for each unit of size."""
    start = "[[maybe_unused]] __shared__ float tile[256]; float v = x[i];"
    return lambda size: kernel(f"{start}\n{repeated(step, count * size)}\nout[i] = v;")


def live_values(size: int) -> Source:
    count = 50 * size
    loads, uses = repeated("float v# = x[i + # * n];", count), repeated("v = v * v# + 1;", count)
    return kernel(f"{loads}\nfloat v = 0;\nwhile (n--) {{ {uses} __syncthreads(); }}\nout[i] = v;")


def cases(size: int) -> Source:
    each = repeated("case #: v = v * x[i + #] + #; break;", 40 * size)
    return kernel(f"float v = x[i];\nswitch (int(y[i])) {{ {each} }}\nout[i] = v;")


GROWING: dict[str, Callable[[int], Source]] = {
    "stages": chain(STAGE, 44),
    "guarded_stores": chain("if (y[i + #] > # % 7) out[i + # * 32] = #;", 125),
    "arithmetic": chain("v = fmaxf(v * v + #, v - 1);", 250),
    "loads": chain("v = v * x[i + # * n] + y[#];", 125),
    "gathers": chain("v += x[int(v) + #];", 100),
    "loops": chain("for (int j = t; j < n; j += 256) v += x[j + #];", 20),
    "early_exits": chain("v += y[i + #]; if (v > # + 1) return;", 100),
    "shuffles": chain("v += __shfl_xor_sync(~0u, v, # % 31 + 1);", 100),
    "live_values": live_values,
    "cases": cases,
}
"""Kernels of any length. Size 1 has up to about 1,000 instructions."""
