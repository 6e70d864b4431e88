// The CPU device's threads.
#pragma once

#include <functional>

namespace jitkit::cpu {

// How many threads a launch may use, the caller's included.
unsigned thread_count();

// Calls `work` on the calling thread and on up to `helpers` others, and returns once all have
// finished. Helpers that are busy or slow to wake are skipped, so `work` must claim its own share.
void run_together(unsigned helpers, const std::function<void()>& work);

}  // namespace jitkit::cpu
