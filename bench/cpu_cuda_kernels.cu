// The kernels of cpu_cuda.py, which also translates them to OpenCL C.
// There GLOBAL marks pointers to device memory.
#ifndef GLOBAL
#define GLOBAL
#endif

__global__ void add(GLOBAL const float* x, GLOBAL const float* y, GLOBAL float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + y[i];
}

__global__ void add_float4(GLOBAL const float4* x, GLOBAL const float4* y, GLOBAL float4* out,
                           int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n / 4) {
    float4 a = x[i], b = y[i];
    a.x += b.x;
    a.y += b.y;
    a.z += b.z;
    a.w += b.w;
    out[i] = a;
  }
}

__global__ void add_grid_stride(GLOBAL const float* x, GLOBAL const float* y, GLOBAL float* out,
                                int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    out[i] = x[i] + y[i];
  }
}

__global__ void tree_sum(GLOBAL const float* x, GLOBAL float* out) {
  __shared__ float partial[256];
  int t = threadIdx.x;
  partial[t] = x[blockIdx.x * blockDim.x + t];
  __syncthreads();
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    if (t < step) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

__global__ void tiled_matmul(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c, int n) {
  __shared__ float a_tile[16][16];
  __shared__ float b_tile[16][16];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    a_tile[y][x] = a[row * n + start + x];
    b_tile[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

__global__ void naive_matmul(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n || column >= n) return;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void stencil(GLOBAL const float* in, GLOBAL float* out, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < 1 || column < 1 || row >= n - 1 || column >= n - 1) return;
  int i = row * n + column;
  out[i] = in[i - 1] + in[i + 1] + in[i - n] + in[i + n];
}

// One warp for each row.
__global__ void softmax(GLOBAL const float* x, GLOBAL float* out, int n) {
  int lane = threadIdx.x, start = blockIdx.x * n;
  float largest = -1e30f, sum = 0;
  for (int i = lane; i < n; i += 32) largest = fmaxf(largest, x[start + i]);
  for (int step = 16; step > 0; step /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
  }
  for (int i = lane; i < n; i += 32) {
    float weight = expf(x[start + i] - largest);
    out[start + i] = weight;
    sum += weight;
  }
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  for (int i = lane; i < n; i += 32) out[start + i] /= sum;
}

__global__ void histogram(GLOBAL const unsigned char* x, GLOBAL int* out, int n) {
  __shared__ int counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    atomicAdd(&counts[x[i]], 1);
  }
  __syncthreads();
  atomicAdd(&out[threadIdx.x], counts[threadIdx.x]);
}

__global__ void mandelbrot(GLOBAL int* out, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  float real = column * 3.0f / n - 2, imaginary = row * 3.0f / n - 1.5f, x = 0, y = 0;
  int count = 0;
  while (count < 256 && x * x + y * y < 4) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary;
    x = next;
    ++count;
  }
  out[row * n + column] = count;
}
