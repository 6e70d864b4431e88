#include "drivers/cpu/cpu.h"

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "drivers/cpu/cluster.h"
#include "drivers/cpu/cluster_launch.h"
#include "drivers/cpu/crashes.h"
#include "drivers/cpu/spinning_grid.h"
#include "drivers/cpu/workers.h"

namespace jitkit::cpu {
namespace {

constexpr uint32_t kMaxShared = 227 * 1024;  // An H100's limit.
constexpr float kWorthWakingNanoseconds = 30'000;
constexpr uint64_t kRounds = 16;  // The chunks that each thread takes of a large grid.

using Clock = std::chrono::steady_clock;
using Memory = std::unique_ptr<void, decltype(&std::free)>;

// This flag is global, because a signal may arrive on any thread at any time.
std::atomic<int32_t> interruptible_stop{0};

float nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<float, std::nano>(Clock::now() - start).count();
}

// Suspends the flushing of subnormals, which torch.set_flush_denormal and some libraries turn on.
class ExactArithmetic {
 public:
  ExactArithmetic() {
    const volatile float tiny = std::numeric_limits<float>::denorm_min();
    flushes_ = tiny + tiny == 0 && !std::fegetenv(&saved_);
    if (flushes_) std::fesetenv(FE_DFL_ENV);
  }
  ~ExactArithmetic() {
    if (flushes_) std::fesetenv(&saved_);
  }

 private:
  bool flushes_;
  std::fenv_t saved_;
};

// Returns the calling thread's workspace, grown as needed, or null if memory has run out.
void* workspace(size_t bytes) {
  thread_local Memory memory(nullptr, std::free);
  thread_local size_t capacity = 0;
  if (!memory || bytes > capacity) {
    capacity = (bytes / kSharedAlignment + 1) * kSharedAlignment;
    memory.reset(std::aligned_alloc(kSharedAlignment, capacity));
  }
  return memory.get();
}

// Allocates the global memory in which Triton's PTX builds its tensor maps, and passes its address
// as the second parameter from the end.
Memory global_scratch(uint64_t bytes_per_block, const Launch& launch) {
  Memory memory(nullptr, std::free);
  if (!bytes_per_block) return memory;
  const size_t per_block = bytes_per_block + -bytes_per_block % kWorkspaceAlignment;
  size_t bytes;
  if (!__builtin_mul_overflow(per_block, launch.grid.volume(), &bytes)) {
    memory.reset(std::aligned_alloc(kWorkspaceAlignment, bytes));
  }
  const void* const address = memory.get();
  if (!address) fail(Fault::launch, "out of memory for the grid's scratch. Use fewer programs.");
  std::memcpy(launch.param_addresses[launch.slots->size() - 2], &address, sizeof address);
  return memory;
}

uint64_t threads_for(uint64_t blocks, const Processors& processors, unsigned most_threads) {
  return std::min<uint64_t>({processors.count(), most_threads ? most_threads : blocks, blocks});
}

class CpuFunction final : public Function {
 public:
  CpuFunction(Code code, Needs needs, PtxNeeds ptx_needs, CpuEntry supervisor, Promotion promotion)
      : Function(std::move(needs)),
        ptx_needs_(ptx_needs),
        supervisor_(supervisor),
        tiers_(reinterpret_cast<CpuEntry>(code.get()), std::move(promotion)),
        code_(std::move(code)),
        crash_report_(this->needs.entry) {}

  void launch(const Launch& launch) override {
    if (!tiers_.is_quick()) return run_grid(launch);
    tiers_.before_launch();
    const auto start = Clock::now();
    run_grid(launch);
    tiers_.after_launch(nanoseconds_since(start));
  }

