// The contract between the CPU device and the objects that jitkit/cpu compiles.
// jitkit/cpu/abi.py is its other half.
#pragma once

#include <atomic>
#include <cstdint>

namespace jitkit {

// Shared by every worker of one launch.
struct CpuLaunch {
  const void* params;                // packed in order, each at its natural alignment
  const void* const* constants;      // this launch's value of each settable __constant__ symbol
  const std::atomic<int32_t>* stop;  // nonzero after a failure or Ctrl-C: return soon
  uint32_t grid[3];
  uint32_t dynamic_shared;  // bytes, at the end of the workspace
};

// Runs the blocks (or programs) first..last-1, numbered with x fastest. The workspace belongs to
// the calling worker, is aligned to 128 bytes and is not cleared between calls.
using CpuEntry = void (*)(const CpuLaunch* launch, void* workspace, uint64_t first, uint64_t last);

}  // namespace jitkit

// The helpers that compiled code may import, besides the C library calls that LLVM itself emits.
extern "C" {

// Fails the launch with a printf-style message and sets `stop`. The caller then returns.
void jitkit_fail(const jitkit::CpuLaunch* launch, const char* format, ...);

// CUDA's vprintf: `arguments` holds the values in order, each at its natural alignment.
int32_t jitkit_vprintf(const char* format, const void* arguments);
}
