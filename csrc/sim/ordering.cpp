#include "sim/ordering.h"

#include <deque>
#include <map>

#include "sim/device.h"
#include "sim/graphs.h"
#include "sim/heap.h"

namespace jitkit::sim::ordering {
namespace {

using streams::Queue;

// Forgetting the oldest can hide a race, but never invents one.
constexpr size_t kMostUses = 32, kMostBusyBlocks = 32;

struct Use {
  Access access;
  const Queue* queue;
  uint64_t time;
  uint64_t replay;  // Within one replay, the next two take the place of the last two.
  const Queue* branch;
  uint64_t branch_time;
  bool is_of_freed_tensor = false;
};

struct Block {
  size_t size;
  uint64_t serial;
  const Queue* owner;  // The stream that was current when it was allocated.
  bool is_in_pool;
  int holders = 1;  // Its storage counts as one, and so does each graph.
  std::vector<const Queue*> recorded = {};
  std::vector<Use> uses = {};
};

auto& blocks = *new std::map<uintptr_t, Block>;

// Blocks that were freed while another stream might still use them. torch's allocator would give
// such a block to its own stream's next tensor of that size, so that tensor inherits the uses.
auto& busy_blocks = *new std::deque<Block>;

std::pair<const uintptr_t, Block>* find_block(uintptr_t address) {
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
}

bool is_ordered(const Use& earlier, const Position& position) {
  if (position.replay && earlier.replay == position.replay) {
    return earlier.branch_time <= position.branch->clock[earlier.branch->number];
  }
  return streams::is_finished_for(*position.queue, *earlier.queue, earlier.time);
}

// Answers true only where the two surely reach the same byte.
bool conflict(const Access& a, const Access& b) {
  if (a.action == b.action && a.action != Action::write) return false;
  if (a.is_partial) return !b.is_partial && b.span.covers(a.span);
  return b.is_partial ? a.span.covers(b.span) : a.span.overlaps(b.span);
}

// Whether all that conflicts with the earlier access conflicts with the later one too.
bool supersedes(const Access& later, const Access& earlier) {
  if (later.action != Action::write && later.action != earlier.action) return false;
  if (!later.is_partial) return later.span.covers(earlier.span);
  return earlier.is_partial && earlier.span.covers(later.span);
}

std::string describe(const Use& earlier, const Use& later) {
  const bool is_in_graph = later.replay && earlier.replay == later.replay;
  const auto place = [&](const Use& use) {
    return c10::str(use.replay && !is_in_graph ? " in a graph's replay on " : " on ",
                    streams::name_of(is_in_graph ? *use.branch : *use.queue));
  };
  const std::string now = c10::str(later.access.action == Action::read ? "reads '" : "writes '",
                                   later.access.role, "'", place(later));
  if (earlier.is_of_freed_tensor) {
    return c10::str(
        "stream race: it ", now, ", in memory that torch's allocator can reuse from a freed ",
        "tensor. ", earlier.access.actor, " used that tensor as '", earlier.access.role, "'",
        place(earlier),
        ", and may still be running. Call tensor.record_stream(that_stream) before ",
        "the tensor is freed, or keep it alive until this stream has waited for that one.");
  }
  return c10::str("stream race", is_in_graph ? " between a graph's captured streams" : "", ": it ",
                  now, ", but nothing orders that after ", earlier.access.actor, ", which ",
                  earlier.access.action == Action::read ? "read" : "wrote", " the same memory as '",
                  earlier.access.role, "'", place(earlier),
                  ". Call this_stream.wait_stream(that_stream) ",
                  "between the two, or wait for an event that is recorded after the first.");
}

void inherit_uses(uintptr_t start, Block& block) {
  const auto found = std::find_if(busy_blocks.begin(), busy_blocks.end(), [&](const Block& busy) {
    return busy.owner == block.owner && busy.size == block.size;
  });
  if (found == busy_blocks.end()) return;
  block.uses = std::move(found->uses);
  busy_blocks.erase(found);
  for (Use& use : block.uses) {
    use.access = {Span(start, block.size), Action::read, false, use.access.actor, use.access.role};
    use.is_of_freed_tensor = true;
  }
}

void keep_if_busy(Block& block) {
  std::erase_if(block.uses, [&](const Use& use) {
    return streams::is_finished_for(*block.owner, *use.queue, use.time) ||
           std::count(block.recorded.begin(), block.recorded.end(), use.queue);
  });
  if (block.uses.empty() || block.is_in_pool) return;
  if (busy_blocks.size() == kMostBusyBlocks) busy_blocks.pop_back();
  busy_blocks.push_front(std::move(block));
}

}  // namespace

std::string note(const Position& position, c10::ArrayRef<Access> accesses) {
  const std::lock_guard lock(streams::mutex());
  const uint64_t time = streams::tick(*position.queue);
  const Queue* branch = position.branch ? position.branch->queue : nullptr;
  const uint64_t branch_time = branch ? position.branch->clock[branch->number] : 0;
  for (const Access& access : accesses) {
    auto* found = find_block(access.span.start());
    if (!found) continue;
    std::vector<Use>& uses = found->second.uses;
    Use now{access, position.queue, time, position.replay, branch, branch_time};
    for (auto use = uses.begin(); use != uses.end();) {
      if (is_ordered(*use, position)) {
        use = supersedes(access, use->access) ? uses.erase(use) : use + 1;
      } else if (conflict(use->access, access)) {
        const std::string race = describe(*use, now);
        uses.erase(use);  // A program that catches the error can go on.
        return race;
      } else {
        ++use;
      }
    }
    if (uses.size() == kMostUses) uses.erase(uses.begin());
    uses.push_back(std::move(now));
  }
  return {};
}

void add_block(void* address, size_t nbytes) {
  if (!is_cuda() || !address) return;
  static uint64_t serials = 0;
  const Queue& owner = streams::current(-1);
  const std::shared_ptr<streams::Capture> capture = streams::capture_of(owner);
  BlockId id{uintptr_t(address), 0};
  {
    const std::lock_guard lock(streams::mutex());
    Block& block = blocks[id.start] = {nbytes, id.serial = ++serials, &owner, bool(capture)};
    if (!capture) return inherit_uses(id.start, block);
  }
  graphs::keep_memory(*capture, id.start, "", "");
}

void free_block(void* address) {
  if (is_cuda()) {
    const std::lock_guard lock(streams::mutex());
    if (const auto found = blocks.find(uintptr_t(address)); found != blocks.end()) {
      if (--found->second.holders) return;
      keep_if_busy(found->second);
      blocks.erase(found);
    }
  }
  heap::free(address);
}

void record_stream(const void* address, c10::Stream stream) {
  if (!is_cuda()) return;
  const Queue* queue = &streams::queue_of(stream);
  const std::lock_guard lock(streams::mutex());
  auto* found = find_block(uintptr_t(address));
  if (!found) return;
  std::vector<const Queue*>& recorded = found->second.recorded;
  if (!std::count(recorded.begin(), recorded.end(), queue)) recorded.push_back(queue);
}

std::optional<BlockId> block_at(uintptr_t address) {
  const std::lock_guard lock(streams::mutex());
  const auto* found = find_block(address);
  return found ? std::optional(BlockId{found->first, found->second.serial}) : std::nullopt;
}

bool is_live(BlockId block) { return block_at(block.start) == block; }

bool hold(BlockId block) {
  const std::lock_guard lock(streams::mutex());
  auto* found = find_block(block.start);
  return found && found->second.is_in_pool && ++found->second.holders;
}

void release(BlockId block) { free_block(reinterpret_cast<void*>(block.start)); }

}  // namespace jitkit::sim::ordering
