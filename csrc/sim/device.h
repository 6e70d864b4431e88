// What torch asks of a device apart from its operators.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Storage.h>

namespace jitkit::sim {

constexpr c10::DeviceType kSim = c10::DeviceType::PrivateUse1;

// devices.cpp
void register_devices();
c10::DeviceIndex resolve_index(c10::DeviceIndex index);  // -1 is the current one; throws if absent

// allocators.cpp
c10::Allocator* device_allocator();  // on the current device
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);
void resize_storage(const c10::Storage& storage, size_t nbytes);

// generators.cpp
at::Generator new_generator(c10::DeviceIndex index);
const at::Generator& default_generator(c10::DeviceIndex index);
at::Generator host_generator(const at::Generator& generator);  // throws unless it is a sim one

}  // namespace jitkit::sim
