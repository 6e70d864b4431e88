// What the runtime keeps for the streams, events and captures that the host code has made.
#pragma once

#include <chrono>
#include <mutex>
#include <set>

#include "cudart/failures.h"
#include "cudart/streams.h"

namespace jitkit::cudart {

// The objects of one type whose addresses are valid handles.
template <class T>
class Handles {
 public:
  T* add(T object) {
    T* handle = new T(std::move(object));
    const std::lock_guard lock(mutex_);
    return *live_.insert(handle).first;
  }
  T* find(const void* handle) {
    const std::lock_guard lock(mutex_);
    const auto found = live_.find(static_cast<T*>(const_cast<void*>(handle)));
    return found == live_.end() ? nullptr : *found;
  }
  T& at(const void* handle) {
    T* object = find(handle);
    require(object, kInvalidResourceHandle);
    return *object;
  }
  void remove(const void* handle) {
    const std::unique_ptr<T> object(&at(handle));
    const std::lock_guard lock(mutex_);
    live_.erase(object.get());
  }

 private:
  std::mutex mutex_;
  std::set<T*> live_;
};

struct Stream;

// For each stream in a capture, how many of its nodes are known to be finished.
using Progress = std::map<const Stream*, size_t>;

struct Capture {
  Graph graph;
  Stream* origin;  // It is null once the capture has ended.
  uint64_t id;
  bool is_relaxed, has_failed = false;
  Progress submitted = {};
};

struct Stream {
  int device;
  unsigned flags;
  int priority;
  std::shared_ptr<Capture> capture = nullptr;
  Progress awaited = {};
};

struct Event {
  unsigned flags;
  bool is_recorded = false;
  std::chrono::steady_clock::time_point time = {};
  std::shared_ptr<void> of_torch = nullptr;
  std::shared_ptr<Capture> capture = nullptr;
  Progress awaited = {};
};

// These are never destroyed, because a library's static destructors may still make calls.
inline auto& all_streams = *new Handles<Stream>;
inline auto& all_graphs = *new Handles<Graph>;
inline auto& capture_mutex = *new std::mutex;  // It guards each Capture, and what refers to one.
inline auto& open_captures = *new std::set<std::shared_ptr<Capture>>;

// Returns the runtime's own stream, or null for a default stream or one of torch's.
Stream* find_stream(void* handle);

// Throws the status of a hook of torch's simulated GPU, if it has failed.
inline void check(int status) { require(!status, Status(status)); }

// The runtime's own capture that the stream, if any, is in. The caller holds `capture_mutex`.
Capture* capture_on(const Stream* stream);
// The id of the graph that torch's simulated GPU is capturing on the stream, or zero.
int64_t torchs_capture_on(void* handle);

// A blocking stream waits for the default stream, which in turn waits for it. Only torch's
// simulated GPU needs to be told.
void order_against_default(void* handle, bool is_after_work);

}  // namespace jitkit::cudart
