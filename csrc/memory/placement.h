// Gives offsets to blocks whose lifetimes are known, so that they touch few pages.
#pragma once

#include <cstdint>

#include "memory/ranges.h"

namespace jitkit::memory {

using Time = uint32_t;  // counts a step's allocations and frees
constexpr Time kNever = ~Time(0);

struct Lifetime {
  size_t size;
  Time born = 0;
  Time dies = kNever;
  Time lingers = 0;  // how far into the next step it lives
};

struct Placement {
  std::vector<size_t> offsets;  // one for each lifetime
  std::vector<bool> pages;      // those that a block or an obstacle touches
};

Placement place(const std::vector<Lifetime>& blocks, const std::vector<Range>& obstacles,
                size_t page_size);

}  // namespace jitkit::memory
