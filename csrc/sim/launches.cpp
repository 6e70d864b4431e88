// Makes the launches of jitkit's kernels, and so of Triton's, take part in streams and graphs.
#include <unordered_set>

#include "sim/device.h"
#include "sim/graphs.h"
#include "sim/launch_hooks.h"

namespace jitkit::sim::launches {
namespace {

using ordering::Action;

// A use outlives its kernel, so it names a copy. There is one for each distinct name.
const char* lasting(const char* name) {
  static auto& names = *new std::unordered_set<std::string>;
  const std::lock_guard lock(streams::mutex());
  return names.emplace(name).first->c_str();
}

uint64_t current_stream(int device) { return streams::current(device).stream.id(); }

int64_t capturing_graph(int device, uint64_t stream) {
  const auto capture = stream ? streams::capture_of(streams::queue_of(device, stream)) : nullptr;
  return capture ? static_cast<graphs::Graph&>(*capture).id : 0;
}

void capture(const LaunchedKernel& kernel) {
  streams::Queue& queue = streams::queue_of(kernel.device, kernel.stream);
  const std::shared_ptr<streams::Capture> graph = streams::capture_of(queue);
  if (!graph) return;  // Another thread has just ended the capture.
  for (const LaunchedTensor& tensor : c10::ArrayRef(kernel.tensors, kernel.count)) {
    graphs::keep_memory(*graph, tensor.address, kernel.name, tensor.name);
  }
  graphs::add_node(*graph, queue, nullptr);
}

const char* check(const LaunchedKernel& kernel, bool is_replayed) {
  const char* actor = lasting(kernel.name);
  c10::SmallVector<ordering::Access, 6> accesses;
  for (const LaunchedTensor& tensor : c10::ArrayRef(kernel.tensors, kernel.count)) {
    const auto add = [&](const Reach& reach, Action action) {
      if (reach.high <= reach.low) return;
      Span span(tensor.address, tensor.item_size, {tensor.shape, tensor.rank},
                {tensor.strides, tensor.rank}, 1);
      const bool reaches_ends = reach.low == span.start() && reach.high == span.end();
      if (!span.has_gaps()) span = Span(reach.low, reach.high - reach.low);
      const bool is_partial = reach.bytes < span.bytes() || (span.has_gaps() && !reaches_ends);
      accesses.push_back({span, action, is_partial, actor, lasting(tensor.name)});
    };
    add(tensor.reaches->read, Action::read);
    add(tensor.reaches->written, Action::write);
    add(tensor.reaches->atomic, Action::atomic);
  }
  thread_local std::string race;
  race = ordering::note(is_replayed
                            ? graphs::paused_position()
                            : ordering::Position{&streams::queue_of(kernel.device, kernel.stream)},
                        accesses);
  return race.empty() ? nullptr : race.c_str();
}

}  // namespace

JITKIT_EXPORT const LaunchHooks* jitkit_sim_launch_hooks() {
  static constexpr LaunchHooks kHooks{current_stream, capturing_graph, capture, check};
  return &kHooks;
}

}  // namespace jitkit::sim::launches
