// Streams and events. All work runs at once, so they only record what a GPU would have ordered.
#pragma once

#include <c10/core/Stream.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

namespace jitkit::sim::streams {

// For each stream, by its number, the last piece of its work that is known to be finished.
class VectorClock {
 public:
  uint64_t operator[](size_t number) const { return number < times_.size() ? times_[number] : 0; }
  void set(size_t number, uint64_t time) {
    if (number >= times_.size()) times_.resize(number + 1);
    times_[number] = time;
  }
  void join(const VectorClock& other) {
    for (size_t i = other.times_.size(); i--;) set(i, std::max((*this)[i], other[i]));
  }

 private:
  std::vector<uint64_t> times_;
};

struct Queue;

// A graph's capture, which other streams join by waiting for one of its events.
struct Capture {
  Queue* origin = nullptr;  // It is null once the capture has ended.
  bool has_failed = false;
  VectorClock work;  // The last work that each stream gave it.
};

// The state of one stream. It lives as long as the process.
struct Queue {
  c10::Stream stream;
  size_t number;
  VectorClock clock;
  std::shared_ptr<Capture> capture;
};

struct Event {
  std::chrono::steady_clock::time_point time;
  VectorClock clock;
  std::weak_ptr<Capture> capture;
  bool was_captured = false;
};

inline Event& event_at(void* handle) { return *static_cast<Event*>(handle); }

// Guards every queue and capture, and the blocks of ordering.h. No Python runs while it is held.
std::mutex& mutex();

// Only these two expect their caller to hold the mutex.
uint64_t tick(Queue& queue);  // Returns the time of a new piece of work.
bool is_finished_for(const Queue& observer, const Queue& queue, uint64_t time);

c10::Stream from_pool(c10::DeviceIndex device, int priority);
c10::Stream from_handle(c10::DeviceIndex device, uint64_t handle);
int priority_of(c10::StreamId id);
std::string name_of(const Queue& queue);

Queue& queue_of(c10::Stream stream);
Queue& queue_of(c10::DeviceIndex device, uint64_t handle);
Queue& current(c10::DeviceIndex device);
void make_current(c10::Stream stream);

void record(Event& event, Queue& queue);
double milliseconds_between(const Event& start, const Event& end);
void wait(Queue& queue, const Event& event);
void wait(Queue& queue, Queue& other);

// The host waits. `what` names the call, for the error that a capture raises.
void synchronize(const Event& event);
void synchronize(Queue& queue, std::string_view what);
void synchronize_device(c10::DeviceIndex device);

// Warns or throws, as torch.cuda.set_sync_debug_mode has asked.
void flag_synchronization();

void begin_capture(Queue& origin, std::shared_ptr<Capture> capture);
void end_capture(Capture& capture);  // It ends the capture even when it throws.
std::shared_ptr<Capture> capture_of(const Queue& queue);
void check_capture(const Capture& capture);  // Throws if an earlier error has spoiled it.

}  // namespace jitkit::sim::streams