 private:
  void run_grid(const Launch& launch) {
    const uint64_t shared = uint64_t{launch.shared} + needs.static_shared;
    if (needs.shared_limit && shared > needs.shared_limit) {
      fail(Fault::launch, "the block needs ", shared, " bytes of shared memory (",
           needs.static_shared, " static and ", launch.shared, " dynamic), but the simulated GPU ",
           "has room for ", needs.shared_limit, ". Use smaller tiles, or a smaller shared=.");
    }
    if (shared > kMaxShared) {
      fail(Fault::launch, "the launch needs ", launch.shared,
           " bytes of dynamic shared memory and ", needs.static_shared,
           " of static, but the CPU device allows ", kMaxShared,
           ", as the largest GPUs do. Use smaller tiles.");
    }
    const Dim3 cluster = cluster_of(launch, ptx_needs_);
    const Memory scratch = global_scratch(ptx_needs_.global_scratch, launch);
    std::vector<const void*> constants;
    for (const Constant& symbol : needs.constants) {
      constants.push_back(launch.variables ? launch.variables[constants.size()].address
                                           : launch.constants + symbol.offset);
    }
    std::atomic<int32_t> own_stop;
    std::atomic<int32_t>& stop = launch.interruptible ? interruptible_stop : own_stop;
    stop.store(0, std::memory_order_relaxed);
    const Dim3 grid = launch.grid;
    Run run({launch.params, constants.data(), &stop, {grid.x, grid.y, grid.z}, launch.shared},
            stop);
    run.has_clusters = cluster.x != 0;
    run.cluster[0] = std::max(cluster.x, 1u);
    run.cluster[1] = std::max(cluster.y, 1u);
    run.cluster[2] = std::max(cluster.z, 1u);
    run.entry = &tiers_.entry;
    run.sample = launch.sample;
    run.filter = launch.filter;
    // From here on, a whole cluster counts as one block.
    const uint64_t blocks = run.has_clusters ? grid.volume() / cluster.volume() : grid.volume();
    if (launch.cooperative) {
      run_all_at_once(run, blocks);
    } else if (needs.spins && blocks > 1) {
      run_spinning(run, blocks, launch.most_threads);
    } else {
      spread(run, blocks, launch.most_threads);
    }
    if (stop) throw run.failure.value_or(Error(Fault::launch, "it was interrupted."));
  }

  CpuEntry entry() const { return supervisor_ ? supervisor_ : tiers_.entry.load(); }

  void run_blocks(Run& run, uint64_t first, uint64_t last) const {
    const size_t bytes = needs.scratch + run.dynamic_shared + kSharedMargin;
    const ExactArithmetic exact;
    const CrashReport::Running running(crash_report_);
    if (const uint32_t size = run.cluster[0] * run.cluster[1] * run.cluster[2]; size > 1) {
      if (bytes > kClusterStride) {
        return run.fail(
            "a block of a cluster may have 16 MB of local memory on the CPU device. "
            "Use smaller local arrays.");
      }
      while (first < last && !run.stopped) run_cluster(run, first++, size);
    } else if (void* memory = workspace(bytes)) {
      run_filtered(run, memory, first, last);
    } else {
      run.fail("out of memory for a worker's registers and tiles.");
    }
  }

  void run_cluster(Run& run, uint64_t number, uint32_t size) const {
    Cluster cluster(size);
    Run own(run, run.stopped);
    own.entry = run.entry;
    own.running_cluster = &cluster;
    const bool has_run = cluster.run([&](uint32_t rank, void* memory) {
      const uint64_t block = block_in_grid(own, number, rank);
      entry()(&own, memory, block, block + 1);
    });
    if (!has_run) run.fail("out of memory for the blocks of a cluster.");
    if (own.failure) run.failure = std::move(own.failure);
  }

  void run_filtered(Run& run, void* memory, uint64_t first, uint64_t last) const {
    if (!run.filter) return entry()(&run, memory, first, last);
    while (first < last && !run.stopped) {
      const auto [start, end] = run.filter->next_run(first, last);
      if (start < end) entry()(&run, memory, start, end);
      first = end;
    }
  }

  // Any block may wait for any other, so each gets a thread.
  void run_all_at_once(Run& run, uint64_t blocks) const {
    if (blocks > kMostBlocksAtOnce) {
      fail(Fault::launch, "a cooperative launch has ", blocks, " blocks, but the CPU device holds ",
           kMostBlocksAtOnce, " at once. Use fewer, with a grid-stride loop.");
    }
    alignas(64) char barrier[64] = {};
    run.grid_barrier = barrier;
    run_each_on_a_thread(
        blocks, [&](uint64_t block) { run_blocks(run, block, block + 1); },
        [&] { run.fail("the system has too few threads for this cooperative grid."); });
  }

  void run_spinning(Run& run, uint64_t blocks, unsigned most_threads) {
    SpinningGrid spinning_grid(blocks, [&](uint64_t block) { run_blocks(run, block, block + 1); });
    run.spinning_grid = &spinning_grid;
    const Processors processors;
    const uint64_t threads = is_small(blocks) ? 1 : threads_for(blocks, processors, most_threads);
    const auto start = Clock::now();
    in_rounds(
        run, 0, blocks, threads, std::max(threads, blocks / kRounds), [&](uint64_t, uint64_t end) {
          run_together(threads - 1, processors, [&] {
            while (!run.stopped && spinning_grid.started() < end && spinning_grid.run_next()) {
            }
          });
        });
    record_block_time(nanoseconds_since(start) * threads / blocks);
  }

