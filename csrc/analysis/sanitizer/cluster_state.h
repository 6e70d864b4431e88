// What the sanitizer knows about the blocks that one CPU worker thread runs together.
//
// That is one cluster, or a single block if the launch has no clusters. Warps and threads are
// numbered across the cluster, with kMostWarps warps for each rank.
#pragma once

#include <deque>

#include "analysis/sanitizer/global_races.h"
#include "analysis/sanitizer/groups.h"
#include "analysis/sanitizer/mbarriers.h"
#include "analysis/sanitizer/shared_memory.h"

namespace jitkit::sanitizer {

struct BlockState {
  explicit BlockState(HappensBefore& order)
      : shared(order), async(order), groups(order, async), races(order) {}

  SharedShadow shared;
  AsyncShadow async;
  Groups groups;
  GlobalRaces races;
  // The latest access to this block's shared memory by each warp of the other blocks.
  std::map<uint32_t, Access> remote_accesses;
  std::vector<bool> cluster_phases;  // For each thread, the parity of the cluster's barrier.
  bool has_exited = false;
};

class ClusterState {
 public:
  // Returns this thread's state. It is reused, because clearing it takes longer than many launches.
  static ClusterState& of_this_thread(bool may_replace);

  void start_kernel(const Site* sites, uint32_t blocks, char* shared, uint32_t bytes,
                    uint32_t grain);
  void start_cluster(uint32_t warps_per_block);
  uint32_t size() const { return size_; }

  void sync_block(uint32_t rank) {
    order.sync_block(rank * kMostWarps);
    blocks[rank].races.clear();
    if (size_ == 1) blocks[0].shared.drop_log();
  }
  void arrive(WarpOp op);
  void wait(WarpOp op);

  HappensBefore order;
  Mbarriers mbarriers{order};
  std::deque<BlockState> blocks;

 private:
  uint32_t size_ = 1, shared_bytes_ = 0;
  Knowledge arrived_[2];  // At the cluster's barrier, by the parity of its phase.
};

}  // namespace jitkit::sanitizer
