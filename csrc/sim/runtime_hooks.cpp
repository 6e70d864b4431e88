#include "sim/runtime_hooks.h"

#include "sim/device.h"
#include "sim/heap.h"
#include "sim/ordering.h"

namespace jitkit::sim::runtime {
namespace {

using streams::event_at, streams::queue_of;

template <class Action>
int status_of(Action action) {
  try {
    action();
    return 0;
  } catch (const c10::AcceleratorError& error) {
    return error.get_error_code();
  }
}

constexpr RuntimeHooks kRuntimeHooks{
    .current_device = []() -> int { return resolve_index(-1); },
    .set_device = [](int device) { exchange_index(device); },
    .allocate = [](size_t size) -> void* {
      try {
        return device_allocator()->raw_allocate(size);
      } catch (const c10::OutOfMemoryError&) {
        return nullptr;
      }
    },
    .free =
        [](void* block, int device, uint64_t stream) {
          ordering::record_stream(block, streams::from_handle(device, stream));
          ordering::free_block(block);
        },
    .find =
        [](uintptr_t address, FoundBlock* block) {
          return heap::find_block(address, *block) || find_pinned(address, *block);
        },
    .free_bytes = [] { return heap::capacity() - heap::usage(resolve_index(-1)).bytes.current; },
    .priority_of = [](uint64_t stream) { return streams::priority_of(stream); },
    .wait_for_stream =
        [](int device, uint64_t stream, uint64_t other) {
          return status_of(
              [&] { streams::wait(queue_of(device, stream), queue_of(device, other)); });
        },
    .synchronize_stream =
        [](int device, uint64_t stream) {
          return status_of([&] { streams::synchronize(queue_of(device, stream), "The call"); });
        },
    .synchronize_device = [] { return status_of([] { streams::synchronize_device(-1); }); },
    .record_event = [](int device, uint64_t stream) -> void* {
      auto* event = new streams::Event;
      streams::record(*event, queue_of(device, stream));
      return event;
    },
    .destroy_event = [](void* event) { delete &event_at(event); },
    .wait_for_event =
        [](int device, uint64_t stream, void* event) {
          return status_of([&] { streams::wait(queue_of(device, stream), event_at(event)); });
        },
    .synchronize_event =
        [](void* event) { return status_of([&] { streams::synchronize(event_at(event)); }); },
};

}  // namespace

JITKIT_EXPORT const RuntimeHooks* jitkit_sim_runtime_hooks() { return &kRuntimeHooks; }

}  // namespace jitkit::sim::runtime