  // Wakes workers only if the grid is worth it. The previous launch's time per block predicts that,
  // and timing the first eighth of a small grid checks the prediction.
  void spread(Run& run, uint64_t blocks, unsigned most_threads) {
    if (blocks == 1) return run_blocks(run, 0, 1);
    uint64_t done = 0;
    if (is_small(blocks)) {
      done = (blocks + 7) / 8;
      const auto start = Clock::now();
      run_blocks(run, 0, done);
      record_block_time(nanoseconds_since(start) / done);
      if (is_small(blocks - done)) return run_blocks(run, done, blocks);
    }
    const uint64_t rest = blocks - done;
    const Processors processors;
    const uint64_t threads = threads_for(rest, processors, most_threads);
    const uint64_t chunk = std::max<uint64_t>(1, rest / (kRounds * threads));
    // A kernel may interleave the blocks of one chunk. One thread gives atomics a fixed order, so
    // it must have the same chunks with either build.
    const uint64_t least = threads == 1 && tiers_.has_atomics() ? chunk : threads;
    in_rounds(run, done, blocks, least, chunk * threads, [&](uint64_t begin, uint64_t end) {
      const uint64_t step = std::clamp<uint64_t>((end - begin) / threads, 1, chunk);
      std::atomic<uint64_t> next{begin};
      run_together(threads - 1, processors, [&] {
        for (uint64_t first; !run.stopped && (first = next.fetch_add(step)) < end;) {
          const auto start = Clock::now();
          run_blocks(run, first, std::min(first + step, end));
          if (first == begin) record_block_time(nanoseconds_since(start) / step);
        }
      });
    });
  }

  // A quick build runs in rounds that grow from `size` blocks to `most`, so that a long launch can
  // go on with the full build.
  template <class Round>
  void in_rounds(Run& run, uint64_t first, uint64_t last, uint64_t size, uint64_t most,
                 Round round) {
    for (; tiers_.is_quick() && last - first > size; size = std::min(4 * size, most)) {
      const auto start = Clock::now();
      round(first, first + size);
      if (run.stopped) return;
      first += size;
      try {
        tiers_.during_launch(nanoseconds_since(start), double(last - first) / size);
      } catch (...) {
        run.stopped = 1;  // Blocks on other threads may be waiting for those that will not start.
        throw;
      }
    }
    round(first, last);
  }

  bool is_small(uint64_t blocks) const {
    return blocks * block_nanoseconds_ < kWorthWakingNanoseconds;
  }

  void record_block_time(float nanoseconds) {
    block_nanoseconds_.store(nanoseconds, std::memory_order_relaxed);
  }

  const PtxNeeds ptx_needs_;
  const CpuEntry supervisor_;
  Tiers tiers_;
  const Code code_;
  const CrashReport crash_report_;
  std::atomic<float> block_nanoseconds_{kWorthWakingNanoseconds};  // From the last launch.
};

// Work on the CPU is finished when its call returns.
class CpuQueue final : public Queue {
 public:
  uintptr_t allocate(size_t size) override {
    return uintptr_t(allocations_.emplace_back(new (std::nothrow) char[size]).get());
  }
  void copy(uintptr_t target, uintptr_t source, size_t size) override {
    if (size) std::memmove(reinterpret_cast<void*>(target), reinterpret_cast<void*>(source), size);
  }
  void wait() override {}
  bool is_capturing() override { return false; }

 private:
  std::vector<std::unique_ptr<char[]>> allocations_;
};

class CpuDriver final : public Driver {
 public:
  int device_count() override { return 1; }
  int current_device() override { return 0; }
  Description describe(int) override { return {"CPU", "cpu", 0}; }
  void synchronize(int) override {}
  std::unique_ptr<Queue> open_queue(int, void*) override { return std::make_unique<CpuQueue>(); }
  const void* map_pinned(int, const void* host_address) override { return host_address; }
  std::shared_ptr<Function> load(int, Code code, Needs needs) override {
    return cpu::load(std::move(code), std::move(needs), {});
  }
} the_driver;

}  // namespace

Driver& driver() { return the_driver; }

std::shared_ptr<Function> load(Code code, Needs needs, PtxNeeds ptx_needs, CpuEntry supervisor,
                               Promotion promotion) {
  return std::make_shared<CpuFunction>(std::move(code), std::move(needs), ptx_needs, supervisor,
                                       std::move(promotion));
}

void interrupt() { interruptible_stop = 1; }

void Run::fail(const std::string& message, bool is_assertion) {
  if (!stopped.exchange(1)) failure.emplace(Fault::launch, message).is_assertion = is_assertion;
}

}  // namespace jitkit::cpu
