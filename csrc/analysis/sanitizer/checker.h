// Checks the memory accesses of the blocks that one CPU worker thread runs.
#pragma once

#include <deque>
#include <exception>
#include <unordered_map>

#include "analysis/sanitizer/barriers.h"
#include "analysis/sanitizer/global_writes.h"
#include "analysis/sanitizer/messages.h"
#include "analysis/sanitizer/regions.h"
#include "drivers/cpu/cpu.h"

namespace jitkit::sanitizer {

// The state that all workers of one launch share.
struct CheckedLaunch {
  CheckedLaunch(const Launch& launch, uint64_t workspace_bytes);

  // Gives the tag of the struct's field that holds this address, or zero.
  uint64_t tag_of_field(uint64_t address) const;

  const Launch& launch;
  const uint64_t workspace_bytes;
  std::deque<Footprint> footprints;
  std::vector<Region> parameters;
  GlobalShadow writes;
  Verdicts verdicts{launch};
  std::mutex reaches_mutex;
  std::exception_ptr failure;  // The worker that stops the launch sets this.
};

// A checked kernel receives this as its CpuLaunch. The methods throw when a fault stops the launch.
// They take the number of a warp in its block, and use its number in the cluster from then on.
class Checker final : public cpu::Run, HazardHandler {
 public:
  Checker(const cpu::Run& run, CheckedLaunch& checked, void* workspace);

  void start_kernel(const Site* sites, uint32_t site_count, uint32_t row, char* shared,
                    uint32_t static_shared, uint32_t grain);
  void add_array(uint32_t origin, const char* name, Space space, int64_t start, int64_t size);
  void start_block(Dim3 block);
  void finish_block();

  void access(WarpOp op, const Pattern* pattern, const uint64_t* firsts, const char* values);
  bool is_readable(uint32_t site, uint64_t first, uint64_t last);
  void order(uint32_t warp, uint32_t order);
  void report_reaches();
  void report_assertion(WarpOp op, const char* message);
  void report_deadlock();

  // These are in asynchrony.cpp.
  void record_event(WarpOp op, Event event, uint32_t operand);
  void update_mbarrier(WarpOp op, const MbarrierUpdate& update);
  void start_bulk_copy(WarpOp op, const BulkCopy& copy);
  void start_wgmma(WarpOp op, const Wgmma& wgmma);

  CheckedLaunch& checked;
  Barriers barriers{block_};
  // Maps each pointer that the block stored to memory to its origin tag.
  std::unordered_map<uint64_t, uint64_t> stored_pointers;
  uint32_t refused_lanes = 0;

 private:
  struct Target {
    Region* region;
    int64_t address;  // In shared memory this is an offset, and elsewhere an address.
    bool has_wrapped;
    int32_t ranks_away = 0;  // The distance to the block whose shared memory it is in.
  };

  WarpOp in_cluster(WarpOp op) const { return op.warp += block_.first_warp(), op; }
  BlockState& own() { return cluster_->blocks[block_.rank]; }
  char* shared_memory(uint32_t rank) const {
    return reinterpret_cast<char*>(shared_start_ +
                                   int64_t{int32_t(rank - block_.rank)} * kClusterStride);
  }
  void find_racing_regions();
  void find_owner(Target& target) const;

  Target locate(const Site& site, uint64_t tagged);
  bool is_valid_global(uintptr_t address, uint64_t bytes, bool writes);
  bool is_worker_memory(uintptr_t address) const;
  Region* find_region(uintptr_t address);
  template <uint32_t kGroups>
  void access_in_groups(WarpOp op, const Pattern& pattern, const uint64_t* firsts,
                        const char* values);
  template <uint32_t kGroups>
  Region* enclosing_region(WarpOp op, const Pattern& pattern, const uint64_t* firsts,
                           uint32_t displacement, uint32_t reach, int64_t* starts);
  void check_lanes(WarpOp op, const Pattern& pattern, const uint64_t* firsts, const char* values);
  void note_addresses(WarpOp op, const Pattern& pattern, const uint64_t* firsts);
  void record_shared(WarpOp op, uint32_t rank, const Addresses& addresses, const char* values);
  void record_global(WarpOp op, const Addresses& addresses, const char* values,
                     const Region* region);
  void store_global(Access access, uintptr_t address, uint64_t bytes, const char* values,
                    const Region* region);

  // These are in asynchrony.cpp.
  void check_against_async(WarpOp op, uint32_t rank, const Addresses& addresses);
  void check_remote_access(Access access, uint32_t rank);
  bool check_initialised(const TrackedMbarrier& mbarrier, Access access);
  void read_async(AsyncAccess read, uint32_t offset, uint32_t bytes);
  void write_async(AsyncAccess write, uint32_t rank, uint32_t offset, uint32_t bytes, bool reduces);
  Step signal(Access access, const char* mbarrier, uint32_t bytes);
  Region* global_end(const BulkCopy& copy, const Target& noted, uintptr_t piece, size_t bytes);

  // These are in faults.cpp and hazard_faults.cpp.
  bool check_lane(uint32_t site, uint32_t thread, Target& target);
  bool check_unknown_pointer(uint32_t site, uint32_t thread, Target& target);
  Region* check_span(Access access, Region* region, int64_t address, uint64_t bytes, bool writes);
  bool may_overrun(Target& target, uint64_t bytes, bool writes);
  Finding unsafe(FaultKind kind, uint32_t site, uint32_t thread) const;
  std::string describe(uint32_t site, const Region& region, int64_t address) const;
  const Region& shared_region(int64_t offset);
  void report_in_shared(const Hazard& hazard) override;
  void report_in_global(const Hazard& hazard, const Region* region);
  void report(const Hazard& hazard, const Region& region);
  void report_unfinished(const Hazard& hazard, const std::string& access);
  void report(Access access, int64_t address, const Region* region, const Conflict& conflict);
  void report_exited_block(Access check_remote_access, uint32_t rank, bool has_exited);

  BlockInfo block_{checked.verdicts};
  std::vector<Region> regions_;
  Region unknown_, all_shared_;
  MappedPages mapped_;
  BlockWriter writes_;
  ClusterState* cluster_ = nullptr;  // Triton's programs have none.
  uint32_t site_count_ = 0;
  bool is_block_running_ = false, has_found_racing_regions_ = false;
  // Where each lane's next asynchronous operation reads and writes. A poll reads its mbarrier.
  Target noted_addresses_[2][kLanes];
  uintptr_t workspace_, shared_start_ = 0;
};

}  // namespace jitkit::sanitizer
