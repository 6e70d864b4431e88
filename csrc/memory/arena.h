// One long range of addresses, with pages mapped only where blocks have needed them.
#pragma once

#include "memory/backing.h"
#include "memory/recorder.h"

namespace jitkit::memory {

// What the arenas of one pool have taken from its backing.
struct Ledger {
  size_t reserved = 0;
  size_t peak_reserved = 0;
  size_t limit = 0;
  size_t backing_calls = 0;
};

class Arena {
 public:
  Arena(Backing& backing, Ledger& ledger);
  ~Arena();
  Arena(const Arena&) = delete;

  Address base() const { return base_; }
  bool is_unused() const { return ranges.is_free({0, size_}); }

  // False if the limit or the device leaves no room.
  bool map(Range range) { return range.end <= mapped_prefix_ || map_missing(range); }
  void release_free_pages(const std::vector<bool>& except = {});

 private:
  bool map_missing(Range range);

  Backing& backing_;
  Ledger& ledger_;
  size_t size_;
  Address base_;
  std::vector<bool> mapped_;
  size_t mapped_prefix_ = 0;  // in bytes

 public:
  FreeRanges ranges;
  Recorder recorder;
};

}  // namespace jitkit::memory
