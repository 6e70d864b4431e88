#include "memory/stream_pool.h"

#include <algorithm>

#include "memory/cuda_memory_api.h"

namespace jitkit::memory {

bool is_capturing(cuda::Handle stream) {
  int status;
  JITKIT_CUDA(cuStreamIsCapturing, stream, &status);
  return status;
}

StreamPool::StreamPool(int device, OpenPhases phases)
    : pool(cuda_backing(device), phases), context_(cuda::Gpu::at(device).context()) {}

Address StreamPool::allocate(size_t nbytes, cuda::Handle stream) {
  std::lock_guard lock(mutex_);
  const cuda::ContextScope scope(context_);
  const Owner owner = owner_for(stream);
  if (!uses_.empty() && routes_.empty()) finish_completed_uses();
  try {
    return pool.allocate(nbytes, owner);
  } catch (const OutOfMemory&) {
    if (uses_.empty() || !routes_.empty()) throw;
  }
  wait_for_all_uses();
  return pool.allocate(nbytes, owner);
}

Owner StreamPool::owner_for(cuda::Handle stream) const {
  for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
    if (route->filter(stream)) return {reinterpret_cast<uintptr_t>(stream), route->graph};
  }
  if (is_capturing(stream)) {
    fail(Fault::unsupported,
         "torch did not begin this stream's capture, so the memory pool cannot ",
         "tell how long the graph lives. Capture with torch.cuda.graph, or allocate beforehand.");
  }
  unsigned long long id;  // unlike a handle, never that of a destroyed stream
  JITKIT_CUDA(cuStreamGetId, stream, &id);
  return {id};
}

void StreamPool::free(Address address, cuda::Handle stream) {
  std::lock_guard lock(mutex_);
  if (unfinished_.count(address)) {
    fail(Fault::argument, reinterpret_cast<void*>(address), " was freed already. Free it once.");
  }
  auto others = recorded_streams_.extract(address);
  if (others) others.mapped().erase(stream);
  if (!others || others.mapped().empty()) return pool.free(address);
  const cuda::ContextScope scope(context_);
  unfinished_[address] = others.mapped().size();
  for (const cuda::Handle other : others.mapped()) {
    try_to_mark(uses_.emplace_back(Use{address, other}));
  }
}

void StreamPool::record_stream(Address address, cuda::Handle stream) {
  std::lock_guard lock(mutex_);
  if (pool.holds(address) && !unfinished_.count(address)) recorded_streams_[address].insert(stream);
}

// A use keeps its block for as long as it has no event.
void StreamPool::try_to_mark(Use& use) {
  int capturing;
  cuda::Handle context, event;
  if (cuda::api.cuStreamIsCapturing(use.stream, &capturing) || capturing) return;
  if (cuda::memory_api().cuStreamGetCtx(use.stream, &context)) return;
  const cuda::ContextScope scope(context);  // the stream may be another device's
  if (cuda::api.cuEventCreate(&event, cuda::kEventDisableTiming)) return;
  if (cuda::api.cuEventRecord(event, use.stream)) {
    cuda::api.cuEventDestroy_v2(event);
  } else {
    use.event = event;
  }
}

void StreamPool::finish(const Use& use) {
  if (use.event) cuda::api.cuEventDestroy_v2(use.event);
  if (--unfinished_[use.address]) return;
  unfinished_.erase(use.address);
  pool.free(use.address);
}

void StreamPool::finish_completed_uses() {
  const cuda::RelaxedCapture relaxed;
  std::set<cuda::Handle> busy;  // their later events need no asking
  uses_.remove_if([&](Use& use) {
    if (!use.event) try_to_mark(use);
    if (!use.event || busy.count(use.stream)) return false;
    if (cuda::memory_api().cuEventQuery(use.event)) {
      busy.insert(use.stream);
      return false;
    }
    finish(use);
    return true;
  });
}

void StreamPool::wait_for_all_uses() {
  for (Use& use : uses_) {
    if (!use.event) try_to_mark(use);
    if (use.event) JITKIT_CUDA_MEMORY(cuEventSynchronize, use.event);
  }
  finish_completed_uses();
}

void StreamPool::empty_cache() {
  std::lock_guard lock(mutex_);
  const cuda::ContextScope scope(context_);
  if (routes_.empty()) wait_for_all_uses();
  pool.empty_cache();
}

void StreamPool::begin_graph(GraphId graph, StreamFilter filter) {
  std::lock_guard lock(mutex_);
  routes_.push_back({graph, std::move(filter)});
  pool.hold_graph(graph);
  pool.set_capturing(true);
}

void StreamPool::end_graph(GraphId graph) {
  std::lock_guard lock(mutex_);
  const auto route = std::find_if(routes_.begin(), routes_.end(),
                                  [&](const Route& route) { return route.graph == graph; });
  if (route != routes_.end()) routes_.erase(route);
  pool.set_capturing(!routes_.empty());
}

}  // namespace jitkit::memory
