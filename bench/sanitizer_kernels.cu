// The patterns that cost the sanitizer most: nearly all their work is accesses that it must record.

__global__ void scan(const float* x, float* out) {
  __shared__ float sums[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  sums[t] = x[i];
  for (int step = 1; step < 256; step *= 2) {
    __syncthreads();
    float before = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += before;
  }
  out[i] = sums[t];
}

__global__ void bitonic_sort(const float* x, float* out) {
  __shared__ float keys[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  keys[t] = x[i];
  __syncthreads();
  for (int length = 2; length <= 256; length *= 2) {
    for (int step = length / 2; step > 0; step /= 2) {
      int other = t ^ step;
      if (other > t && (keys[t] > keys[other]) == !(t & length)) {
        float key = keys[t];
        keys[t] = keys[other];
        keys[other] = key;
      }
      __syncthreads();
    }
  }
  out[i] = keys[t];
}

__global__ void scatter(const float* x, const long* places, float* out) {
  int i = blockIdx.x * 256 + threadIdx.x;
  out[places[i]] = x[i];
}
