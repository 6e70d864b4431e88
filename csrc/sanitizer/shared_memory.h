// The history of one block's shared memory, to find races and reads of what nothing wrote.
//
// Each cell keeps its last write and two reads. Most reads are of lines that no thread has written
// since the last barrier, and no write follows before the next. So those are only put in a log,
// which is entered into the cells if a write does come near.
#pragma once

#include <optional>
#include <vector>

#include "sanitizer/abi.h"
#include "sanitizer/ordering.h"

namespace jitkit::sanitizer {

struct Touch {
  uint32_t time;
  uint32_t thread : 10, is_strong : 1, site : 21;
};

// What is wrong with a lane's access: it races with `other`, or else reads unwritten bytes.
struct Hazard {
  uint32_t lane, offset;
  std::optional<Touch> other;
  bool other_wrote;
};

// Some lanes of a warp at one instruction.
struct Visit {
  uint32_t site, warp, lanes;
};

class SharedMemory {
 public:
  static constexpr uint32_t kMostGroups = 4;

  // This thread's, which outlasts launches since clearing it would cost more than many do.
  static SharedMemory& prepared(const Site* sites, char* memory, uint32_t bytes, uint32_t grain);

  void start_block();
  void sync_block();

  // Logs a read whose groups start at these offsets, unless it needs a closer look.
  bool read_quietly(Visit visit, const Pattern& pattern, const uint32_t* firsts);
  std::optional<Hazard> access(Visit visit, const uint32_t* offsets, const char* values);

  Ordering ordering;

 private:
  struct Cell {
    Touch write, reads[2];
    uint32_t agreeing_warps;  // those that wrote the same value, if several threads did
  };
  struct Line {
    uint64_t written;  // a bit for each byte
    uint32_t time;
  };
  struct LoggedRead {
    const Pattern* pattern;
    Visit visit;
    uint32_t time, firsts[kMostGroups];
  };

  bool is_quiet(uint32_t first, uint32_t end) const;
  bool has_written(uint32_t offset, uint32_t bytes) const;
  bool races(Touch earlier, Touch later) const;
  std::optional<Hazard> read(Touch touch, uint32_t offset);
  std::optional<Hazard> write(Touch touch, uint32_t offset, const char* value);
  void note_read(Cell& cell, Touch touch);
  void enter_log();
  void drop_log();

  const Site* sites_;
  char* memory_;
  uint32_t grain_bits_;
  std::vector<Cell> cells_;
  std::vector<Line> lines_;
  std::vector<LoggedRead> log_;
  uint32_t log_first_, log_end_;
};

}  // namespace jitkit::sanitizer
