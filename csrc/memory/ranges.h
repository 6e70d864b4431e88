// The free parts of an address range. Neighbours are always merged; sizes are multiples of 256.
#pragma once

#include <cstddef>
#include <vector>

#include "memory/size_index.h"

namespace jitkit::memory {

constexpr size_t kNowhere = ~size_t(0);

struct Range {
  size_t start, end;
};

class FreeRanges {
 public:
  explicit FreeRanges(size_t size) : size_(size) { add(0, {0, size}); }

  // These two give an offset, or kNowhere.
  size_t take_best_fit(size_t size);
  size_t take_lowest(size_t size, size_t floor);

  bool take_exactly(Range wanted);  // false if any of it is in use
  void give_back(Range range);
  bool is_free(Range range) const;
  std::vector<Range> in_use() const;

 private:
  static SizeIndex::Hole key_of(Range range) { return {range.end - range.start, range.end}; }
  size_t first_reaching(size_t offset) const;
  void add(size_t index, Range range);
  void remove(size_t index);
  void resize(size_t index, Range range);
  void carve(size_t index, Range wanted);

  size_t size_;
  std::vector<Range> by_address_;  // for some hundreds of holes, faster than a tree
  SizeIndex by_size_;
};

}  // namespace jitkit::memory
