#include "launch/cpu.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "launch/error.h"
#include "launch/workers.h"

namespace jitkit::cpu {
namespace {

constexpr size_t kAlignment = 128;
constexpr uint32_t kMaxShared = 227 * 1024;  // an H100's
constexpr float kWorthWakingNanoseconds = 30'000;

// This thread's, grown as needed; null if memory has run out.
void* workspace(size_t bytes) {
  thread_local std::unique_ptr<void, decltype(&std::free)> memory(nullptr, std::free);
  thread_local size_t capacity = 0;
  if (!memory || bytes > capacity) {
    capacity = (bytes / kAlignment + 1) * kAlignment;
    memory.reset(std::aligned_alloc(kAlignment, capacity));
  }
  return memory.get();
}

class CpuFunction final : public Function {
 public:
  CpuFunction(CpuEntry entry, std::shared_ptr<void> code, Needs needs)
      : Function(std::move(needs)), entry_(entry), code_(std::move(code)) {}

  void launch(const Launch& launch) override {
    if (launch.shared > kMaxShared) {
      fail(Fault::launch, "the launch needs ", launch.shared, " bytes of dynamic shared memory, ",
           "but the CPU device allows ", kMaxShared,
           ", as the largest GPUs do. Use smaller tiles.");
    }
    if (launch.cluster.volume() > 1) {
      fail(Fault::unsupported, "the CPU device has no thread block clusters. Leave cluster= out.");
    }
    std::vector<const void*> constants;
    for (const Symbol& symbol : needs.constants) {
      constants.push_back(launch.constants + symbol.offset);
    }
    Run run;
    const Dim3 grid = launch.grid;
    static_cast<CpuLaunch&>(run) = {
        launch.params, constants.data(), &run.stopped, {grid.x, grid.y, grid.z}, launch.shared};
    spread(run, grid.volume());
    if (run.stopped) throw Error(Fault::launch, run.failure);
  }

 private:
  void run_blocks(Run& run, uint64_t first, uint64_t last) const {
    void* memory = workspace(needs.scratch + run.dynamic_shared + kSharedMargin);
    if (!memory) return run.fail("out of memory for a worker's registers and tiles.");
    entry_(&run, memory, first, last);
  }

  void spread(Run& run, uint64_t blocks) {
    if (blocks == 1) return run_blocks(run, 0, 1);
    const auto start = std::chrono::steady_clock::now();
    const bool small = blocks * block_nanoseconds_ < kWorthWakingNanoseconds;
    const uint64_t threads = small ? 1 : std::min<uint64_t>(thread_count(), blocks);
    if (threads == 1) {
      run_blocks(run, 0, blocks);
    } else {
      const uint64_t chunk = std::max<uint64_t>(1, blocks / (16 * threads));
      std::atomic<uint64_t> next{0};
      run_together(threads - 1, [&] {
        for (uint64_t first; !run.stopped && (first = next.fetch_add(chunk)) < blocks;) {
          run_blocks(run, first, std::min(first + chunk, blocks));
        }
      });
    }
    const std::chrono::duration<float, std::nano> spent = std::chrono::steady_clock::now() - start;
    block_nanoseconds_ = spent.count() * threads / blocks;
  }

  const CpuEntry entry_;
  const std::shared_ptr<void> code_;
  std::atomic<float> block_nanoseconds_{kWorthWakingNanoseconds};  // as of the last launch
};

}  // namespace

void Run::fail(std::string message) {
  if (!stopped.exchange(1)) failure = std::move(message);
}

std::shared_ptr<Function> load(CpuEntry entry, std::shared_ptr<void> code, Needs needs) {
  return std::make_shared<CpuFunction>(entry, std::move(code), std::move(needs));
}

}  // namespace jitkit::cpu
