// The calls for events, which time the host's work and join streams to a capture.
#include "cudart/calls.h"
#include "cudart/python.h"
#include "cudart/stream_state.h"

namespace jitkit::cudart {
namespace {

auto& all_events = *new Handles<Event>;

void record(void* handle, void* stream) {
  Event& event = all_events.at(handle);
  const Stream* own = find_stream(stream);
  if (const auto* torch = machine().torch) {
    order_against_default(stream, false);
    event.of_torch.reset(torch->record_event(streams::device_of(stream), uint64_t(stream)),
                         torch->destroy_event);
  }
  const std::lock_guard lock(capture_mutex);
  event.is_recorded = true;
  event.time = std::chrono::steady_clock::now();
  event.capture = capture_on(own) ? own->capture : nullptr;
  if (event.capture) event.awaited = own->awaited;
}

void join_capture(Stream* stream, const Event& event) {
  const std::lock_guard lock(capture_mutex);
  Capture* own = capture_on(stream);
  Capture* other = event.capture && event.capture->origin ? event.capture.get() : nullptr;
  if (!own && !other) return;
  if (!stream || (own && own != other)) {
    (own ? own : other)->has_failed = true;
    throw Failure{own && other ? kStreamCaptureMerge : kStreamCaptureIsolation};
  }
  if (!own) stream->awaited.clear();
  stream->capture = event.capture;
  for (const auto& [source, count] : event.awaited) {
    stream->awaited[source] = std::max(stream->awaited[source], count);
  }
}

void wait(void* stream, void* handle) {
  const Event& event = all_events.at(handle);
  if (!event.is_recorded) return;
  join_capture(find_stream(stream), event);
  if (!event.of_torch) return;
  check(machine().torch->wait_for_event(streams::device_of(stream), uint64_t(stream),
                                        event.of_torch.get()));
  order_against_default(stream, true);
}

void synchronize(const Event& event) {
  require(!event.capture, kCapturedEvent);
  if (event.of_torch) check(machine().torch->synchronize_event(event.of_torch.get()));
}

float milliseconds_between(const Event& start, const Event& end) {
  for (const Event* event : {&start, &end}) {
    require(event->is_recorded && !(event->flags & kEventDisableTiming), kInvalidResourceHandle);
    synchronize(*event);
  }
  python::note_host_times();
  return std::chrono::duration<float, std::milli>(end.time - start.time).count();
}

}  // namespace

JITKIT_CALL(cudaEventCreate, void** result) {
  return serve(__func__, [&] { give(result, all_events.add({0})); }, result);
}

JITKIT_CALL(cudaEventCreateWithFlags, void** result, unsigned flags) {
  return serve(__func__, [&] { give(result, all_events.add({flags})); }, result, flags);
}

JITKIT_CALL(cudaEventDestroy, void* event) {
  return serve(__func__, [&] { all_events.remove(event); }, event);
}

JITKIT_CALL(cudaEventRecord, void* event, void* stream) {
  return serve(__func__, [&] { record(event, stream); }, event, stream);
}

JITKIT_CALL(cudaEventRecordWithFlags, void* event, void* stream, unsigned flags) {
  const auto body = [&] {
    if (flags) fail(Fault::unsupported, "a graph's external events need a real GPU.");
    record(event, stream);
  };
  return serve(__func__, body, event, stream, flags);
}

JITKIT_CALL(cudaStreamWaitEvent, void* stream, void* event, unsigned flags) {
  const auto body = [&] {
    if (flags) fail(Fault::unsupported, "a graph's external events need a real GPU.");
    wait(stream, event);
  };
  return serve(__func__, body, stream, event, flags);
}

JITKIT_CALL(cudaEventSynchronize, void* event) {
  return serve(__func__, [&] { synchronize(all_events.at(event)); }, event);
}

JITKIT_CALL(cudaEventQuery, void* event) {
  return serve(__func__, [&] { synchronize(all_events.at(event)); }, event);
}

JITKIT_CALL(cudaEventElapsedTime, float* result, void* start, void* end) {
  const auto body = [&] {
    give(result, milliseconds_between(all_events.at(start), all_events.at(end)));
  };
  return serve(__func__, body, result, start, end);
}

}  // namespace jitkit::cudart
