// The parts of the simulated device other than its operators: streams, allocators and generators.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/Storage.h>

#include "sim/runtime_hooks.h"

// jitkit/sim calls such a function through ctypes.
#define JITKIT_EXPORT extern "C" [[gnu::visibility("default")]]

namespace jitkit::sim {

// It is PrivateUse1 for the device "sim" and CUDA for a simulated GPU, and is set once at start.
inline c10::DeviceType device_type = c10::DeviceType::PrivateUse1;

inline bool is_cuda() { return device_type == c10::DeviceType::CUDA; }
inline bool is_on_device(const at::TensorBase& tensor) {
  return tensor.device().type() == device_type;
}
inline c10::DispatchKey dense_key() {
  return is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::PrivateUse1;
}

// devices.cpp
void register_devices();
// Maps -1 to the current device, and throws for an index that does not exist.
c10::DeviceIndex resolve_index(c10::DeviceIndex index);
// Makes a device current on this thread, and returns the one that was.
c10::DeviceIndex exchange_index(c10::DeviceIndex index);

// hooks.cpp
void register_hooks();

// profiler.cpp
void register_profiler();

// allocators.cpp
void register_allocators();
c10::Allocator* device_allocator();  // It allocates on the current device.
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);
bool find_pinned(uintptr_t address, FoundBlock& found);
// Returns storage on the current device with the bytes of a CPU kernel's result.
c10::Storage device_storage_from(const c10::Storage& result);
void resize_storage(const c10::Storage& storage, size_t nbytes);

// generators.cpp
at::Generator new_generator(c10::DeviceIndex index);
const at::Generator& default_generator(c10::DeviceIndex index);
// Tells apart the states of a simulated GPU's generators, which may share one.
const void* state_address(const at::Generator& generator);
// Returns the CPU generator for one operator to draw from. Throws for another device's generator.
at::Generator host_generator(const at::Generator& generator);

}  // namespace jitkit::sim
