#include "cudart/streams.h"

#include <algorithm>

#include "cudart/calls.h"
#include "cudart/python.h"
#include "cudart/stream_state.h"

namespace jitkit::cudart {
namespace {

constexpr int kHighestPriority = -5;

// Only the simulated GPU has these hooks. The device "sim" does not check its streams.
const sim::LaunchHooks* launch_hooks() { return *launcher->sim_hooks; }

template <class Hook>
auto tell_torch(const Work& work, int device, void* stream, Hook hook) {
  std::vector<sim::LaunchedTensor> tensors;
  for (const Operand& each : work.operands) {
    tensors.push_back({each.name, each.start, &each.reaches, 1, 2, each.shape, each.strides});
  }
  return hook(
      sim::LaunchedKernel{work.name, device, uint64_t(stream), tensors.data(), tensors.size()});
}

void run_and_check(Work& work, int device, void* stream, bool is_replayed) {
  work.run(work.operands);
  if (!launch_hooks() || !machine().is_checked()) return;
  const char* race = tell_torch(work, device, stream, [&](const sim::LaunchedKernel& kernel) {
    return launch_hooks()->check(kernel, is_replayed);
  });
  if (race && work.raise) work.raise(Error(Fault::sanitizer, race));
  if (race) fail(Fault::sanitizer, work.name, ": ", race);
}

bool add_to_capture(Stream& stream, Work& work) {
  const std::lock_guard lock(capture_mutex);
  Capture* capture = capture_on(&stream);
  if (!capture) return false;
  require(!capture->has_failed, kStreamCaptureInvalidated);
  capture->graph.nodes.push_back(std::make_shared<Work>(std::move(work)));
  stream.awaited[&stream] = ++capture->submitted[&stream];
  return true;
}

void create(void** result, unsigned flags, int priority) {
  require(result && flags <= kStreamNonBlocking, kInvalidValue);
  *result =
      all_streams.add({current_device().index, flags, std::clamp(priority, kHighestPriority, 0)});
}

// torch's streams, unlike the default one, do not block.
Stream settings_of(void* handle) {
  if (const Stream* own = find_stream(handle)) return {own->device, own->flags, own->priority};
  const auto* torch = machine().torch;
  if (uintptr_t(handle) <= kStreamPerThread) return {0, 0, 0};
  return {0, kStreamNonBlocking, torch->priority_of(uint64_t(handle))};
}

void call_in_order(void* stream, std::function<void()> function) {
  streams::submit(stream, {"a host function", {}, [=](auto&) { function(); }});
}

}  // namespace

Stream* find_stream(void* handle) {
  if (uintptr_t(handle) <= kStreamPerThread) return nullptr;
  Stream* own = all_streams.find(handle);
  require(own || machine().torch, kInvalidResourceHandle);
  return own;
}

Capture* capture_on(const Stream* stream) {
  return stream && stream->capture && stream->capture->origin ? stream->capture.get() : nullptr;
}

int64_t torchs_capture_on(void* handle) {
  const sim::LaunchHooks* hooks = launch_hooks();
  return hooks ? hooks->capturing_graph(streams::device_of(handle), uint64_t(handle)) : 0;
}

void order_against_default(void* handle, bool is_after_work) {
  const auto* torch = machine().torch;
  const Stream* own = torch ? find_stream(handle) : nullptr;
  if (!own || own->flags & kStreamNonBlocking) return;
  if (torchs_capture_on(handle)) return;
  const auto stream = uint64_t(handle);
  check(
      torch->wait_for_stream(own->device, is_after_work ? 0 : stream, is_after_work ? stream : 0));
}

void streams::require_valid(void* stream) { find_stream(stream); }

bool streams::is_capturing(void* stream) {
  if (torchs_capture_on(stream)) return true;
  const Stream* own = find_stream(stream);
  const std::lock_guard lock(capture_mutex);
  return capture_on(own);
}

int streams::device_of(void* stream) {
  const Stream* own = find_stream(stream);
  return own ? own->device : current_device().index;
}

void streams::submit(void* stream, Work work) {
  if (Stream* own = find_stream(stream); own && add_to_capture(*own, work)) return;
  const sim::LaunchHooks* hooks = launch_hooks();
  if (!hooks) return work.run(work.operands);
  const int device = device_of(stream);
  if (const int64_t graph = torchs_capture_on(stream)) {
    python::keep_in_graph(graph, [=]() mutable { run_and_check(work, device, stream, true); });
    return tell_torch(work, device, stream, hooks->capture);
  }
  order_against_default(stream, false);
  run_and_check(work, device, stream, false);
  order_against_default(stream, true);
}

void streams::synchronize(void* stream) {
  if (const Stream* own = find_stream(stream)) {
    const std::lock_guard lock(capture_mutex);
    if (Capture* capture = capture_on(own)) {
      capture->has_failed = true;
      throw Failure{kStreamCaptureUnsupported};
    }
  }
  if (const auto* torch = machine().torch) {
    order_against_default(stream, false);
    check(torch->synchronize_stream(device_of(stream), uint64_t(stream)));
  }
}

void streams::refuse_in_any_capture() {
  const int device = current_device().index;
  const sim::LaunchHooks* hooks = launch_hooks();
  // Waiting for torch's capturing stream fails, and spoils its capture as CUDA would.
  if (const uint64_t stream = hooks ? hooks->current_stream(device) : 0;
      stream && hooks->capturing_graph(device, stream)) {
    check(machine().torch->synchronize_stream(device, stream));
  }
  const std::lock_guard lock(capture_mutex);
  for (const auto& capture : open_captures) {
    if (capture->is_relaxed || capture->origin->device != device) continue;
    capture->has_failed = true;
    throw Failure{kStreamCaptureUnsupported};
  }
}

void streams::synchronize_device() {
  refuse_in_any_capture();
  if (const auto* torch = machine().torch) check(torch->synchronize_device());
}

bool streams::keep_for_graph(void* stream, const heap::Block& block) {
  const Stream* own = find_stream(stream);
  const std::lock_guard lock(capture_mutex);
  Capture* capture = capture_on(own);
  if (capture) {
    capture->graph.memory.emplace_back(nullptr, [block](void*) {
      if (const auto now = heap::find(reinterpret_cast<void*>(block.start));
          now && !now->is_freed) {
        heap::free(block);
      }
    });
  }
  return capture;
}

JITKIT_CALL(cudaStreamCreate, void** result) {
  return serve(__func__, [&] { create(result, 0, 0); }, result);
}

JITKIT_CALL(cudaStreamCreateWithFlags, void** result, unsigned flags) {
  return serve(__func__, [&] { create(result, flags, 0); }, result, flags);
}

JITKIT_CALL(cudaStreamCreateWithPriority, void** result, unsigned flags, int priority) {
  return serve(__func__, [&] { create(result, flags, priority); }, result, flags, priority);
}

JITKIT_CALL(cudaStreamDestroy, void* stream) {
  const auto body = [&] {
    const std::lock_guard lock(capture_mutex);
    const Stream& own = all_streams.at(stream);
    if (own.capture && own.capture->origin == &own) {
      own.capture->origin = nullptr;
      open_captures.erase(own.capture);
    }
    all_streams.remove(stream);
  };
  return serve(__func__, body, stream);
}

JITKIT_CALL(cudaStreamSynchronize, void* stream) {
  return serve(__func__, [&] { streams::synchronize(stream); }, stream);
}

// A program that sees a query succeed may rely on the work being finished.
JITKIT_CALL(cudaStreamQuery, void* stream) {
  return serve(__func__, [&] { streams::synchronize(stream); }, stream);
}

JITKIT_CALL(cudaStreamGetFlags, void* stream, unsigned* flags) {
  return serve(__func__, [&] { give(flags, settings_of(stream).flags); }, stream, flags);
}

JITKIT_CALL(cudaStreamGetPriority, void* stream, int* priority) {
  return serve(__func__, [&] { give(priority, settings_of(stream).priority); }, stream, priority);
}

JITKIT_CALL(cudaDeviceGetStreamPriorityRange, int* least, int* greatest) {
  const auto body = [&] {
    if (least) *least = 0;
    if (greatest) *greatest = kHighestPriority;
  };
  return serve(__func__, body, least, greatest);
}

// A stream's attributes affect only a GPU's speed.
JITKIT_CALL(cudaStreamSetAttribute, void* stream, int attribute, const void* value) {
  return serve(__func__, [&] { streams::require_valid(stream); }, stream, attribute, value);
}

JITKIT_CALL(cudaLaunchHostFunc, void* stream, void (*function)(void*), void* data) {
  const auto body = [&] {
    require(function, kInvalidValue);
    call_in_order(stream, [=] { function(data); });
  };
  return serve(__func__, body, stream, function, data);
}

JITKIT_CALL(cudaStreamAddCallback, void* stream, void (*function)(void*, int, void*), void* data,
            unsigned flags) {
  const auto body = [&] {
    require(function && !flags, kInvalidValue);
    call_in_order(stream, [=] { function(stream, kSuccess, data); });
  };
  return serve(__func__, body, stream, function, data, flags);
}

}  // namespace jitkit::cudart
