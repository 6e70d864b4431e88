#include "memory/installed.h"

#include <cstdio>

namespace jitkit::memory::installed {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<int, StreamPool> pools;
  OpenPhases phases;  // for a pool that is made inside one
};

// Never destroyed: tensors may outlive static destructors.
Registry& registry = *new Registry;

template <class Visit>
void each_pool(Visit visit) {
  std::lock_guard lock(registry.mutex);
  for (auto& [device, streams] : registry.pools) visit(streams);
}

}  // namespace

StreamPool& at(int device) {
  std::lock_guard lock(registry.mutex);
  return registry.pools.try_emplace(device, device, registry.phases).first->second;
}

void enter(Phase phase) {
  std::lock_guard lock(registry.mutex);
  ++registry.phases[phase];
  for (auto& [device, streams] : registry.pools) streams.pool.enter(phase);
}

// Every pool leaves the phase, even if the driver fails for one of them.
void leave(Phase phase) {
  std::lock_guard lock(registry.mutex);
  --registry.phases[phase];
  std::exception_ptr failure;
  for (auto& [device, streams] : registry.pools) {
    try {
      streams.pool.leave(phase);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void empty_cache() {
  each_pool([](StreamPool& streams) { streams.empty_cache(); });
}

// The hooks of torch's CUDAPluggableAllocator. torch does not check an allocation for null, so a
// failure is a C++ exception, which it turns into a RuntimeError.
#pragma GCC visibility push(default)
extern "C" {

void* jitkit_torch_allocate(size_t nbytes, int device, cuda::Handle stream) {
  return nbytes ? reinterpret_cast<void*>(at(device).allocate(nbytes, stream)) : nullptr;
}

// Runs in destructors, where an exception would end the process.
void jitkit_torch_free(void* block, size_t, int device, cuda::Handle stream) noexcept {
  try {
    if (block) at(device).free(reinterpret_cast<Address>(block), stream);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "jitkit.memory: %s\n", error.what());
  }
}

void jitkit_torch_record_stream(void* block, cuda::Handle stream) {
  const auto address = reinterpret_cast<Address>(block);
  each_pool([&](StreamPool& streams) { streams.record_stream(address, stream); });
}

void jitkit_torch_empty_cache() { empty_cache(); }

void jitkit_torch_set_fraction(double fraction, int device) {
  at(device).pool.set_fraction(fraction);
}

void jitkit_torch_begin_graph(int device, GraphId graph, StreamFilter filter) {
  at(device).begin_graph(graph, std::move(filter));
}

void jitkit_torch_end_graph(int device, GraphId graph) { at(device).end_graph(graph); }

void jitkit_torch_release_graph(int device, GraphId graph) { at(device).pool.release_graph(graph); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace jitkit::memory::installed
