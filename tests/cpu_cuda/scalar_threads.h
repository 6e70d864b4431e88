// Runs a CUDA kernel as plain scalar C++, with a coroutine for each thread of a block.
// Every barrier and warp function must be reached by all the block's threads that have not exited.
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <vector>

#define __device__ static
#define __global__ static
#define __noinline__
#define __shared__ static

struct Index {
  unsigned x, y, z;
};

struct Thread {
  ucontext_t context;
  bool exited;
  unsigned offer;
  std::vector<char> stack;
};

using Kernel = void (*)(const unsigned*, unsigned*, unsigned);

static Index threadIdx, blockIdx, blockDim, gridDim;
static std::vector<Thread> threads;
static unsigned current;
static ucontext_t scheduler;

inline void __syncthreads() { swapcontext(&threads[current].context, &scheduler); }
inline void __barrier_sync(int) { __syncthreads(); }
inline void __threadfence() {}

inline unsigned __float_as_uint(float value) {
  unsigned bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Each thread of the warp offers a value, and `pick` sees them all.
template <class Pick>
unsigned exchange(unsigned offer, Pick pick) {
  threads[current].offer = offer;
  __syncthreads();
  unsigned offers[32] = {};
  for (unsigned lane = 0, at = current & ~31u; lane < 32 && at < threads.size(); ++lane, ++at) {
    if (!threads[at].exited) offers[lane] = threads[at].offer;
  }
  __syncthreads();
  return pick(offers);
}

inline unsigned __shfl_sync(unsigned, unsigned value, unsigned lane) {
  return exchange(value, [&](const unsigned* offers) { return offers[lane % 32]; });
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  return exchange(vote, [](const unsigned* offers) {
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; ++lane) votes |= offers[lane] << lane;
    return votes;
  });
}

inline unsigned atomicExch(unsigned* cell, unsigned value) {
  const unsigned old = *cell;
  *cell = value;
  return old;
}

inline void atomicAdd(unsigned* cell, unsigned value) { *cell += value; }

inline void launch(Kernel kernel, unsigned blocks, Index block, const unsigned* in, unsigned* out,
                   unsigned n) {
  static struct {
    Kernel kernel;
    const unsigned* in;
    unsigned *out, n;
  } call;
  call = {kernel, in, out, n};
  gridDim = {blocks, 1, 1};
  blockDim = block;
  threads.resize(block.x * block.y * block.z);
  for (blockIdx = {}; blockIdx.x < blocks; ++blockIdx.x) {
    for (Thread& thread : threads) {
      thread.exited = false;
      thread.stack.resize(16384);
      getcontext(&thread.context);
      thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
      thread.context.uc_link = &scheduler;
      const auto body = +[] {
        call.kernel(call.in, call.out, call.n);
        threads[current].exited = true;
      };
      makecontext(&thread.context, body, 0);
    }
    for (bool busy = true; busy;) {
      busy = false;
      for (current = 0; current < threads.size(); ++current) {
        if (threads[current].exited) continue;
        threadIdx = {current % block.x, current / block.x % block.y, current / block.x / block.y};
        swapcontext(&scheduler, &threads[current].context);
        busy = true;
      }
    }
  }
}
