// Decides when a kernel's quick build gives way to its full one. jitkit/jit/tiers.py explains the
// two builds, and chooses the numbers.
#pragma once

#include <atomic>
#include <functional>

#include "drivers/cpu/abi.h"

namespace jitkit::cpu {

// While this is positive, as it is during a measurement, every launch asks for the full build.
inline std::atomic<int> wanting_full_builds{0};

struct Promotion {
  // Returns the full build's entry, or null if it cannot be had just now. Only a thread that is
  // launching the kernel calls this, and never from inside a block.
  std::function<CpuEntry()> build;
  double patience;   // A launch gets the full build once earlier ones took this many nanoseconds.
  double cost;       // A running launch gets it if the blocks that are left would take this many.
  bool has_atomics;  // If so, the order of a launch's blocks may show in its results.
};

// The code that a kernel's next blocks run. Blocks that have started finish on the old code, which
// stays loaded.
class Tiers {
 public:
  Tiers(CpuEntry entry, Promotion promotion)
      : entry(entry), promotion_(std::move(promotion)), is_quick_(bool(promotion_.build)) {}

  bool is_quick() const { return is_quick_.load(std::memory_order_relaxed); }

  void before_launch() {
    if (spent_ >= promotion_.patience || wanting_full_builds > 0) promote();
  }

  bool has_atomics() const { return promotion_.has_atomics; }

  // Some blocks took `nanoseconds`, and `rest` times as many are left. A short time predicts
  // little, since the first blocks fault in their pages.
  void during_launch(double nanoseconds, double rest) {
    if (nanoseconds >= promotion_.cost / 64 && nanoseconds * rest >= promotion_.cost) promote();
  }

  // Two threads may lose one's time here, which only puts the promotion off by a launch.
  void after_launch(double nanoseconds) { spent_ = spent_ + nanoseconds; }

  std::atomic<CpuEntry> entry;

 private:
  void promote() {
    if (const CpuEntry full = promotion_.build()) {
      entry = full;
      is_quick_ = false;
    } else {
      spent_ = -promotion_.cost;  // Asking again at every launch would slow small ones.
    }
  }

  const Promotion promotion_;
  std::atomic<bool> is_quick_;
  std::atomic<double> spent_{0};
};

}  // namespace jitkit::cpu
