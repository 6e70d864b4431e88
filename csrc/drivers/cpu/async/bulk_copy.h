// What a bulk copy reads, writes and signals. The copy and the sanitizer both go by these.
#pragma once

#include "drivers/cpu/abi.h"
#include "drivers/cpu/async/tensor_box.h"

namespace jitkit::async {

inline uint64_t bytes_of(const BulkCopy& copy) {
  return copy.tensor_map ? TensorBox(copy).bytes() : copy.bytes;
}

inline const char* signal_fault(const BulkCopy& copy) {
  const SharedWindow& window = copy.window;
  if (const char* why = shared_fault(window, "the copy's mbarrier", copy.mbarrier, 8, 8, true)) {
    return why;
  }
  if (copy.is_multicast && (!copy.ranks || copy.ranks >> window.blocks)) {
    return fault("the multicast has the mask 0x%x, but the cluster has %u block%s. The copy is",
                 copy.ranks, window.blocks, window.blocks > 1 ? "s" : "");
  }
  if (!copy.is_multicast &&
      place_of(window, copy.mbarrier).rank != place_of(window, copy.target).rank) {
    return "the copy's mbarrier is not in the same block as its destination";
  }
  return nullptr;
}

// Returns why the copy cannot be made, or null. The functions below need a copy with no fault.
inline const char* fault_of(const BulkCopy& copy) {
  if (const char* why = copy.tensor_map ? TensorBox(copy).fault() : nullptr) return why;
  const uint64_t bytes = bytes_of(copy);
  const bool is_bulk = copy.source_space != CopySpace::registers;
  if (is_bulk && bytes % 16) {
    return fault("a bulk copy's size must be a multiple of 16 bytes, but is %u", copy.bytes);
  }
  const uint32_t alignment = copy.tensor_map ? 128 : is_bulk ? 16 : copy.bytes;
  const auto end_fault = [&](const char* what, CopySpace space, int64_t address, bool is_target) {
    if (space == CopySpace::shared) {
      return shared_fault(copy.window, what, address, bytes, alignment, is_target);
    }
    const bool is_misaligned = space == CopySpace::global && address % 16;
    return is_misaligned ? fault("%s in global memory is not aligned to 16 bytes", what) : nullptr;
  };
  const char* why = end_fault("the copy's destination", copy.target_space, copy.target, true);
  if (!why) why = end_fault("the copy's source", copy.source_space, copy.source, false);
  return why || !copy.has_mbarrier ? why : signal_fault(copy);
}

// Calls `visit(shared)` with the start of the shared memory of each block that receives the copy.
template <class Visit>
void each_receiver(const BulkCopy& copy, Visit visit) {
  const uint32_t ranks =
      copy.is_multicast ? copy.ranks : 1u << place_of(copy.window, copy.target).rank;
  each_bit(ranks, [&](uint32_t rank) { visit(pointer_to(copy.window, {rank, 0})); });
}

// Calls `visit(target, source, bytes)` for each contiguous piece. The source is null where a load
// fills in for elements outside the tensor. A store leaves such elements out.
template <class Visit>
void each_piece(const BulkCopy& copy, Visit visit) {
  const auto linear = [&](CopySpace space, int64_t address) {
    return space == CopySpace::shared ? copy.window.base + address
                                      : reinterpret_cast<char*>(address);
  };
  const char* const source = linear(copy.source_space, copy.source);
  if (copy.target_space == CopySpace::shared) {
    const auto start = uint32_t(place_of(copy.window, copy.target).offset);
    each_receiver(copy, [&](char* shared) {
      if (!copy.tensor_map) return void(visit(shared + start, source, size_t{copy.bytes}));
      TensorBox(copy).each_piece(start, [&](uint32_t offset, const char* global, size_t bytes) {
        visit(shared + offset, global, bytes);
      });
    });
  } else if (copy.tensor_map) {
    TensorBox(copy).each_piece(copy.source, [&](uint32_t offset, char* global, size_t bytes) {
      if (global) visit(global, static_cast<const char*>(copy.window.base + offset), bytes);
    });
  } else {
    visit(linear(copy.target_space, copy.target), source, size_t{copy.bytes});
  }
}

// Calls `visit(start, bytes)` for the pieces in global memory, with adjacent ones joined.
template <class Visit>
void each_global_span(const BulkCopy& copy, Visit visit) {
  const bool is_store = copy.target_space == CopySpace::global;
  if (!is_store && copy.source_space != CopySpace::global) return;
  uintptr_t start = 0, end = 0;
  each_piece(copy, [&](const char* target, const char* source, size_t bytes) {
    if (!source) return;
    const auto piece = uintptr_t(is_store ? target : source);
    if (piece != end) {
      if (start != end) visit(start, end - start);
      start = piece;
    }
    end = piece + bytes;
  });
  if (start != end) visit(start, end - start);
}

// Calls `visit(mbarrier, bytes)` for each mbarrier that counts the copy's bytes.
template <class Visit>
void each_signal(const BulkCopy& copy, Visit visit) {
  if (!copy.has_mbarrier) return;
  const int64_t offset = place_of(copy.window, copy.mbarrier).offset;
  each_receiver(copy, [&](char* shared) {
    visit(reinterpret_cast<uint64_t*>(shared + offset), uint32_t(bytes_of(copy)));
  });
}

}  // namespace jitkit::async
