// The CPU as a device. It runs compiled blocks on worker threads, and a launch returns when done.
#pragma once

#include <map>
#include <optional>

#include "core/error.h"
#include "drivers/cpu/abi.h"
#include "drivers/cpu/promotion.h"
#include "drivers/driver.h"

namespace jitkit::cpu {

Driver& driver();

// What PTX for one model of GPU needs besides Needs. jitkit/model/artifact.py explains the numbers.
struct PtxNeeds {
  uint64_t global_scratch = 0;
  std::optional<Dim3> cluster_dims;
  uint32_t most_cluster = 0;
};

// If there is a `supervisor`, as the sanitizer is, it runs the blocks by calling Run::entry. A
// quick build comes with a `promotion`.
std::shared_ptr<Function> load(Code code, Needs needs, PtxNeeds ptx_needs,
                               CpuEntry supervisor = nullptr, Promotion promotion = {});

// Counts the phases that mbarriers have begun on this thread, so that waiting lanes can sleep.
inline thread_local uint64_t mbarrier_phases = 0;

// The addresses of the functions that compiled code may import, by name.
std::map<std::string, uintptr_t> helpers();

// Stops the interruptible launch, if one is running. A signal handler may call this.
void interrupt();

// A launch in progress, as the imported functions see it.
struct Run : CpuLaunch {
  Run(const CpuLaunch& launch, std::atomic<int32_t>& stopped)
      : CpuLaunch(launch), stopped(stopped) {}

  void fail(const std::string& message, bool is_assertion = false);  // Only the first is kept.

  std::atomic<int32_t>& stopped;
  const std::atomic<CpuEntry>* entry = nullptr;  // The kernel's own.
  BlockFilter* filter = nullptr;
  std::optional<Error> failure;
  mutable std::atomic<bool> deadlocked{false};  // set by the scheduler, before the kernel fails
};

}  // namespace jitkit::cpu
