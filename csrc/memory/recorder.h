// Records the steps of one arena, and places a step's blocks by a plan made from an earlier one.
//
// A plan only proposes offsets. Each is still taken from the free ranges, so a step that departs
// from its record can waste memory but can never be given a block that is in use.
#pragma once

#include "memory/placement.h"

namespace jitkit::memory {

// Finds a block's entry in the record when the block is freed.
struct Ticket {
  uint32_t step = 0;  // zero for a block that was not recorded
  uint32_t index = 0;
};

class Recorder {
 public:
  size_t take(FreeRanges& ranges, size_t size);  // an offset, or kNowhere
  Ticket note_allocation(Range range, bool in_forward);
  void note_free(Ticket ticket);
  bool end_step(const FreeRanges& ranges, size_t page_size);  // true if it made a new plan

  const std::vector<bool>& planned_pages() const { return pages_; }

 private:
  struct Entry {
    Lifetime life;
    size_t offset;
    bool in_forward;
    bool freed_in_next_step = false;
  };
  struct Slot {
    size_t size;
    std::vector<size_t> offsets;  // two if it overlaps its successor; none if it is never freed
  };

  size_t extend_run(FreeRanges& ranges, size_t size);
  bool followed_plan() const;
  bool repeats_previous_step() const;
  bool may_plan();
  const Entry* freed_predecessor(size_t index) const;
  void make_plan(FreeRanges ranges, size_t page_size);

  std::vector<Entry> record_, previous_;
  uint32_t step_ = 1;
  Time clock_ = 0;
  size_t live_ = 0, peak_live_ = 0;  // of this step's blocks
  size_t run_end_ = 0;

  std::vector<Slot> plan_;
  std::vector<bool> pages_;
  size_t plan_top_ = 0;
  bool departed_ = false;  // a size differed, so the rest of the plan means nothing
  bool blocked_ = false;   // a planned place was in use
  uint32_t wasted_steps_ = 0;
};

}  // namespace jitkit::memory
