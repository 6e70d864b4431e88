// The calls that choose a device and ask about it.
#include <mutex>
#include <set>

#include "cudart/calls.h"
#include "cudart/heap.h"
#include "cudart/kernels.h"
#include "cudart/streams.h"

namespace jitkit::cudart {
namespace {

std::mutex& settings_mutex = *new std::mutex;
auto& peers = *new std::set<std::pair<int, int>>;
auto& settings = *new std::map<std::pair<int, int>, size_t>;  // By device, then by limit.

// These settings are kept beside the limits, which are numbered from zero.
constexpr int kFlags = -1, kCacheConfig = -2;
constexpr size_t kDefaultLimits[] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0};

void require_device(int index) { require(index >= 0 && index < device_count(), kInvalidDevice); }

void remember(int setting, size_t value) {
  const int index = current_device().index;
  const std::lock_guard lock(settings_mutex);
  settings[{index, setting}] = value;
}

size_t recall(int setting) {
  const int index = current_device().index;
  const std::lock_guard lock(settings_mutex);
  const auto found = settings.find({index, setting});
  return found != settings.end() ? found->second : setting < 0 ? 0 : kDefaultLimits[setting];
}

int checked_limit(int limit) {
  require(size_t(limit) < std::size(kDefaultLimits), kUnsupportedLimit);
  return limit;
}

void set_peer_access(int peer, bool is_on) {
  const int index = current_device().index;
  require_device(peer);
  require(peer != index, kInvalidDevice);
  const std::lock_guard lock(settings_mutex);
  if (is_on) return require(peers.emplace(index, peer).second, kPeerAccessAlreadyEnabled);
  require(peers.erase({index, peer}), kPeerAccessNotEnabled);
}

int runtime_version() {
  int version = 0;
  call_real("cudaRuntimeGetVersion", &version);
  return version;
}

}  // namespace

bool has_peer_access(int index, int peer) {
  const std::lock_guard lock(settings_mutex);
  return peers.count({index, peer});
}

JITKIT_CALL(cudaGetDeviceCount, int* count) {
  return serve(__func__, [&] { give(count, device_count()); }, count);
}

JITKIT_CALL(cudaGetDevice, int* index) {
  return serve(__func__, [&] { give(index, current_device().index); }, index);
}

JITKIT_CALL(cudaSetDevice, int index) {
  return serve(__func__, [&] { set_current_device(index); }, index);
}

JITKIT_CALL(cudaDeviceGetAttribute, int* value, int attribute, int index) {
  constexpr int kAttributeCount = 200;
  const auto body = [&] {
    require(attribute > 0 && attribute < kAttributeCount, kInvalidValue);
    give(value, attribute_of(index, attribute));
  };
  return serve(__func__, body, value, attribute, index);
}

extern "C" [[gnu::visibility("default")]] int jitkit_get_properties(const char* function,
                                                                    void* properties, int index,
                                                                    const Property* members,
                                                                    size_t count) {
  constexpr size_t kNameSize = 256;  // The struct starts with the name, and then the UUID.
  const auto body = [&] {
    require(properties, kInvalidValue);
    char* bytes = static_cast<char*>(properties);
    for (const Property* member = members; member < members + count; ++member) {
      const int64_t value = attribute_of(index, member->attribute);
      std::memcpy(bytes + member->offset, &value, member->size);
    }
    describe_devices().name.copy(bytes, kNameSize - 1);
    bytes[kNameSize] = index + 1;
  };
  return serve(function, body, properties, index);
}

JITKIT_CALL(cudaDeviceSynchronize) {
  return serve(__func__, [] { streams::synchronize_device(); });
}

// CUDA 12 still has this old name.
JITKIT_CALL(cudaThreadSynchronize) { return __wrap_cudaDeviceSynchronize(); }

JITKIT_CALL(cudaDeviceReset) {
  forget_failed_kernel();
  if (has_loaded_on_gpu) has_lost_modules = true;
  return serve(__func__, [] {
    streams::synchronize_device();
    const int index = current_device().index;
    heap::free_all(index);
    reset_variables(index);
    const std::lock_guard lock(settings_mutex);
    peers.erase(peers.lower_bound({index, 0}), peers.lower_bound({index + 1, 0}));
  });
}

JITKIT_CALL(cudaRuntimeGetVersion, int* version) {
  return serve(__func__, [&] { give(version, runtime_version()); }, version);
}

JITKIT_CALL(cudaDriverGetVersion, int* version) {
  return serve(__func__, [&] { give(version, runtime_version()); }, version);
}

JITKIT_CALL(cudaSetDeviceFlags, unsigned flags) {
  return serve(__func__, [&] { remember(kFlags, flags); }, flags);
}

JITKIT_CALL(cudaGetDeviceFlags, unsigned* flags) {
  constexpr unsigned kMapHost = 8;  // It is always set.
  return serve(__func__, [&] { give(flags, recall(kFlags) | kMapHost); }, flags);
}

JITKIT_CALL(cudaDeviceSetLimit, int limit, size_t value) {
  return serve(__func__, [&] { remember(checked_limit(limit), value); }, limit, value);
}

JITKIT_CALL(cudaDeviceGetLimit, size_t* value, int limit) {
  return serve(__func__, [&] { give(value, recall(checked_limit(limit))); }, value, limit);
}

JITKIT_CALL(cudaDeviceSetCacheConfig, int config) {
  return serve(__func__, [&] { remember(kCacheConfig, config); }, config);
}

JITKIT_CALL(cudaDeviceGetCacheConfig, int* config) {
  return serve(__func__, [&] { give(config, recall(kCacheConfig)); }, config);
}

JITKIT_CALL(cudaDeviceCanAccessPeer, int* can, int index, int peer) {
  const auto body = [&] {
    require_device(index);
    require_device(peer);
    give(can, index != peer);
  };
  return serve(__func__, body, can, index, peer);
}

JITKIT_CALL(cudaDeviceGetP2PAttribute, int* value, int attribute, int index, int peer) {
  const auto body = [&] {
    constexpr int kAccessSupported = 2, kNativeAtomicSupported = 3;
    require_device(index);
    require_device(peer);
    require(index != peer, kInvalidDevice);
    give(value, attribute == kAccessSupported || attribute == kNativeAtomicSupported);
  };
  return serve(__func__, body, value, attribute, index, peer);
}

JITKIT_CALL(cudaDeviceEnablePeerAccess, int peer, unsigned flags) {
  return serve(__func__, [&] { set_peer_access(peer, true); }, peer, flags);
}

JITKIT_CALL(cudaDeviceDisablePeerAccess, int peer) {
  return serve(__func__, [&] { set_peer_access(peer, false); }, peer);
}

// These affect only a GPU's speed, or a profiler that is attached to it.
JITKIT_CALL(cudaDeviceSetSharedMemConfig, int config) {
  return serve(__func__, [] {}, config);
}
JITKIT_CALL(cudaCtxResetPersistingL2Cache) {
  return serve(__func__, [] {});
}
JITKIT_CALL(cudaProfilerStart) {
  return serve(__func__, [] {});
}
JITKIT_CALL(cudaProfilerStop) {
  return serve(__func__, [] {});
}

}  // namespace jitkit::cudart
