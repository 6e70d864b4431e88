// The parts of the CUDA driver API that differ from HIP. The tests compare them with cuda.h.
#pragma once

#include "drivers/gpu/api.h"

namespace jitkit::cuda {

using gpu::Address, gpu::Handle, gpu::Result;

enum DeviceAttribute {
  kRegistersPerBlock = 12,
  kL2CacheSize = 38,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kSharedOptIn = 97,
};
enum FunctionAttribute { kMaxDynamicShared = 8, kNonPortableCluster = 14 };
enum LaunchAttributeId {
  kCooperative = 2,
  kClusterDimension = 4,
  kClusterScheduling = 5,
  kDependentLaunch = 6,
};
enum Failure {
  kInvalidValue = 1,
  kNotInitialized = 3,
  kStubLibrary = 34,
  kNoDevice = 100,
  kInvalidContext = 201
};
constexpr unsigned kClusterSpread = 1;
constexpr int kSharedWithoutOptIn = 48 * 1024;
constexpr int kPoolReleaseThreshold = 4;

struct LaunchAttribute {
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PoolProperties {
  int allocation_type = 1;  // Pinned memory.
  int handle_types = 0;
  int location_type = 1;  // The location is a device.
  int location_id = 0;
  void* win32_attributes = nullptr;
  unsigned char reserved[64] = {};
};

#define JITKIT_CUDA_FUNCTIONS(X)                                                                 \
  X(cuInit, unsigned)                                                                            \
  X(cuDriverGetVersion, int*)                                                                    \
  X(cuGetErrorName, Result, const char**)                                                        \
  X(cuGetErrorString, Result, const char**)                                                      \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                      \
  X(cuCtxGetCurrent, Handle*)                                                                    \
  X(cuCtxSetCurrent, Handle)                                                                     \
  X(cuCtxGetDevice, int*)                                                                        \
  X(cuCtxGetId, Handle, unsigned long long*)                                                     \
  X(cuModuleGetGlobal_v2, Address*, size_t*, Handle, const char*)                                \
  X(cuFuncSetAttribute, Handle, int, int)                                                        \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                               \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Handle)                                  \
  X(cuMemcpyAsync, Address, Address, size_t, Handle)                                             \
  X(cuStreamGetCtx, Handle, Handle*)                                                             \
  X(cuStreamGetId, Handle, unsigned long long*)                                                  \
  X(cuMemPoolCreate, Handle*, const PoolProperties*)                                             \
  X(cuMemPoolSetAttribute, Handle, int, void*)                                                   \
  X(cuMemAllocFromPoolAsync, Address*, size_t, Handle, Handle)                                   \
  X(cuTensorMapEncodeTiled, void*, int, uint32_t, const void*, const uint64_t*, const uint64_t*, \
    const uint32_t*, const uint32_t*, int, int, int, int)

struct Api {
  JITKIT_CUDA_FUNCTIONS(JITKIT_DECLARE_IMPORT)
};

// The type of cuStreamGetGreenCtx, which drivers from before CUDA 12.4 lack.
using GetGreenContext = Result (*)(Handle, Handle*);

}  // namespace jitkit::cuda
