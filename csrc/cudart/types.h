// The numbers and structs of CUDA's runtime that this library uses. They are declared here so that
// building needs no toolkit, and the tests compare them with NVIDIA's headers.
#pragma once

#include <cstddef>

#include "core/function.h"
#include "drivers/cuda/api.h"

namespace jitkit::cudart {

// cudaError_t. The driver numbers the errors that it shares with the runtime alike.
enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kMemoryAllocation = 2,
  kCudartUnloading = 4,
  kInvalidConfiguration = 9,
  kInvalidPitchValue = 12,
  kInvalidSymbol = 13,
  kInvalidMemcpyDirection = 21,
  kMissingConfiguration = 52,
  kInvalidDeviceFunction = 98,
  kInvalidDevice = 101,
  kUnsupportedLimit = 215,
  kInvalidResourceHandle = 400,
  kIllegalState = 401,
  kNotReady = 600,
  kLaunchOutOfResources = 701,
  kPeerAccessAlreadyEnabled = 704,
  kPeerAccessNotEnabled = 705,
  kAssert = 710,
  kHostMemoryAlreadyRegistered = 712,
  kHostMemoryNotRegistered = 713,
  kLaunchFailure = 719,
  kCooperativeLaunchTooLarge = 720,
  kStreamCaptureUnsupported = 900,
  kStreamCaptureInvalidated = 901,
  kStreamCaptureMerge = 902,
  kStreamCaptureUnmatched = 903,
  kStreamCaptureUnjoined = 904,
  kStreamCaptureIsolation = 905,
  kCapturedEvent = 907,
  kGraphExecUpdateFailure = 910,
  kInvalidClusterSize = 912,
  kUnknown = 999,
};

enum CopyKind : int { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kInferred };

// cudaDeviceAttr, of which jitkit/cpp_extension/runtime/attributes.py has the values.
enum DeviceAttribute : int {
  kTotalMemory = 0,  // This one is jitkit's own.
  kMultiProcessorCount = 16,
  kMaxSharedMemoryPerBlockOptin = 97,
  kClusterLaunch = 120,
};

// The runtime and the driver have these in common, as they do the ids of attributes.
using cuda::LaunchAttribute, gpu::kEventDisableTiming;

constexpr unsigned kStreamNonBlocking = 1;
constexpr uintptr_t kStreamPerThread = 2;  // The handles up to this one name default streams.

struct FuncAttributes {
  size_t shared_size, constant_size, local_size;
  int max_threads, registers, ptx_version, binary_version, cache_mode;
  int max_dynamic_shared, carveout;
  int cluster_must_be_set, required_cluster[3], cluster_policy, non_portable_cluster;
};

struct LaunchConfig {
  Dim3 grid, block;
  size_t shared;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PointerAttributes {
  int type, device;
  const void *device_pointer, *host_pointer;
};

struct Extent {
  size_t width, height, depth;  // The width is in bytes.
};

struct PitchedPointer {
  char* address;
  size_t pitch, width, height;
};

struct Copy3D {
  struct Side {
    void* array;
    Extent position;
    PitchedPointer memory;
  } source, target;
  Extent extent;
  CopyKind kind;
};

struct KernelNode {
  const void* function;
  Dim3 grid, block;
  unsigned shared;
  void **arguments, **extra;
};

struct MemsetNode {
  char* target;
  size_t pitch;
  unsigned value, element_size;
  size_t width, height;
};

struct HostNode {
  void (*function)(void*);
  void* data;
};

}  // namespace jitkit::cudart
