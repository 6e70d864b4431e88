// The kernels of cpu_cuda_tuned.py, written as people write them for a GPU.
#define FLOAT4(value) (*reinterpret_cast<float4*>(&(value)))

// Each thread keeps an 8 x 8 tile of C in registers. A's tile is transposed in shared memory.
__global__ void register_tiles(float* a, float* b, float* c, int n) {
  __shared__ float a_tile[8 * 128], b_tile[8 * 128];
  const int t = threadIdx.x, row = t / 16 * 8, column = t % 16 * 8;
  a += blockIdx.y * 128 * n;
  b += blockIdx.x * 128;
  c += blockIdx.y * 128 * n + blockIdx.x * 128;
  float sums[64] = {}, left[8], right[8];
  for (int start = 0; start < n; start += 8, a += 8, b += 8 * n) {
    const float4 part = FLOAT4(a[t / 2 * n + t % 2 * 4]);
    a_tile[(t % 2 * 4 + 0) * 128 + t / 2] = part.x;
    a_tile[(t % 2 * 4 + 1) * 128 + t / 2] = part.y;
    a_tile[(t % 2 * 4 + 2) * 128 + t / 2] = part.z;
    a_tile[(t % 2 * 4 + 3) * 128 + t / 2] = part.w;
    FLOAT4(b_tile[t * 4]) = FLOAT4(b[t / 32 * n + t % 32 * 4]);
    __syncthreads();
    for (int k = 0; k < 8; ++k) {
      for (int i = 0; i < 8; ++i) left[i] = a_tile[k * 128 + row + i];
      for (int j = 0; j < 8; ++j) right[j] = b_tile[k * 128 + column + j];
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j < 8; ++j) sums[i * 8 + j] += left[i] * right[j];
      }
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; j += 4) {
      const float* from = sums + i * 8 + j;
      FLOAT4(c[(row + i) * n + column + j]) = make_float4(from[0], from[1], from[2], from[3]);
    }
  }
}

// The same tiles in a 16 x 16 block, split in quarters to avoid bank conflicts, with two buffers.
__global__ void double_buffered(float* a, float* b, float* c, int n) {
  __shared__ float a_tiles[2][8][128], b_tiles[2][8][128];
  const int x = threadIdx.x, y = threadIdx.y, t = y * blockDim.x + x;
  const int a_row = t >> 1, a_k = (t & 1) << 2, b_k = t >> 5, b_column = (t & 31) << 2;
  float sums[8][8] = {}, left[8], right[8], next_a[4], next_b[4];
  const auto fetch = [&](int start) {
    FLOAT4(next_a) = FLOAT4(a[(blockIdx.y * 128 + a_row) * n + start + a_k]);
    FLOAT4(next_b) = FLOAT4(b[(start + b_k) * n + blockIdx.x * 128 + b_column]);
  };
  const auto publish = [&](int buffer) {
    for (int i = 0; i < 4; ++i) a_tiles[buffer][a_k + i][a_row] = next_a[i];
    FLOAT4(b_tiles[buffer][b_k][b_column]) = FLOAT4(next_b);
    __syncthreads();
  };
  const auto multiply = [&](int buffer) {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      for (int half = 0; half < 2; ++half) {
        FLOAT4(left[half * 4]) = FLOAT4(a_tiles[buffer][k][half * 64 + y * 4]);
        FLOAT4(right[half * 4]) = FLOAT4(b_tiles[buffer][k][half * 64 + x * 4]);
      }
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j < 8; ++j) sums[i][j] = fmaf(left[i], right[j], sums[i][j]);
      }
    }
  };
  fetch(0);
  publish(0);
  for (int step = 1; step < n / 8; ++step) {
    fetch(step * 8);
    multiply((step - 1) & 1);
    publish(step & 1);
  }
  multiply((n / 8 - 1) & 1);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float* to = c + (blockIdx.y * 128 + i / 4 * 64 + y * 4 + i % 4) * n + blockIdx.x * 128 + x * 4;
    FLOAT4(to[0]) = FLOAT4(sums[i][0]);
    FLOAT4(to[64]) = FLOAT4(sums[i][4]);
  }
}

