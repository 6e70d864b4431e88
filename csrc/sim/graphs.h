// CUDA graphs. A capture records work without running it, and a replay runs it on the same memory.
#pragma once

#include <functional>
#include <map>

#include "sim/work.h"

namespace jitkit::sim::graphs {

struct Node {
  ordering::Branch branch;
  // It is empty for a launch of jitkit's, which jitkit/sim/graphs.py keeps and runs.
  std::function<void(const ordering::Position&)> run;
};

// As on a real GPU, captured operators draw at fixed distances from the generator's offset, and
// each replay advances the offset past them all.
struct Draws {
  void seek(uint64_t distance) {
    const std::lock_guard lock(generator.mutex());
    generator.set_offset(base + distance);
  }

  at::Generator generator;
  uint64_t base;  // The offset at the start of the capture, or of the latest replay.
  uint64_t total = 0;
};

struct Graph : streams::Capture {
  int64_t id;
  c10::DeviceIndex device;
  std::mutex mutex;  // Autograd's threads add to a capture too.
  std::vector<Node> nodes;
  std::map<const void*, Draws> draws;  // There is one for each state of a generator.
  std::vector<ordering::BlockId> held;
  // Each block that the graph uses, with its first use, or with an empty string if it is held.
  std::map<ordering::BlockId, std::string> memory;
};

void register_graphs();

// Holds the block at this address if it is a graph's own, and else checks it before each replay.
void keep_memory(streams::Capture& capture, uintptr_t address, std::string_view actor,
                 std::string_view role);
void add_node(streams::Capture& capture, streams::Queue& queue, decltype(Node::run) run);

// Copies bytes at once, or at each replay if the current stream is capturing.
void copy_bytes(void* to, const void* from, size_t count);

// The position of the launch at which this thread's replay has paused.
const ordering::Position& paused_position();

// capturing.cpp. Replaces the arguments on the stack with results that hold no values yet.
void capture_operator(streams::Capture& capture, streams::Queue& queue, work::Kernel* kernel,
                      const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack);

}  // namespace jitkit::sim::graphs
