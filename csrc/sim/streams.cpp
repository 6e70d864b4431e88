#include "sim/streams.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "sim/device.h"

namespace jitkit::sim::streams {
namespace {

// As in torch, each device hands out 32 streams of each priority in turn. A stream's id is also its
// handle, and its hexadecimal digits are kPoolBase's, the device, the priority and the turn.
constexpr int kPoolSize = 32, kPriorities = 4;
constexpr c10::StreamId kPoolBase = 0x51000000;

auto& queues = *new std::map<std::pair<c10::DeviceIndex, c10::StreamId>, Queue>;
thread_local Queue* current_queues[INT8_MAX] = {};

// What one thread has waited for counts for all, since threads may tell each other in any way.
VectorClock& host_clock = *new VectorClock;

std::atomic<int> open_captures = 0, sync_debug_mode = 0;

struct CudaError {
  int code;
  const char* text;
};

// These are the CUDA runtime's codes and words, which programs match.
constexpr CudaError kIllegalState{401, "the operation cannot be performed in the present state"},
    kUnsupported{900, "operation not permitted when stream is capturing"},
    kInvalidated{901, "operation failed due to a previous error during capture"},
    kMerge{902, "operation would result in a merge of separate capture sequences"},
    kUnjoined{904, "capturing stream has unjoined work"},
    kIsolation{905, "dependency created on uncaptured work in another stream"},
    kImplicit{906, "operation would make the legacy stream depend on a capturing blocking stream"},
    kCapturedEvent{907, "operation not permitted on an event last recorded in a capturing stream"};

template <class... Parts>
[[noreturn]] void fail(Capture* spoiled, CudaError error, const Parts&... advice) {
  if (spoiled) spoiled->has_failed = true;
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, error.code,
                              c10::str("CUDA error: ", error.text, "\n", advice...));
}

void refuse_in_capture(const Queue& queue, std::string_view what) {
  if (!queue.capture) return;
  fail(queue.capture.get(), kUnsupported, what, " makes the host wait for the GPU, which a graph ",
       "cannot do. Move it out of the capture.");
}

std::shared_ptr<Capture> open_capture_of(const Event& event) {
  std::shared_ptr<Capture> capture = event.capture.lock();
  return capture && capture->origin ? capture : nullptr;
}

}  // namespace

std::mutex& mutex() {
  static std::mutex& only = *[] {  // A forked child still frees tensors.
    const auto unlock = [] { mutex().unlock(); };
    pthread_atfork([] { mutex().lock(); }, unlock, unlock);
    return new std::mutex;
  }();
  return only;
}

uint64_t tick(Queue& queue) {
  const uint64_t time = queue.clock[queue.number] + 1;
  queue.clock.set(queue.number, time);
  if (queue.capture) queue.capture->work.set(queue.number, time);
  return time;
}

bool is_finished_for(const Queue& observer, const Queue& queue, uint64_t time) {
  return time <= observer.clock[queue.number] || time <= host_clock[queue.number];
}

c10::Stream from_pool(c10::DeviceIndex device, int priority) {
  static std::atomic<unsigned> turns[INT8_MAX][kPriorities];
  const int level = -std::clamp(priority, 1 - kPriorities, 0);
  device = resolve_index(device);
  const int turn = turns[device][level]++ % kPoolSize;
  return from_handle(device, kPoolBase | device << 16 | level << 12 | turn << 4);
}

c10::Stream from_handle(c10::DeviceIndex device, uint64_t handle) {
  constexpr uint64_t kPerThreadStream = 2;  // This and 1 are CUDA's names for a default stream.
  return c10::Stream(c10::Stream::UNSAFE, {device_type, resolve_index(device)},
                     handle <= kPerThreadStream ? 0 : handle);
}

int priority_of(c10::StreamId id) { return id >> 24 == kPoolBase >> 24 ? -(id >> 12 & 15) : 0; }

std::string name_of(const Queue& queue) {
  if (!queue.stream.id()) return c10::str("the default stream of ", queue.stream.device());
  std::ostringstream name;
  name << "stream 0x" << std::hex << queue.stream.id() << std::dec;
  return c10::str(name.str(), " of ", queue.stream.device());
}

Queue& queue_of(c10::Stream stream) { return queue_of(stream.device_index(), stream.id()); }

Queue& queue_of(c10::DeviceIndex device, uint64_t handle) {
  const c10::Stream stream = from_handle(device, handle);
  const std::lock_guard lock(mutex());
  const std::pair key(stream.device_index(), stream.id());
  return queues.try_emplace(key, Queue{stream, queues.size(), {}, {}}).first->second;
}

