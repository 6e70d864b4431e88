// The sanitizer's two ways in: the functions of abi.h, which checked kernels call, and the module
// jitkit._sanitizer, which jitkit/_sanitizer.pyi describes.
#include "python/module.h"
// Python.h must come first.
#include "analysis/sanitizer/checker.h"

namespace jitkit::sanitizer {
namespace {

class CheckedFunction final : public Function {
 public:
  explicit CheckedFunction(std::shared_ptr<Function> device)
      : Function(device->needs), device_(std::move(device)) {}

  void launch(const Launch& launch) override {
    if (!launch.layouts) fail(Fault::launch, "this binary is checked, but the launch is not.");
    CheckedLaunch checked(launch, needs.scratch);
    Launch outer = launch;
    outer.params = reinterpret_cast<char*>(&checked);
    try {
      device_->launch(outer);
    } catch (...) {
      if (!checked.failure) throw;
      try {
        std::rethrow_exception(checked.failure);
      } catch (const Abandoned&) {
      }
    }
  }

 private:
  const std::shared_ptr<Function> device_;
};

Checker& checker_of(const CpuLaunch* launch) {
  return *static_cast<Checker*>(const_cast<CpuLaunch*>(launch));
}

// Runs a check and stores its exception, which must not unwind through the kernel's code. Only the
// first failure is kept, because later ones may be its consequences.
template <class Check>
int32_t run_check(const CpuLaunch* launch, Check check) {
  Checker& checker = checker_of(launch);
  if (checker.stopped.load(std::memory_order_relaxed)) return 1;
  try {
    check(checker);
    return 0;
  } catch (...) {
    if (!checker.stopped.exchange(1)) checker.checked.failure = std::current_exception();
    return 1;
  }
}

// The CPU device calls this in place of a checked kernel's entry.
void run_blocks(const CpuLaunch* launch, void* workspace, uint64_t first, uint64_t last) {
  const auto& run = *static_cast<const cpu::Run*>(launch);
  auto& checked = *static_cast<CheckedLaunch*>(const_cast<void*>(run.params));
  bool has_stopped_it = false;
  try {
    Checker checker(run, checked, workspace);
    run.entry->load()(&checker, workspace, first, last);
    checker.report_reaches();
    has_stopped_it = checker.failure.has_value();
    if (has_stopped_it && checker.deadlocked) checker.report_deadlock();
    if (has_stopped_it) throw *checker.failure;
    if (!run.stopped) checker.finish_block();
  } catch (...) {
    if (has_stopped_it || !run.stopped.exchange(1)) checked.failure = std::current_exception();
  }
}

#define JITKIT_HELPER(name) {"jitkit_check_" #name, uintptr_t(jitkit_check_##name)}

std::map<std::string, uintptr_t> helpers() {
  return {
      JITKIT_HELPER(kernel),    JITKIT_HELPER(array),       JITKIT_HELPER(block),
      JITKIT_HELPER(access),    JITKIT_HELPER(is_readable), JITKIT_HELPER(order),
      JITKIT_HELPER(remember),  JITKIT_HELPER(recall),      JITKIT_HELPER(arrive),
      JITKIT_HELPER(depart),    JITKIT_HELPER(await),       JITKIT_HELPER(meet),
      JITKIT_HELPER(in_step),   JITKIT_HELPER(join),        JITKIT_HELPER(refused),
      JITKIT_HELPER(assertion), JITKIT_HELPER(event),       JITKIT_HELPER(mbarrier),
      JITKIT_HELPER(bulk_copy), JITKIT_HELPER(wgmma),
  };
}

}  // namespace

NB_MODULE(_sanitizer, module) {
  python::translate_errors();
  module.def("wrap", [](const python::LoadedFunction& plain) {
    return python::LoadedFunction{std::make_shared<CheckedFunction>(plain.function)};
  });
  module.def("entry", [] { return uintptr_t(run_blocks); });
  module.def("helpers", helpers);
  module.def("watch_heap",
             [](uintptr_t classify) { return uintptr_t(watch_heap(Classifier(classify))); });
  module.def("is_freed", [](uintptr_t address, uint64_t size) {
    return liveness(address, size) == Liveness::dead;
  });
}

}  // namespace jitkit::sanitizer

using namespace jitkit;
using namespace jitkit::sanitizer;

int32_t jitkit_check_kernel(const CpuLaunch* launch, const Site* sites, uint32_t site_count,
                            uint32_t row, char* shared, uint32_t static_shared, uint32_t grain) {
  return run_check(launch, [&](Checker& checker) {
    checker.start_kernel(sites, site_count, row, shared, static_shared, grain);
  });
}

int32_t jitkit_check_array(const CpuLaunch* launch, uint32_t origin, const char* name, Space space,
                           int64_t start, int64_t size) {
  return run_check(launch,
                   [&](Checker& checker) { checker.add_array(origin, name, space, start, size); });
}

