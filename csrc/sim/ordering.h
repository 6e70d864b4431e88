// Finds two uses of the same bytes that nothing orders, and that would race on a real GPU. Each
// block of the simulated GPU remembers its latest uses, with the stream and the time of each.
#pragma once

#include <optional>
#include <string>

#include "sim/spans.h"
#include "sim/streams.h"

namespace jitkit::sim::ordering {

enum class Action { read, write, atomic };

struct Access {
  Span span;
  Action action;
  bool is_partial;  // It reaches only some of the span's bytes, as an indexing operator does.
  // The operator or kernel, and its parameter. Both strings must last as long as the process.
  const char *actor, *role;
};

// The place of one piece of work among the streams that a graph captured.
struct Branch {
  const streams::Queue* queue;
  streams::VectorClock clock;
};

// Where a piece of work runs. Only work in a replay has the last two.
struct Position {
  streams::Queue* queue;
  uint64_t replay = 0;
  const Branch* branch = nullptr;
};

// Records one piece of work. Returns the description of a race, or an empty string.
std::string note(const Position& position, c10::ArrayRef<Access> accesses);

// The allocator calls these two, and the second takes the place of heap::free.
void add_block(void* address, size_t nbytes);
void free_block(void* address);

void record_stream(const void* address, c10::Stream stream);

// Tells a block from a later one at the same address.
struct BlockId {
  uintptr_t start;
  uint64_t serial;
  auto operator<=>(const BlockId&) const = default;
};

std::optional<BlockId> block_at(uintptr_t address);
bool is_live(BlockId block);

// A block that was allocated in a capture stays valid while a graph holds it, as in torch's private
// pools. `hold` returns false for any other block.
bool hold(BlockId block);
void release(BlockId block);

}  // namespace jitkit::sim::ordering