Queue& current(c10::DeviceIndex device) {
  Queue*& queue = current_queues[resolve_index(device)];
  return *(queue ? queue : queue = &queue_of(device, 0));
}

void make_current(c10::Stream stream) {
  Queue& queue = queue_of(stream);
  current_queues[queue.stream.device_index()] = &queue;
}

void record(Event& event, Queue& queue) {
  const std::lock_guard lock(mutex());
  event = {std::chrono::steady_clock::now(), queue.clock, queue.capture, bool(queue.capture)};
}

double milliseconds_between(const Event& start, const Event& end) {
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

void wait(Queue& queue, const Event& event) {
  const std::lock_guard lock(mutex());
  const std::shared_ptr<Capture> capture = open_capture_of(event);
  if (queue.capture && !capture) {
    fail(queue.capture.get(), kIsolation, "The capture on ", name_of(queue), " waits for work ",
         "from outside it. Wait before the capture begins, or make the other stream join it first ",
         "with other.wait_stream(capturing).");
  }
  if (queue.capture && queue.capture != capture) {
    fail(queue.capture.get(), kMerge, "The two streams are capturing different graphs.");
  }
  if (capture && !queue.stream.id()) {
    fail(capture.get(), kImplicit, "The default stream cannot join a capture. In a backward pass, ",
         "this means that an autograd graph made on the default stream is still alive. Warm up on ",
         "a side stream, or delete the earlier outputs.");
  }
  queue.capture = capture;
  queue.clock.join(event.clock);
}

void wait(Queue& queue, Queue& other) {
  Event event;
  record(event, other);
  wait(queue, event);
}

void synchronize(const Event& event) {
  const std::lock_guard lock(mutex());
  if (event.was_captured) {
    fail(open_capture_of(event).get(), kCapturedEvent, "Such an event only orders the graph's ",
         "own work. To wait for a graph or time it, record events around replay().");
  }
  host_clock.join(event.clock);
}

void synchronize(Queue& queue, std::string_view what) {
  const std::lock_guard lock(mutex());
  refuse_in_capture(queue, what);
  host_clock.join(queue.clock);
}

void synchronize_device(c10::DeviceIndex device) {
  device = resolve_index(device);
  const std::lock_guard lock(mutex());
  for (const auto& [key, queue] : queues) {
    if (key.first != device) continue;
    refuse_in_capture(queue, "torch.cuda.synchronize()");
    host_clock.join(queue.clock);
  }
}

void flag_synchronization() {
  constexpr int kWarn = 1, kError = 2;
  TORCH_CHECK(sync_debug_mode != kError, "called a synchronizing CUDA operation");
  if (sync_debug_mode == kWarn) TORCH_WARN("called a synchronizing CUDA operation");
}

void begin_capture(Queue& origin, std::shared_ptr<Capture> capture) {
  TORCH_CHECK(origin.stream.id(),
              "CUDA graphs must be captured on a non-default stream. (However, after capture, it's "
              "ok to replay them on the default stream.)");
  const std::lock_guard lock(mutex());
  if (origin.capture) fail(nullptr, kIllegalState, "This stream is capturing a graph already.");
  capture->origin = &origin;
  origin.capture = std::move(capture);
  ++open_captures;
}

void end_capture(Capture& capture) {
  const std::lock_guard lock(mutex());
  const Queue *origin = std::exchange(capture.origin, nullptr), *unjoined = nullptr;
  --open_captures;
  for (auto& [key, queue] : queues) {
    if (queue.capture.get() != &capture) continue;
    if (origin->clock[queue.number] < capture.work[queue.number]) unjoined = &queue;
    queue.capture = nullptr;
  }
  check_capture(capture);
  if (!unjoined) return;
  fail(&capture, kUnjoined, "The capture ends before it has waited for ", name_of(*unjoined),
       ". Call torch.cuda.current_stream().wait_stream(that_stream) at its end.");
}

std::shared_ptr<Capture> capture_of(const Queue& queue) {
  if (!open_captures) return nullptr;
  const std::lock_guard lock(mutex());
  return queue.capture;
}

void check_capture(const Capture& capture) {
  if (capture.has_failed) fail(nullptr, kInvalidated, "The first error names the cause.");
}

JITKIT_EXPORT double jitkit_sim_milliseconds(const Event* start, const Event* end) {
  return milliseconds_between(*start, *end);
}

JITKIT_EXPORT int jitkit_sim_stream_priority(c10::StreamId id) { return priority_of(id); }
JITKIT_EXPORT int jitkit_sim_sync_debug_mode() { return sync_debug_mode; }
JITKIT_EXPORT void jitkit_sim_set_sync_debug_mode(int mode) { sync_debug_mode = mode; }

}  // namespace jitkit::sim::streams
