// The profiler's two ways in: the functions of abi.h, which profiled kernels call, and the module
// jitkit._profiler, which jitkit/_profiler.pyi describes.
#include "analysis/profiler/functions.h"
// Python.h must come first.
#include "analysis/profiler/pending_launch.h"
#include "drivers/cpu/async/bulk_copy.h"

namespace jitkit::profiler {
namespace {

namespace nb = nanobind;
using python::LoadedFunction;

// Running code may still point at an earlier array, so none is freed.
uint64_t* unread_words(uint32_t count) {
  thread_local std::deque<std::vector<uint64_t>> arrays;
  if (arrays.empty() || arrays.back().size() < count) arrays.emplace_back(2 * count);
  return arrays.back().data();
}

Table read_table(nb::handle source) {
  Table table{nb::cast<uint64_t>(source.attr("owner")),
              nb::cast<uint32_t>(source.attr("words")),
              {},
              nb::cast<std::vector<Table::Batch>>(source.attr("batches"))};
  for (nb::handle site : source.attr("sites")) {
    table.sites.push_back({Resource(python::integer_at(site.ptr(), "resource")),
                           nb::cast<uint32_t>(site.attr("width"))});
  }
  return table;
}

#define JITKIT_HELPER(name) {"jitkit_count_" #name, uintptr_t(jitkit_count_##name)}

std::map<std::string, uintptr_t> helpers() {
  return {JITKIT_HELPER(words), JITKIT_HELPER(access), JITKIT_HELPER(copy)};
}

}  // namespace

NB_MODULE(_profiler, module) {
  python::translate_errors();
  module.def("helpers", helpers);
  module.def("counted", [](const LoadedFunction& loaded, nb::handle table,
                           std::array<uint32_t, 3> cluster, bool may_split, nb::object observer) {
    return LoadedFunction{std::make_shared<CountedFunction>(
        loaded.function, read_table(table), Dim3{cluster[0], cluster[1], cluster[2]}, may_split,
        observer)};
  });
  module.def("mirrored", [](const LoadedFunction& loaded, nb::object observer) {
    return LoadedFunction{std::make_shared<MirroredFunction>(loaded.function, observer)};
  });
  nb::class_<PendingLaunch>(module, "PendingLaunch")
      .def_prop_ro("block", [](const PendingLaunch& self) { return to_array(self.launch.block); })
      .def_prop_ro("stream",
                   [](const PendingLaunch& self) { return uintptr_t(self.launch.stream); })
      .def_prop_ro("has_variables",
                   [](const PendingLaunch& self) { return bool(self.launch.variables); })
      .def("spans", &PendingLaunch::spans)
      .def("run",
           [](const PendingLaunch& self, const LoadedFunction& loaded, const Variant& on_host,
              const std::map<uintptr_t, PendingLaunch::Span>& copies) {
             const python::WithoutGil released;
             self.run(*loaded.function, on_host, copies);
           });
}

}  // namespace jitkit::profiler

using namespace jitkit;
using namespace jitkit::profiler;

uint64_t* jitkit_count_words(const CpuLaunch* launch, uint64_t owner, uint32_t count, uint32_t x,
                             uint32_t y, uint32_t z) noexcept {
  auto* sample = static_cast<Sample*>(launch->sample);
  uint64_t* words =
      sample && sample->table().owner == owner ? sample->words_for({x, y, z}) : nullptr;
  return words ? words : unread_words(count);
}

void jitkit_count_access(uint64_t* words, uint32_t batch, uint32_t lanes, uint32_t groups,
                         const int64_t* firsts, const int32_t* offsets) noexcept {
  Tally* tally = Tally::owner_of(words);
  if (tally && lanes) tally->access(batch, lanes, groups, firsts, offsets);
}

void jitkit_count_copy(uint64_t* words, uint32_t read_site, uint32_t write_site,
                       const BulkCopy* copy) noexcept {
  Tally* tally = Tally::owner_of(words);
  const bool reads = copy->source_space == CopySpace::global;
  if (!tally || !(reads || copy->target_space == CopySpace::global)) return;
  const uint32_t site = reads ? read_site : write_site;
  tally->sites[site].sums[SiteTotals::kRequests] += 1;
  BulkCopy once = *copy;  // A multicast reads its source only once.
  once.is_multicast = false;
  async::each_global_span(once,
                          [&](uintptr_t start, size_t bytes) { tally->touch(site, start, bytes); });
}
