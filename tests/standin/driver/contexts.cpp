// Initialisation, devices and contexts.
#include <dlfcn.h>

#include <cstdio>

#include "world.h"

using namespace standin;

namespace {

constexpr bool kBeforeInit = false;

Device* device_of(CUcontext context) {
  for (Device& device : world.devices) {
    if (reinterpret_cast<CUcontext>(&device) == context && device.retained) return &device;
  }
  throw Refusal{CUDA_ERROR_INVALID_CONTEXT, "the handle is not a retained context"};
}

CUcontext top_context() {
  auto& contexts = this_thread().contexts;
  return contexts.empty() ? nullptr : reinterpret_cast<CUcontext>(contexts.back());
}

int device_attribute(const Device& device, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return device.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return device.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kMaxThreadsPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X ... CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return kMaxBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X ... CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return kMaxGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return kDefaultShared;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return device.shared_opt_in();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return device.shared_opt_in() + kReservedShared;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
      return kRegistersPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return kMaxThreadsPerMultiprocessor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return 1980000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return 2619000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 5120;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
      return device.capability >= 90;
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    default:
      throw Refusal{CUDA_ERROR_INVALID_VALUE, "the stand-in does not model this attribute"};
  }
}

}  // namespace

CUresult cuInit(unsigned flags) {
  auto initialise = [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
    world.initialised = true;
  };
  return entry(__func__, initialise, kBeforeInit);
}

CUresult cuDriverGetVersion(int* version) {
  return entry(__func__, [&] { *version = world.driver_version; }, kBeforeInit);
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  *name = error_name(code);
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Unlike the name, so that a client cannot pass one off as the other.
CUresult cuGetErrorString(CUresult code, const char** description) {
  *description = error_name(code) ? "refused by the stand-in driver" : nullptr;
  return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetProcAddress(const char* symbol, void** address, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *address = dlsym(self, (std::string(symbol) + "_v2").c_str());
  if (!*address) *address = dlsym(self, symbol);
  if (status) {
    *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

// NVRTC asks for the driver's private interfaces, and carries on without them.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetCount(int* count) {
  return entry(__func__, [&] { *count = kDeviceCount; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return entry(__func__, [&] { *device = device_at(ordinal).ordinal(); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return entry(__func__, [&] {
    std::snprintf(name, length, "Stand-in sm_%d", device_at(device).capability);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return entry(__func__, [&] { *value = device_attribute(device_at(device), attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return entry(__func__, [&] {
    ++device_at(device).retained;
    *context = reinterpret_cast<CUcontext>(&device_at(device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry(__func__, [&] {
    require(device_at(device).retained, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --device_at(device).retained;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return entry(__func__, [&] {
    *flags = 0;
    *active = device_at(device).retained > 0;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  // Every launcher asks this on every launch; benchmarks should not time the stand-in's lock.
  if (!world.recording && world.initialised) {
    *context = top_context();
    return CUDA_SUCCESS;
  }
  return entry(__func__, [&] { *context = top_context(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return entry(__func__, [&] {
    Device* device = context ? device_of(context) : nullptr;
    auto& contexts = this_thread().contexts;
    if (!contexts.empty()) contexts.pop_back();
    if (device) contexts.push_back(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return entry(__func__, [&] { this_thread().contexts.push_back(device_of(context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return entry(__func__, [&] {
    current_device();
    if (context) *context = top_context();
    this_thread().contexts.pop_back();
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return entry(__func__, [&] { *device = current_device().ordinal(); });
}

CUresult cuCtxSynchronize() {
  return entry(__func__, [&] { synchronize_device(current_device()); });
}

// Triton links to these two, and calls them only to resize the buffer of printf.
CUresult cuCtxGetLimit(size_t*, CUlimit) { return CUDA_ERROR_UNSUPPORTED_LIMIT; }
CUresult cuCtxSetLimit(CUlimit, size_t) { return CUDA_ERROR_UNSUPPORTED_LIMIT; }