void jitkit_check_block(const CpuLaunch* launch, uint32_t x, uint32_t y, uint32_t z) {
  run_check(launch, [&](Checker& checker) { checker.start_block({x, y, z}); });
}

int32_t jitkit_check_access(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                            const Pattern* pattern, const uint64_t* firsts, const char* values) {
  return run_check(launch, [&](Checker& checker) {
    if (lanes) checker.access({site, warp, lanes}, pattern, firsts, values);
  });
}

uint32_t jitkit_check_refused(const CpuLaunch* launch, uint32_t lanes) {
  return checker_of(launch).refused_lanes & lanes;
}

int32_t jitkit_check_assertion(const CpuLaunch* launch, uint32_t site, uint32_t warp,
                               uint32_t lanes, const char* message) {
  return run_check(
      launch, [&](Checker& checker) { checker.report_assertion({site, warp, lanes}, message); });
}

int32_t jitkit_check_is_readable(const CpuLaunch* launch, uint32_t site, uint64_t first,
                                 uint64_t last) {
  bool answer = false;
  run_check(launch, [&](Checker& checker) { answer = checker.is_readable(site, first, last); });
  return answer;
}

void jitkit_check_order(const CpuLaunch* launch, uint32_t warp, uint32_t order) {
  checker_of(launch).order(warp, order);
}

// One array's end may be another's start, so a pointer value seen with two origins gets neither.
int32_t jitkit_check_remember(const CpuLaunch* launch, uint32_t lanes, const uint64_t* values,
                              const uint64_t* tags) {
  return run_check(launch, [&](Checker& checker) {
    each_bit(lanes, [&](uint32_t lane) {
      if (!tags[lane]) return;
      uint64_t& known = checker.stored_pointers.try_emplace(values[lane], tags[lane]).first->second;
      if (known != tags[lane]) known = 0;
    });
  });
}

void jitkit_check_recall(const CpuLaunch* launch, uint32_t lanes, uint64_t* values_then_tags) {
  const auto& stored = checker_of(launch).stored_pointers;
  each_bit(lanes, [&](uint32_t lane) {
    const auto found = stored.find(values_then_tags[lane]);
    values_then_tags[lane] = found == stored.end()
                                 ? checker_of(launch).checked.tag_of_field(values_then_tags[lane])
                                 : found->second;
  });
}

int32_t jitkit_check_event(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                           Event event, uint32_t operand) {
  return run_check(
      launch, [&](Checker& checker) { checker.record_event({site, warp, lanes}, event, operand); });
}

int32_t jitkit_check_mbarrier(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                              const MbarrierUpdate* update) {
  return run_check(
      launch, [&](Checker& checker) { checker.update_mbarrier({site, warp, lanes}, *update); });
}

int32_t jitkit_check_bulk_copy(const CpuLaunch* launch, uint32_t site, uint32_t warp,
                               uint32_t lanes, const BulkCopy* copy) {
  return run_check(launch,
                   [&](Checker& checker) { checker.start_bulk_copy({site, warp, lanes}, *copy); });
}

int32_t jitkit_check_wgmma(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                           const Wgmma* wgmma) {
  return run_check(launch,
                   [&](Checker& checker) { checker.start_wgmma({site, warp, lanes}, *wgmma); });
}

int32_t jitkit_check_arrive(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                            uint32_t barrier, uint32_t threads) {
  if (checker_of(launch).barriers.try_arrive_fast({site, warp, lanes}, barrier, threads)) return 0;
  return run_check(launch, [&](Checker& checker) {
    checker.barriers.arrive({site, warp, lanes}, barrier, threads);
  });
}

int32_t jitkit_check_depart(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                            uint32_t join) {
  if (!checker_of(launch).barriers.is_at_barrier(warp, lanes)) return 0;
  return run_check(launch,
                   [&](Checker& checker) { checker.barriers.depart({site, warp, lanes}, join); });
}

int32_t jitkit_check_await(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes) {
  return run_check(
      launch, [&](Checker& checker) { checker.barriers.await_collective({site, warp, lanes}); });
}

int32_t jitkit_check_meet(const CpuLaunch* launch, uint32_t site, uint32_t warp, uint32_t lanes,
                          uint32_t join, uint32_t present, const uint32_t* members,
                          const uint32_t* sources) {
  return run_check(launch, [&](Checker& checker) {
    checker.barriers.run_collective({site, warp, lanes}, join, present, members, sources);
  });
}

void jitkit_check_in_step(const CpuLaunch* launch, uint32_t warp) {
  checker_of(launch).barriers.sync_warp(warp);
}

int32_t jitkit_check_join(const CpuLaunch* launch, uint32_t join, uint32_t warp, uint32_t lanes) {
  return run_check(launch,
                   [&](Checker& checker) { checker.barriers.reach_join(join, warp, lanes); });
}
