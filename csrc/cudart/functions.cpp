// The calls that set a kernel's attributes, and ask about it and its occupancy.
#include "cudart/calls.h"
#include "cudart/kernels.h"
#include "cudart/python.h"

namespace jitkit::cudart {
namespace {

constexpr int kCarveout = 9, kClusterPolicy = 15;  // These are attributes of a function.

// Many launchers ask before every launch, so Python is asked only once.
template <class Answers, class Key, class Ask>
auto remembered(Kernel& kernel, Answers& answers, const Key& key, Ask ask) {
  {
    const std::lock_guard lock(kernel.mutex);
    if (const auto found = answers.find(key); found != answers.end()) return found->second;
  }
  const auto answer = ask();
  const std::lock_guard lock(kernel.mutex);
  return answers[key] = answer;
}

Resources resources_of(Kernel& kernel, Device device) {
  const uint64_t key = with_mode(device);
  return remembered(kernel, kernel.resources, key,
                    [&] { return python::find_resources(kernel, device, key >> 48); });
}

void set_attribute(Kernel& kernel, int attribute, int value) {
  const Device device = current_device();
  Kernel::Settings& settings = kernel.settings[device.index];
  if (attribute == cuda::kMaxDynamicShared) {
    if (value >= 0 && value == settings.max_dynamic_shared) return;
    const int64_t total = value + int64_t{resources_of(kernel, device).static_shared};
    require(value >= 0 && total <= attribute_of(device.index, kMaxSharedMemoryPerBlockOptin),
            kInvalidValue);
    settings.max_dynamic_shared = value;
  } else if (attribute == kCarveout) {
    require(value >= -1 && value <= 100, kInvalidValue);
    settings.carveout = value;
  } else if (attribute == cuda::kNonPortableCluster) {
    settings.non_portable_cluster = value;
  } else if (attribute != kClusterPolicy) {
    require(attribute > kCarveout && attribute < kClusterPolicy, kInvalidValue);
    fail(Fault::unsupported, "cudaFuncSetAttribute cannot set a kernel's cluster. Use ",
         "__cluster_dims__, or cudaLaunchAttributeClusterDimension.");
  }
}

FuncAttributes attributes_of(Kernel& kernel) {
  const Device device = current_device();
  const Resources used = resources_of(kernel, device);
  FuncAttributes found{};
  found.shared_size = used.static_shared;
  found.constant_size = used.constant;
  found.local_size = used.local;
  found.max_threads = used.most_threads;
  found.registers = used.registers;
  found.ptx_version = found.binary_version = used.capability;
  found.max_dynamic_shared = max_dynamic_shared(kernel, device.index, used.static_shared);
  found.carveout = kernel.settings[device.index].carveout;
  found.non_portable_cluster = kernel.settings[device.index].non_portable_cluster;
  return found;
}

int blocks_of(const void* stub, int threads, size_t shared) {
  require(threads > 0, kInvalidValue);
  return blocks_per_multiprocessor(kernel_at(stub), current_device(), threads, shared);
}

size_t most_dynamic_shared(const void* stub, int blocks, int threads) {
  require(blocks > 0 && blocks_of(stub, threads, 0) >= blocks, kInvalidValue);
  size_t fits = 0, too_much = 1 << 20;
  while (too_much - fits > 1) {
    const size_t middle = (fits + too_much) / 2;
    (blocks_of(stub, threads, middle) >= blocks ? fits : too_much) = middle;
  }
  return fits;
}

// A simulated GPU may put a cluster's blocks on any of its SMs.
int resident_clusters(const void* stub, const LaunchConfig* config) {
  require(config, kInvalidValue);
  uint64_t size = 0;
  for (unsigned i = 0; i < config->attribute_count; ++i) {
    const auto& [id, value] = config->attributes[i];
    if (id == cuda::kClusterDimension) size = Dim3{value[0], value[1], value[2]}.volume();
  }
  if (machine().is_real || !size) {
    fail(Fault::unsupported, "cudaOccupancyMaxActiveClusters needs nvcc's build, except on a ",
         "simulated GPU with the cluster among the launch's attributes.");
  }
  const int64_t count = attribute_of(current_device().index, kMultiProcessorCount);
  return count * blocks_of(stub, config->block.volume(), config->shared) / size;
}

}  // namespace

int64_t max_dynamic_shared(const Kernel& kernel, int device, uint32_t static_shared) {
  const int opted_in = kernel.settings[device].max_dynamic_shared;
  return opted_in >= 0 ? opted_in
                       : std::max<int64_t>(cuda::kSharedWithoutOptIn - int64_t{static_shared}, 0);
}

int blocks_per_multiprocessor(Kernel& kernel, Device device, uint32_t threads, size_t shared) {
  const Resources used = resources_of(kernel, device);
  const size_t most_shared = max_dynamic_shared(kernel, device.index, used.static_shared);
  if (threads > used.most_threads || shared > most_shared) return 0;
  const uint64_t key = with_mode(device);
  return remembered(kernel, kernel.occupancies, std::tuple(key, threads, shared), [&] {
    return python::find_occupancy(kernel, device, key >> 48, threads, shared);
  });
}

JITKIT_CALL(cudaFuncSetAttribute, const void* stub, int attribute, int value) {
  return guarded([&] { set_attribute(kernel_at(stub), attribute, value); });
}

JITKIT_CALL(cudaFuncGetAttributes, FuncAttributes* result, const void* stub) {
  return guarded([&] { give(result, attributes_of(kernel_at(stub))); });
}

// These two are hints, which a GPU too may ignore.
JITKIT_CALL(cudaFuncSetCacheConfig, const void* stub, int) {
  return guarded([&] { kernel_at(stub); });
}

JITKIT_CALL(cudaFuncSetSharedMemConfig, const void* stub, int) {
  return guarded([&] { kernel_at(stub); });
}

JITKIT_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int* result, const void* stub,
            int threads, size_t shared) {
  return guarded([&] { give(result, blocks_of(stub, threads, shared)); });
}

JITKIT_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int* result, const void* stub,
            int threads, size_t shared, unsigned) {
  return guarded([&] { give(result, blocks_of(stub, threads, shared)); });
}

JITKIT_CALL(cudaOccupancyMaxActiveClusters, int* result, const void* stub,
            const LaunchConfig* config) {
  return guarded([&] { give(result, resident_clusters(stub, config)); });
}

JITKIT_CALL(cudaOccupancyAvailableDynamicSMemPerBlock, size_t* result, const void* stub, int blocks,
            int threads) {
  return guarded([&] { give(result, most_dynamic_shared(stub, blocks, threads)); });
}

}  // namespace jitkit::cudart
