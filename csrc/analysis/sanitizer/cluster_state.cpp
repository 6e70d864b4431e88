#include "analysis/sanitizer/cluster_state.h"

#include <memory>

namespace jitkit::sanitizer {

// Times are compared as signed numbers, which is faster with SIMD.
constexpr uint32_t kMaxTime = 1 << 30;

ClusterState& ClusterState::of_this_thread(bool may_replace) {
  thread_local std::unique_ptr<ClusterState> own;
  if (!own || (may_replace && own->order.now() > kMaxTime)) own = std::make_unique<ClusterState>();
  return *own;
}

void ClusterState::start_kernel(const Site* sites, uint32_t size, char* shared, uint32_t bytes,
                                uint32_t grain) {
  size_ = size, shared_bytes_ = bytes;
  while (blocks.size() < size) blocks.emplace_back(order);
  for (uint32_t rank = 0; rank < size; ++rank) {
    char* memory = shared ? shared + uint64_t{rank} * kClusterStride : nullptr;
    blocks[rank].shared.start_kernel(sites, memory, bytes, grain);
    blocks[rank].races.start_kernel(sites);
  }
}

// The time between the two ticks marks the bytes that bulk copies write.
void ClusterState::start_cluster(uint32_t warps_per_block) {
  order.start_cluster(size_, warps_per_block);
  mbarriers.start_cluster();
  for (Knowledge& each : arrived_) each.clear();
  for (uint32_t rank = 0; rank < size_; ++rank) {
    BlockState& block = blocks[rank];
    block.shared.start_block();
    block.async.start_block(shared_bytes_);
    block.groups.start_block();
    block.races.clear();
    block.remote_accesses.clear();
    block.cluster_phases.clear();
    block.has_exited = false;
  }
  order.sync_all();
}

void ClusterState::arrive(WarpOp op) {
  std::vector<bool>& phases = blocks[op.warp / kMostWarps].cluster_phases;
  phases.resize(kMostThreads);
  order.note_fence_or_barrier(op.warp);
  order.release(op.warp, arrived_[phases[op.first_thread() % kMostThreads]]);
}

void ClusterState::wait(WarpOp op) {
  std::vector<bool>& phases = blocks[op.warp / kMostWarps].cluster_phases;
  phases.resize(kMostThreads);
  order.acquire(op.warp, arrived_[phases[op.first_thread() % kMostThreads]]);
  each_bit(op.lanes, [&](uint32_t lane) { phases[op.warp % kMostWarps * kLanes + lane].flip(); });
}

}  // namespace jitkit::sanitizer
