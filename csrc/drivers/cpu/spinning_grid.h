// Runs a grid whose blocks have spin loops. A block may wait for a later block, which works on a
// GPU that has both resident. So blocks start one at a time, and if no block has started for a
// while, the next block gets an extra thread.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace jitkit::cpu {

class SpinningGrid {
 public:
  SpinningGrid(uint64_t blocks, std::function<void(uint64_t)> run_block)
      : blocks_(blocks), run_block_(std::move(run_block)) {}
  ~SpinningGrid();  // Waits for the extra threads.

  uint64_t started() const { return next_; }
  bool run_next();   // Runs the next block, or returns false if every block has started.
  void note_spin();  // Adds a thread if the grid has stalled.

 private:
  using Clock = std::chrono::steady_clock;

  const uint64_t blocks_;
  const std::function<void(uint64_t)> run_block_;
  std::atomic<uint64_t> next_{0};
  std::mutex mutex_;
  std::condition_variable all_exited_;
  uint64_t next_when_seen_ = 0;
  Clock::time_point seen_at_;
  unsigned extra_threads_ = 0;
};

}  // namespace jitkit::cpu
