// Checks asynchronous copies, wgmmas and mbarriers, and the accesses to other blocks of a cluster.
#include "analysis/sanitizer/checker.h"
#include "drivers/cpu/async/bulk_copy.h"
#include "drivers/cpu/async/wgmma.h"

namespace jitkit::sanitizer {

void Checker::record_event(WarpOp op, Event event, uint32_t operand) {
  op = in_cluster(op);
  HappensBefore& order = cluster_->order;
  Groups& groups = own().groups;
  const auto each_thread = [&](auto action) {
    each_bit(op.lanes, [&](uint32_t lane) { action(op.warp * kLanes + lane); });
  };
  const auto each_mbarrier = [&](auto action) {
    each_thread([&](uint32_t thread) {
      const Target& noted = noted_addresses_[0][thread % kLanes];
      const uintptr_t address =
          noted.address + (noted.region->space == Space::unknown ? 0 : shared_start_);
      if (auto* found = cluster_->mbarriers.find(reinterpret_cast<char*>(address)))
        action(*found, thread);
    });
  };
  switch (event) {
    case Event::commit_copies:
      return each_thread([&](uint32_t thread) { groups.commit_copies(thread); });
    case Event::wait_for_copies:
      return each_thread([&](uint32_t thread) { groups.wait_for_copies(thread, operand); });
    case Event::attach_copies:
      return each_mbarrier([&](TrackedMbarrier& mbarrier, uint32_t thread) {
        groups.attach_copies(thread, mbarrier.step());
      });
    case Event::commit_bulk:
      return each_thread([&](uint32_t thread) { groups.commit_bulk(thread); });
    case Event::wait_for_bulk:
    case Event::wait_for_bulk_reads:
      return each_thread([&](uint32_t thread) {
        groups.wait_for_bulk(thread, operand, event == Event::wait_for_bulk);
      });
    case Event::commit_wgmma:
      return groups.commit_wgmma(op.warp);
    case Event::wait_for_wgmma:
      return groups.wait_for_wgmma(op.warp, operand);
    case Event::start_accumulating:
      return groups.start_accumulating(op.warp, op.site);
    case Event::read_accumulator:
      if (!groups.is_accumulating(op.warp, operand)) return;
      block_.report({FaultKind::missing_wait, op.site, op.first_thread(), operand},
                    "a missing wait before a read of an accumulator", "The wgmma at ",
                    block_.sites[operand].place,
                    " may still be writing that register. Wait for it ",
                    "with wgmma.commit_group and wgmma.wait_group first.");
      return;
    case Event::poll: {
      const TrackedMbarrier* previous = nullptr;
      if (operand && cluster_->size() > 1) writes_.acquire();
      return each_mbarrier([&](TrackedMbarrier& mbarrier, uint32_t thread) {
        if (std::exchange(previous, &mbarrier) == &mbarrier) return;
        check_initialised(mbarrier, Access::of(0, op.site, thread));
        cluster_->mbarriers.poll(mbarrier, Access::of(0, op.site, thread), operand);
      });
    }
    case Event::fence:
      return order.note_fence_or_barrier(op.warp);
    case Event::proxy_fence:
      return order.fence_proxy(op.warp);
    case Event::cluster_arrive:
      writes_.release();
      return cluster_->arrive(op);
    case Event::cluster_wait:
      writes_.acquire();
      return cluster_->wait(op);
  }
}

// Checks the threads' own accesses, and the writes of cp.async, against the operations in flight.
[[gnu::noinline]] void Checker::check_against_async(WarpOp op, uint32_t rank,
                                                    const Addresses& addresses) {
  const Site& site = block_.sites[op.site];
  if (!site.used || !(site.flags & (Site::kReads | Site::kWrites))) return;
  BlockState& block = cluster_->blocks[rank];
  const uint32_t parts = site.width / site.element, all = ~0u >> (32 - std::min(parts, 32u));
  const uint32_t size = (site.used & all) == all ? site.width : site.element;
  each_bit(op.lanes, [&](uint32_t lane) {
    const Access access = Access::of(0, op.site, op.warp * kLanes + lane);
    for (uint32_t part = 0; part * size < site.width; ++part) {
      if (!(site.used >> part % 32 & 1)) continue;
      const uint32_t offset = addresses[lane] + part * size;
      const auto written = site.flags & Site::kAsync
                               ? block.groups.start_copy(access, offset, size)
                               : block.async.unfinished_write(access, offset, size);
      if (written) report_in_shared(*written);
      if (!(site.flags & Site::kWrites)) continue;
      if (const auto read = block.async.unfinished_read(access, offset, size))
        report_in_shared(*read);
      if (!(site.flags & Site::kAsync)) block.async.forget_write(offset, size);
    }
  });
}

// Another block's shared memory exists only while that block runs.
void Checker::check_remote_access(Access access, uint32_t rank) {
  BlockState& host = cluster_->blocks[rank];
  if (host.has_exited) return report_exited_block(access, rank, true);
  host.remote_accesses[access.warp()] = access;
  if (cluster_->order.knows_of_block(rank, access.warp())) return;
  block_.report({FaultKind::race, access.site(), access.thread()},
                "an access to the shared memory of a block that may not have started",
                "Nothing orders it after the start of the block of rank ", rank,
                ". Put a barrier of the cluster first.");
}

void Checker::finish_block() {
  if (!std::exchange(is_block_running_, false)) return;
  own().has_exited = true;
  for (const auto& [warp, access] : own().remote_accesses) {
    bool is_known = false;
    for (uint32_t index = 0; index < kMostWarps; ++index) {
      is_known |= cluster_->order.warp_precedes(warp, access.time, block_.first_warp() + index);
    }
    if (!is_known) report_exited_block(access, block_.rank, false);
  }
  const char* memory = shared_memory(block_.rank);
  cluster_->mbarriers.report_surplus(memory, memory + all_shared_.run_size, block_);
}

void Checker::update_mbarrier(WarpOp op, const MbarrierUpdate& update) {
  if (async::fault_of(update)) return;
  op = in_cluster(op);
  const async::SharedPlace place = async::place_of(update.window, update.address);
  const char* memory = async::pointer_to(update.window, place);
  Mbarriers& mbarriers = cluster_->mbarriers;
  if (update.operation == MbarrierOperation::inval) return mbarriers.invalidate(memory);
  if (update.operation == MbarrierOperation::init) {
    const Access init = Access::of(cluster_->order.now(), op.site, op.first_thread());
    return mbarriers.initialise(init, memory, place.offset);
  }
  TrackedMbarrier* mbarrier = mbarriers.find(memory);
  if (!mbarrier) return;
  check_initialised(*mbarrier, Access::of(0, op.site, op.first_thread()));
  TrackedMbarrier::Phase& phase = mbarrier->current;
  if (update.operation == MbarrierOperation::complete_tx) {
    phase.copied += update.bytes, phase.copy_site = op.site;
  } else if (update.bytes) {
    phase.expected += update.bytes, phase.expect_site = op.site;
  }
  if (place.rank != block_.rank) writes_.release();
  mbarriers.arrive(*mbarrier, op.warp);
}

void Checker::read_async(AsyncAccess read, uint32_t offset, uint32_t bytes) {
  BlockState& block = own();
  auto hazard = block.async.unfinished_write(read, offset, bytes);
  if (!hazard) hazard = block.shared.start_async_read(read, offset, bytes);
  if (hazard) report_in_shared(*hazard);
  if (read.step.agent) block.async.add_read(read, offset, bytes);
}

// Reductions into the same bytes are atomic, so they need not wait for each other.
void Checker::write_async(AsyncAccess write, uint32_t rank, uint32_t offset, uint32_t bytes,
                          bool reduces) {
  BlockState& block = cluster_->blocks[rank];
  for (std::optional<Hazard> hazard :
       {block.async.unfinished_read(write, offset, bytes),
        reduces ? std::nullopt : block.async.unfinished_write(write, offset, bytes),
        block.shared.start_async_write(write, offset, bytes)}) {
    if (!hazard) continue;
    hazard->is_copys_write = true;
    report_in_shared(*hazard);
  }
  block.async.add_write(write, offset, bytes);
}

// The shadow of the mbarrier's bytes forgets its init at the first arrival, so this is needed too.
bool Checker::check_initialised(const TrackedMbarrier& mbarrier, Access access) {
  const Access init = mbarrier.init;
  if (init.warp() == access.warp() ||
      cluster_->order.warp_precedes(init.warp(), init.time, access.warp()))
    return true;
  block_.report({FaultKind::race, access.site(), access.thread(), init.site()},
                "a race on an mbarrier", "It was initialised by ",
                block_.thread_named(init.thread()), ", at ", block_.sites[init.site()].place,
                ", and nothing orders the two. Put a barrier between them.");
  return false;
}

// Real kernels have either a fence or a barrier between an mbarrier's init and its first copy.
Step Checker::signal(Access access, const char* memory, uint32_t bytes) {
  HappensBefore& order = cluster_->order;
  TrackedMbarrier* mbarrier = cluster_->mbarriers.find(memory);
  const auto report_fault = [&](FaultKind kind, const char* fault, const auto&... why) {
    const uint32_t init = mbarrier ? mbarrier->init.site() : Finding::kNoSite;
    block_.report({kind, access.site(), access.thread(), init, !mbarrier}, fault, why...);
  };
  if (!mbarrier) {
    report_fault(FaultKind::uninitialised, "a copy that signals an uninitialised mbarrier",
                 "Initialise it first, with a barrier between the two.");
  }
  const Access init = mbarrier->init;
  if (check_initialised(*mbarrier, access) &&
      !order.has_fenced_or_met_since(init.warp(), init.time)) {
    report_fault(FaultKind::init_fence, "a missing fence between an mbarrier's init and a copy",
                 "The async proxy need not see the init at ", block_.sites[init.site()].place,
                 ". Put fence.proxy.async or fence.mbarrier_init after it.");
  }
  mbarrier->current.copied += bytes, mbarrier->current.copy_site = access.site();
  cluster_->mbarriers.arrive(*mbarrier, access.warp());
  return mbarrier->step();
}

// A tensor map has no origin, so its pieces must lie in the argument that holds its address, if
// any.
Region* Checker::global_end(const BulkCopy& copy, const Target& noted, uintptr_t piece,
                            size_t bytes) {
  if (!copy.tensor_map) return noted.region;
  const uintptr_t address = async::TensorBox(copy).map.address;
  Region* found = &unknown_;
  for (Region& region : regions_) {
    if (!region.footprint || !region.overlaps(address, address + 1)) continue;
    found = &region;
    if (region.holds(piece, bytes) && region.is_writable) break;
  }
  Region* other = found != &unknown_ && !found->holds(piece, bytes) ? find_region(piece) : nullptr;
  return other && other->overlaps(address, address + 1) ? other : found;
}

void Checker::start_bulk_copy(WarpOp op, const BulkCopy& copy) {
  if (copy.tensor_map && async::TensorBox(copy).fault()) return;
  op = in_cluster(op);
  const uint32_t lane = __builtin_ctz(op.lanes), bytes = async::bytes_of(copy);
  const Access access = Access::of(0, op.site, op.first_thread());
  const bool is_store = copy.target_space == CopySpace::global;
  const bool reduces = copy.reduction != Reduction::none;
  const Target &source = noted_addresses_[0][lane], &target = noted_addresses_[1][lane];
  Groups& groups = own().groups;
  if (!copy.tensor_map && (is_store ? target : source).has_wrapped &&
      copy.source_space != CopySpace::registers) {
    block_.report({FaultKind::wrapped_index, op.site, access.thread()},
                  "a 32-bit index wrapped, for a copy",
                  "Convert it to 64 bits before multiplying or adding.");
  }
  const auto check_array = [&](const Target& noted, int64_t address, bool writes) {
    Region* array = noted.region->space == Space::shared ? noted.region : &all_shared_;
    check_span(access, array, async::place_of(copy.window, address).offset, bytes, writes);
  };
  if (!is_store && bytes) check_array(target, copy.target, true);
  if (copy.source_space == CopySpace::shared && bytes) check_array(source, copy.source, false);
  if (async::fault_of(copy)) return;  // The copy itself then fails, with the reason.

  const AsyncAccess written{access, is_store ? groups.bulk_step(access.thread(), true) : Step{}};
  async::each_global_span(copy, [&](uintptr_t start, size_t size) {
    Region* region = global_end(copy, is_store ? target : source, start, size);
    region = check_span(access, region, start, size, is_store);
    sim::Reaches& reaches = region->reaches;
    (!is_store ? reaches.read
     : reduces ? reaches.atomic
               : reaches.written)
        .add({start, start + size, size});
    if (is_store) {
      region->may_race = true;
      return groups.add_global_write(written, start, size);
    }
    if (const auto hazard = groups.unfinished_global_write(access, start, size)) {
      report_in_global(*hazard, region);
    }
  });

  if (is_store) {
    const AsyncAccess read{access, groups.bulk_step(access.thread(), false)};
    return async::each_piece(copy, [&](char* to, const char* from, size_t size) {
      if (size) read_async(read, from - copy.window.base, (size + 15) & -16);
      store_global(access, uintptr_t(to), size, reduces ? nullptr : from, &unknown_);
    });
  }
  // Loads fill their whole box, and a swizzle only permutes it, so their order does not matter.
  const int64_t offset = async::place_of(copy.window, copy.target).offset;
  async::each_signal(copy, [&](uint64_t* memory, uint32_t) {
    const char* mbarrier = reinterpret_cast<char*>(memory);
    const uint32_t rank = async::place_of(copy.window, mbarrier - copy.window.base).rank;
    if (rank != block_.rank) check_remote_access({cluster_->order.now(), access.who}, rank);
    const AsyncAccess write{access, signal(access, mbarrier, bytes)};
    if (!bytes) return;
    if (copy.source_space == CopySpace::shared) read_async(write, copy.source, bytes);
    write_async(write, rank, offset, bytes, reduces);
  });
}

void Checker::start_wgmma(WarpOp op, const Wgmma& wgmma) {
  op = in_cluster(op);
  cluster_->order.sync_warp(op.warp);
  const AsyncAccess read{Access::of(0, op.site, op.first_thread()),
                         own().groups.start_wgmma(op.warp)};
  async::each_chunk(wgmma,
                    [&](const char* chunk) { read_async(read, chunk - wgmma.window.base, 16); });
}

}  // namespace jitkit::sanitizer