// Each warp has a 32 x 64 tile, in which its lanes form 4 rows of 8. The inner loop stays a loop.
__global__ void warp_tiles(float* a, float* b, float* c, int n) {
  __shared__ float a_tile[16][128], b_tile[16][128];
  const unsigned t = threadIdx.x, warp = t / 32, lane = t % 32;
  const unsigned row = warp / 2 * 32 + lane / 8 * 4, column = warp % 2 * 64 + lane % 8 * 4;
  float sums[8][8] = {}, left[8], right[8];
  for (int start = 0; start < n; start += 16) {
    for (unsigned pass = 0; pass < 2; ++pass) {
      const unsigned a_row = pass * 64 + t / 4, b_k = pass * 8 + warp;
      const float4 part = FLOAT4(a[(blockIdx.y * 128 + a_row) * n + start + t % 4 * 4]);
      a_tile[t % 4 * 4 + 0][a_row] = part.x;
      a_tile[t % 4 * 4 + 1][a_row] = part.y;
      a_tile[t % 4 * 4 + 2][a_row] = part.z;
      a_tile[t % 4 * 4 + 3][a_row] = part.w;
      FLOAT4(b_tile[b_k][lane * 4]) = FLOAT4(b[(start + b_k) * n + blockIdx.x * 128 + lane * 4]);
    }
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < 16; ++k) {
      for (int half = 0; half < 2; ++half) {
        FLOAT4(left[half * 4]) = FLOAT4(a_tile[k][row + half * 16]);
        FLOAT4(right[half * 4]) = FLOAT4(b_tile[k][column + half * 32]);
      }
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j < 8; ++j) sums[i][j] += left[i] * right[j];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float* to = c + (blockIdx.y * 128 + row + i / 4 * 16 + i % 4) * n + blockIdx.x * 128 + column;
    FLOAT4(to[0]) = FLOAT4(sums[i][0]);
    FLOAT4(to[32]) = FLOAT4(sums[i][4]);
  }
}

// The first matmul that most people write: threadIdx.x walks down a column.
__global__ void column_walk(const float* a, const float* b, float* c, int n) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned column = blockIdx.y * blockDim.y + threadIdx.y;
  if (row < n && column < n) {
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
  }
}

template <int WIDTH>
__device__ void square_tiles(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[WIDTH][WIDTH], b_tile[WIDTH][WIDTH];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * WIDTH + y, column = blockIdx.x * WIDTH + x;
  float sum = 0;
  for (int start = 0; start < n; start += WIDTH) {
    a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
    b_tile[y][x] = start + y < n && column < n ? b[(start + y) * n + column] : 0;
    __syncthreads();
    for (int k = 0; k < WIDTH; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (row < n && column < n) c[row * n + column] = sum;
}

__global__ void tiles_of_10(const float* a, const float* b, float* c, int n) {
  square_tiles<10>(a, b, c, n);
}

__global__ void tiles_of_16(const float* a, const float* b, float* c, int n) {
  square_tiles<16>(a, b, c, n);
}

__global__ void row_walk(const float* a, const float* b, float* c, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < n && column < n) {
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
  }
}

// The next three sum each block's part of x.
__global__ void halving_sum(const float* x, float* out, int n) {
  extern __shared__ float partial[];
  const unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  partial[t] = i < n ? x[i] : 0;
  __syncthreads();
  for (unsigned step = blockDim.x / 2; step > 0; step >>= 1) {
    if (t < step) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

__global__ void interleaved_sum(const float* x, float* out, int n) {
  __shared__ float partial[256];
  const unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  partial[t] = i < n ? x[i] : 0;
  __syncthreads();
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    if (t % (2 * step) == 0) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

__device__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  return value;
}

__global__ void shuffled_sum(const float* x, float* out, int n) {
  __shared__ float partial[32];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  float value = warp_sum(i < n ? x[i] : 0);
  if (t % 32 == 0) partial[t / 32] = value;
  __syncthreads();
  if (t < 32) value = warp_sum(t < blockDim.x / 32 ? partial[t] : 0);
  if (t == 0) out[blockIdx.x] = value;
}

// Hillis and Steele's inclusive scan of each block's part of x.
__global__ void doubling_scan(const float* x, float* out, int n) {
  __shared__ float sums[256];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  sums[t] = i < n ? x[i] : 0;
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    const float earlier = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += earlier;
    __syncthreads();
  }
  if (i < n) out[i] = sums[t];
}

// Blelloch's scan, up a tree and down again, with two elements for each thread.
__global__ void tree_scan(const float* x, float* out, int n) {
  __shared__ float sums[256];
  const int t = threadIdx.x, i = blockIdx.x * 256 + 2 * t;
  sums[2 * t] = x[i];
  sums[2 * t + 1] = x[i + 1];
  int step = 1;
  for (int active = 128; active > 0; active >>= 1, step *= 2) {
    __syncthreads();
    if (t < active) sums[step * (2 * t + 2) - 1] += sums[step * (2 * t + 1) - 1];
  }
  if (t == 0) sums[255] = 0;
  for (int active = 1; active < 256; active *= 2) {
    step >>= 1;
    __syncthreads();
    if (t < active) {
      const int left = step * (2 * t + 1) - 1, right = left + step;
      const float passed = sums[left];
      sums[left] = sums[right];
      sums[right] += passed;
    }
  }
  __syncthreads();
  out[i] = sums[2 * t] + x[i];
  out[i + 1] = sums[2 * t + 1] + x[i + 1];
}
