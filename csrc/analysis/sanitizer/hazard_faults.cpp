// The messages for two accesses that nothing orders.
#include "analysis/sanitizer/checker.h"

namespace jitkit::sanitizer {
namespace {

const char* operation_at(const Site& site) {
  if (site.flags & Site::kMultiplies) return "wgmma";
  return site.width ? "cp.async" : "copy";
}

}  // namespace

const Region& Checker::shared_region(int64_t offset) {
  const Region* region = &all_shared_;
  for (Region& each : regions_) {
    if (each.space == Space::shared && each.holds(offset, 1)) region = &each;
  }
  return *region;
}

// A cp.async is also recorded as a plain store, but AsyncShadow has judged what follows it.
void Checker::report_in_shared(const Hazard& hazard) {
  const bool follows_copy = hazard.type == Hazard::kRaceWithWrite &&
                            block_.sites[hazard.other.site()].flags & Site::kAsync;
  if (!follows_copy) report(hazard, shared_region(hazard.address));
}

void Checker::report_in_global(const Hazard& hazard, const Region* region) {
  const Region* found = region->space == Space::unknown ? find_region(hazard.address) : nullptr;
  report(hazard, found ? *found : *region);
}

void Checker::report(const Hazard& hazard, const Region& region) {
  const uint32_t site = hazard.access.site(), thread = hazard.access.thread();
  const auto access = [&] {
    const Site& own = block_.sites[site];
    if (own.width) return describe(site, region, hazard.address);
    return text_of(operation_at(own), hazard.is_copys_write ? "'s write at " : "'s read at ",
                   region.position(hazard.address, 1), " of ", region.title());
  };
  if (hazard.type == Hazard::kUninitialised) {
    if (const auto cause = cluster_->mbarriers.diagnose_unwritten(hazard.access.warp(), block_)) {
      block_.report({cause->kind, site, thread}, "an uninitialised " + access(),
                    cause->explanation);
    } else if (const Finding finding{FaultKind::uninitialised, site, thread};
               !checked.verdicts.known(finding)) {
      const bool has_copies =
          std::any_of(block_.sites, block_.sites + site_count_, [](const Site& each) {
            return each.flags & Site::kWrites && each.flags & (Site::kAsync | Site::kNotesAddress);
          });
      block_.report(
          finding, "an uninitialised " + access(),
          "Nothing has written there yet. Write it first, with a barrier between the two.",
          has_copies ? " If a copy fills it, wait for that copy first." : "");
    }
    return;
  }
  if (hazard.type == Hazard::kUnfinishedRead || hazard.type == Hazard::kUnfinishedWrite) {
    return report_unfinished(hazard, access());
  }
  const Access other = hazard.other;
  const bool is_unfenced = hazard.type == Hazard::kUnfencedWrite;
  const bool is_refill =
      hazard.type == Hazard::kRaceWithRead && block_.sites[site].flags & Site::kAsync;
  const FaultKind kind = is_unfenced ? FaultKind::proxy_fence
                         : is_refill ? FaultKind::early_overwrite
                                     : FaultKind::race;
  const Finding finding{kind, site, thread, other.site()};
  if (checked.verdicts.known(finding)) return;
  const std::string earlier =
      text_of("It was ", hazard.type == Hazard::kRaceWithRead ? "read" : "written", " by ",
              block_.thread_named(other.thread()), ", at ", block_.sites[other.site()].place);
  if (is_unfenced) {
    block_.report(
        finding, "a missing proxy fence before a " + access(), earlier,
        ", and the async proxy need not see that. Put fence.proxy.async after the store, ",
        "before the barrier.");
    return;
  }
  const bool is_one_warp = other.warp() == hazard.access.warp() && block_.row == block_.threads.x;
  const bool is_one_block = other.warp() / kMostWarps == block_.rank;
  const bool is_triton = block_.sites[0].flags & Site::kInTriton;
  block_.report(
      finding, (is_refill ? "an early overwrite, in a race, by a " : "a race on a ") + access(),
      earlier, ", and nothing orders the two. Put ",
      !is_one_block ? "a barrier of the cluster"
      : is_triton   ? "a barrier"
      : is_one_warp ? "__syncwarp() or __syncthreads()"
                    : "__syncthreads()",
      cluster_->mbarriers.is_used() ? ", or a wait on an mbarrier," : "", " between them.");
}

void Checker::report_unfinished(const Hazard& hazard, const std::string& access) {
  const AsyncAccess& other = hazard.other;
  const Site& operation = block_.sites[other.site()];
  const bool is_read = hazard.type == Hazard::kUnfinishedRead;
  const auto report_as = [&](FaultKind kind, const char* fault, const auto&... why) {
    block_.report({kind, hazard.access.site(), hazard.access.thread(), other.site()},
                  fault + access, "The ", operation_at(operation), " that ",
                  block_.thread_named(other.thread()), " started at ", operation.place,
                  " may still be ", is_read ? "reading" : "writing", " there. ", why...);
  };
  if (const auto cause =
          cluster_->mbarriers.diagnose_early_access(other.step, hazard.access.warp(), block_)) {
    const bool is_phase = cause->kind == FaultKind::phase;
    return report_as(
        cause->kind,
        is_phase ? "a wait for the wrong phase before a " : "a wrong transaction count before a ",
        cause->explanation);
  }
  if (other.time) {
    return report_as(FaultKind::race, "a race on a ",
                     "That thread has waited, but its wait tells no other thread. Put a barrier "
                     "after the wait.");
  }
  const char* wait =
      cluster_->mbarriers.has_agent(other.step.agent) ? "its mbarrier's phase"
      : operation.flags & Site::kMultiplies ? "it with wgmma.commit_group and wgmma.wait_group"
      : operation.width ? "it with cp.async.commit_group and cp.async.wait_group"
      : is_read ? "it with cp.async.bulk.commit_group and cp.async.bulk.wait_group.read"
                : "it with cp.async.bulk.commit_group and cp.async.bulk.wait_group, without .read,";
  report_as(
      is_read ? FaultKind::early_overwrite : FaultKind::missing_wait,
      is_read ? "an early overwrite by a " : "a missing wait before a ", "Wait for ", wait,
      " first. If another thread does the waiting, put a barrier or an mbarrier after that wait.");
}

void Checker::report(Access access, int64_t address, const Region* region,
                     const Conflict& conflict) {
  const Finding finding{FaultKind::conflicting_writes, access.site(), access.thread(),
                        conflict.site};
  if (checked.verdicts.known(finding)) return;
  if (region->space == Space::unknown && find_region(address)) region = find_region(address);
  const Dim3 other = coordinates(conflict.block, checked.launch.grid);
  block_.report(finding, "a conflicting " + describe(access.site(), *region, address),
                "Another value came from ", block_.block_named(other), ", at ",
                block_.sites[conflict.site].place,
                ", and either could win. Give each its own part of the output, or use an atomic.");
}

void Checker::report_exited_block(Access access, uint32_t rank, bool has_exited) {
  block_.report({FaultKind::exited_block, access.site(), access.thread()},
                "an access to the shared memory of a block that has exited", "The block of rank ",
                rank, has_exited ? " has returned already" : " returns without waiting for it",
                ". End the kernel with a barrier of the cluster, or have that block wait on the ",
                "mbarrier that this signals.");
}

}  // namespace jitkit::sanitizer
