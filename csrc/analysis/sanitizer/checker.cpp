#include "analysis/sanitizer/checker.h"

#include "analysis/sanitizer/reach.h"

namespace jitkit::sanitizer {
namespace {

constexpr uint64_t kMaxUnknownSpan = 16 << 10;
constexpr uint64_t kStackBytes = 2 << 20;  // This is more stack than device functions may use.

}  // namespace

CheckedLaunch::CheckedLaunch(const Launch& launch, uint64_t workspace_bytes)
    : launch(launch), workspace_bytes(workspace_bytes), writes(launch.grid.volume()) {
  for (const Origin& origin : origins_of(*launch.slots)) {
    Region& region = parameters.emplace_back();
    if (!origin.slot) continue;
    const Slot& slot = *origin.slot;
    const Argument& argument = launch.arguments[slot.tensor_argument()];
    region.name = slot.name.c_str();
    if (!slot.takes_address()) continue;
    region.space = argument.kind == Kind::tensor ? Space::tensor : Space::null;
    if (region.space == Space::null) continue;
    const Layout& layout = launch.layouts[slot.tensor_argument()];
    if (layout.source == Layout::unknown) {
      region.space = Space::unknown;
      continue;
    }
    const Footprint& footprint = footprints.emplace_back(layout);
    region.footprint = &footprint;
    region.start = intptr_t(argument.address);
    region.is_writable = !argument.read_only;
    region.is_freed = liveness(region.start + footprint.lowest, footprint.extent) == Liveness::dead;
  }
}

// Two fields that start at one address cannot be told apart, unless their bounds are the same.
uint64_t CheckedLaunch::tag_of_field(uint64_t address) const {
  uint64_t tag = 0;
  const Region* first = nullptr;
  for (size_t origin = launch.slots->size(); origin < parameters.size(); ++origin) {
    const Region& region = parameters[origin];
    if (!address || !region.footprint || uint64_t(region.start) != address) continue;
    if (!first) {
      first = &region;
      tag = (2 * origin + 1) << kAddressBits;
    }
    const Layout &one = first->footprint->layout, &other = region.footprint->layout;
    if (one.shape != other.shape || one.strides != other.strides ||
        one.item_size != other.item_size || first->is_writable != region.is_writable) {
      return 0;
    }
  }
  return tag;
}

Checker::Checker(const cpu::Run& run, CheckedLaunch& checked, void* workspace)
    : Run(run, run.stopped),
      checked(checked),
      regions_(checked.parameters),
      writes_(checked.writes),
      workspace_(uintptr_t(workspace)) {
  params = checked.launch.params;
  all_shared_.space = Space::shared;
}

void Checker::start_kernel(const Site* table, uint32_t site_count, uint32_t row, char* shared,
                           uint32_t static_shared, uint32_t grain) {
  sites = block_.sites = table;
  site_count_ = site_count;
  block_.row = row;
  block_.threads = checked.launch.block;
  if (!block_.has_threads()) return;
  shared_start_ = uintptr_t(shared);
  all_shared_.run_size = shared ? static_shared + dynamic_shared : 0;
  const cpu::Cluster* cluster = cpu::Cluster::of(this);
  const uint32_t rank = cluster ? cluster->rank() : 0, blocks = cluster ? cluster->size() : 1;
  block_.rank = rank;
  cluster_ = &ClusterState::of_this_thread(rank == 0);
  if (rank == 0) cluster_->start_kernel(table, blocks, shared, all_shared_.run_size, grain);
}

// A read can race only if the kernel has a store that may reach the same argument, or an alias.
void Checker::find_racing_regions() {
  std::vector<bool> is_written(regions_.size());
  bool writes_anywhere = false;
  for (const Site* site = block_.sites; site < block_.sites + site_count_; ++site) {
    if ((site->flags & (Site::kWrites | Site::kStrong | Site::kInShared)) != Site::kWrites)
      continue;
    if (uint32_t(site->origin) < is_written.size()) is_written[site->origin] = true;
    writes_anywhere |= site->origin == Site::kAnyOrigin;
    unknown_.may_race |= site->origin < 0;
  }
  for (size_t origin = 0; origin < regions_.size(); ++origin) {
    const Region& written = regions_[origin];
    if (!(is_written[origin] || writes_anywhere) || !written.is_global()) continue;
    for (Region& region : regions_) {
      region.may_race |= region.is_global() && region.overlaps(written.first(), written.end());
    }
  }
}

void Checker::add_array(uint32_t origin, const char* name, Space space, int64_t start,
                        int64_t size) {
  if (origin >= regions_.size()) regions_.resize(origin + 1);
  Region& region = regions_[origin] = {};
  region.space = space;
  region.name = name;
  region.start = region.run_start = start;
  region.run_size = size;
  region.is_writable = space != Space::constant;
}

void Checker::start_block(Dim3 block) {
  finish_block();
  block_.block = block;
  writes_.start((uint64_t{block.z} * grid[1] + block.y) * grid[0] + block.x);
  if (!block_.has_threads()) return;
  if (!std::exchange(has_found_racing_regions_, true)) find_racing_regions();
  const Dim3 threads = block_.threads;
  const uint32_t warps = (block_.row * threads.y * threads.z + kLanes - 1) / kLanes;
  if (block_.rank == 0) cluster_->start_cluster(warps);
  barriers.start_block(*cluster_);
  if (!stored_pointers.empty()) stored_pointers.clear();
  is_block_running_ = true;
}

void Checker::order(uint32_t warp, uint32_t order) {
  if (cluster_ && order & kWithinBlock) {
    HappensBefore& threads = cluster_->order;
    if (order & kRelease) threads.release(block_.first_warp() + warp, threads.flags);
    if (order & kAcquire) threads.acquire(block_.first_warp() + warp, threads.flags);
  }
  if (order & kAcrossBlocks && order & kRelease) writes_.release();
  if (order & kAcrossBlocks && order & kAcquire) writes_.acquire();
}

void Checker::report_reaches() {
  if (!checked.launch.reaches) return;
  const std::lock_guard lock(checked.reaches_mutex);
  for (size_t i = 0; i < checked.parameters.size(); ++i) {
    checked.launch.reaches[i].add(regions_[i].reaches);
  }
}

// Splits a tagged address into its region and its plain address. A huge offset corrupts the tag, so
// an origin that the compiler knew takes precedence.
inline Checker::Target Checker::locate(const Site& site, uint64_t tagged) {
  uint64_t top = (tagged + (uint64_t{1} << (kAddressBits - 1))) >> kAddressBits;
  if (site.origin != Site::kAnyOrigin) {
    const uint32_t tag = site.origin == Site::kNoOrigin ? 0 : 2 * site.origin + 1;
    if (top != (tag | kWrapped)) top = tag;
  }
  const uint32_t origin = top % kWrapped / 2;
  Region* region = top & 1 && origin < regions_.size() ? &regions_[origin] : &unknown_;
  int64_t address = tagged - (top << kAddressBits);
  const bool is_shared = region->space == Space::shared || region->space == Space::reserved;
  if (site.flags & Site::kInShared) {
    address = int32_t(address);
    if (!is_shared) region = &all_shared_;
  } else if (is_shared) {
    address -= shared_start_;
  }
  return {region, address, top >= kWrapped && (top & 1 || top == kWrapped)};
}

// Turns an offset that reaches another block of the cluster into one within that block.
void Checker::find_owner(Target& target) const {
  if (!cluster_ || cluster_->size() == 1) return;
  const int64_t away = (target.address + kClusterStride / 2) >> __builtin_ctz(kClusterStride);
  if (uint64_t(block_.rank + away) >= cluster_->size()) return;
  target.ranks_away = away;
  target.address -= away * kClusterStride;
}

// Returns whether the address is in this worker's shared or local memory.
bool Checker::is_worker_memory(uintptr_t address) const {
  return address - workspace_ < checked.workspace_bytes + dynamic_shared ||
         (uintptr_t(this) - address < kStackBytes &&
          address >= uintptr_t(__builtin_frame_address(0)));
}

// Finds the argument or variable that contains the address, and prefers a writable one.
Region* Checker::find_region(uintptr_t address) {
  Region* found = nullptr;
  for (Region& region : regions_) {
    const bool is_host = region.space != Space::shared && region.space != Space::local;
    if (is_host && region.holds(address, 1) && !(found && found->is_writable)) found = &region;
  }
  return found;
}

// Returns whether these bytes are global memory that a pointer of unknown origin may access.
bool Checker::is_valid_global(uintptr_t address, uint64_t bytes, bool writes) {
  if (is_worker_memory(address)) return false;
  Target in_cluster{nullptr, int64_t(address - shared_start_), false};
  if (find_owner(in_cluster);
      in_cluster.ranks_away && uint64_t(in_cluster.address) < uint64_t(all_shared_.run_size))
    return false;
  for (const Region& region : regions_) {
    if (writes && !region.is_writable && region.overlaps(address, address + bytes)) return false;
  }
  const Liveness state = liveness(address, bytes);
  return state == Liveness::live || (state == Liveness::foreign && mapped_.hold(address, bytes));
}

bool Checker::is_readable(uint32_t site, uint64_t first, uint64_t last) {
  const Target target = locate(block_.sites[site], first);
  const uint64_t bytes = last - first + 1;
  if (target.has_wrapped || bytes - 1 >= uint64_t{1} << (kAddressBits - 1)) return false;
  if (target.region->space == Space::unknown) {
    return bytes <= kMaxUnknownSpan && is_valid_global(target.address, bytes, false);
  }
  if (!target.region->holds(target.address, bytes)) return false;
  target.region->reaches.read.add({uintptr_t(target.address), target.address + bytes, 0});
  return true;
}

// This is the fast path. It returns the region if every group of lanes is safely inside it, or null
// if the lanes must be checked one by one. It fills `starts` with each group's untagged address,
// using the first active lane's group for groups that are inactive.
template <uint32_t kGroups>
inline Region* Checker::enclosing_region(WarpOp op, const Pattern& pattern, const uint64_t* firsts,
                                         uint32_t displacement, uint32_t reach, int64_t* starts) {
  constexpr uint32_t kWidth = kLanes / kGroups, kGroup = ~0u >> (kLanes - kWidth);
  const Site& site = block_.sites[op.site];
  const uint64_t leader = firsts[__builtin_ctz(op.lanes) / kWidth];
  const Target target = locate(site, leader + displacement);
  Region* const region = target.region;
  const int64_t address = target.address;
  int64_t lowest = address, highest = address, bits = pattern.bits;
  for (uint32_t group = 0; group < kGroups; ++group) {
    const bool is_active = op.lanes >> group * kWidth & kGroup;
    const int64_t start = starts[group] = address + (is_active ? firsts[group] - leader : 0);
    lowest = std::min(lowest, start);
    highest = std::max(highest, start);
    bits |= start;
  }
  const bool writes = site.flags & Site::kWrites;
  const int64_t span = pattern.highest - pattern.lowest + reach;
  const uint64_t first = uint64_t(lowest) + pattern.lowest, spread = uint64_t(highest) - lowest;
  if (target.has_wrapped || spread >> (kAddressBits - 1) || bits & (site.alignment - 1))
    return nullptr;
  if (writes && !region->is_writable) return nullptr;
  if (region->holds(first, spread + span)) return region;
  if (region->space == Space::unknown) {
    const uint64_t bytes = spread + span;
    return bytes <= kMaxUnknownSpan && is_valid_global(first, bytes, writes) ? region : nullptr;
  }
  const auto is_inside = [&](uint64_t start) {
    return region->holds(start + pattern.lowest, span);
  };
  return std::all_of(starts, starts + kGroups, is_inside) ? region : nullptr;
}

template <uint32_t kGroups>
void Checker::access_in_groups(WarpOp op, const Pattern& pattern, const uint64_t* firsts,
                               const char* values) {
  const Site* site = &block_.sites[op.site];
  int64_t starts[kGroups];
  const Addresses addresses{pattern, starts};
  if (site->count > 1) {
    Region* region = enclosing_region<kGroups>(op, pattern, firsts, 0, site->reach, starts);
    if (region && region->space != Space::shared && !region->may_race) {
      if (region->footprint && checked.launch.reaches) {
        extend<kGroups>(region->reaches, *site, op.lanes, addresses, site->count, site->reach);
      }
      return;
    }
    const bool may_log = region && region->space == Space::shared && !own().async.is_used();
    if (may_log && own().shared.try_log_reads(op, addresses, site->count, site->reach)) return;
  }
  for (const Site* end = site + site->count; site < end; ++site, ++op.site) {
    Region* region =
        enclosing_region<kGroups>(op, pattern, firsts, site->displacement, site->width, starts);
    if (region && region->footprint && checked.launch.reaches) {
      extend<kGroups>(region->reaches, *site, op.lanes, addresses, 1, site->width);
    }
    if (!region) {
      check_lanes(op, pattern, firsts, values);
    } else if (region->space == Space::shared) {
      record_shared(op, block_.rank, addresses, values);
    } else if (region->may_race || (site->flags & Site::kWrites && region->is_global())) {
      record_global(op, addresses, values, region);
    }
  }
}

void Checker::access(WarpOp op, const Pattern* pattern, const uint64_t* firsts,
                     const char* values) {
  op = in_cluster(op);
  refused_lanes = 0;
  if (block_.sites[op.site].flags & Site::kNotesAddress) {
    return note_addresses(op, pattern ? *pattern : kEachLane, firsts);
  }
  if (!pattern) return access_in_groups<kLanes>(op, kEachLane, firsts, values);
  if (pattern->groups == 1) return access_in_groups<1>(op, *pattern, firsts, values);
  if (pattern->groups == 2) return access_in_groups<2>(op, *pattern, firsts, values);
  access_in_groups<4>(op, *pattern, firsts, values);
}

[[gnu::noinline]] void Checker::check_lanes(WarpOp op, const Pattern& pattern,
                                            const uint64_t* firsts, const char* values) {
  const Site& site = block_.sites[op.site];
  uint32_t in_shared[kMostBlocks] = {}, ranks = 0, in_global = 0;
  int64_t addresses[kLanes];
  const Region* accessed = nullptr;
  each_bit(op.lanes, [&](uint32_t lane) {
    const uint64_t first = firsts[lane * pattern.groups / kLanes];
    Target target = locate(site, first + pattern.offsets[lane] + site.displacement);
    if (!check_lane(op.site, op.warp * kLanes + lane, target)) {
      refused_lanes |= 1u << lane;
      return;
    }
    addresses[lane] = target.address;
    Region* region = target.region;
    if (!region) return;
    if (region->footprint && checked.launch.reaches) {
      extend<kLanes>(region->reaches, site, 1, {kEachLane, &target.address}, 1, site.width);
    }
    if (region->space == Space::shared) {
      const uint32_t rank = block_.rank + target.ranks_away;
      in_shared[rank] |= 1u << lane, ranks |= 1u << rank;
    } else if (region->may_race || (site.flags & Site::kWrites && region->is_global())) {
      accessed = in_global && accessed != region ? &unknown_ : region;
      in_global |= 1u << lane;
    }
  });
  if (in_global) {
    record_global({op.site, op.warp, in_global}, {kEachLane, addresses}, values, accessed);
  }
  each_bit(ranks, [&](uint32_t rank) {
    const WarpOp part{op.site, op.warp, in_shared[rank]};
    if (rank != block_.rank)
      check_remote_access(Access::of(cluster_->order.now(), op.site, part.first_thread()), rank);
    record_shared(part, rank, {kEachLane, addresses}, values);
  });
}

void Checker::note_addresses(WarpOp op, const Pattern& pattern, const uint64_t* firsts) {
  const Site& site = block_.sites[op.site];
  each_bit(op.lanes, [&](uint32_t lane) {
    const uint64_t first = firsts[lane * pattern.groups / kLanes];
    noted_addresses_[bool(site.flags & Site::kWrites)][lane] =
        locate(site, first + pattern.offsets[lane]);
  });
}

inline void Checker::record_shared(WarpOp op, uint32_t rank, const Addresses& addresses,
                                   const char* values) {
  BlockState& block = cluster_->blocks[rank];
  if (block.async.is_used() || block_.sites[op.site].flags & Site::kAsync) {
    check_against_async(op, rank, addresses);
  }
  block.shared.access(op, addresses, values, *this);
}

[[gnu::noinline]] void Checker::record_global(WarpOp op, const Addresses& addresses,
                                              const char* values, const Region* region) {
  const Site& site = block_.sites[op.site];
  const bool is_strong = site.flags & Site::kStrong, writes = site.flags & Site::kWrites;
  if (!site.used) return;
  if (values && !is_strong && addresses.is_scattered(op.lanes, site.width)) {
    each_bit(op.lanes, [&](uint32_t lane) { writes_.prefetch(addresses[lane]); });
  }
  BlockState* const block = cluster_ ? &own() : nullptr;
  if (block) cluster_->order.note_access(op.warp);
  const uint32_t now = block ? cluster_->order.now() : 0, last_lane = 31 - __builtin_clz(op.lanes);
  int64_t previous = 0;
  addresses.each_run(op.lanes, site.width, [&](uint32_t lane, uint32_t count, int64_t start) {
    // Of the lanes that read or update one address, the first and the last stand for all.
    const bool is_repeated = count == 1 && std::exchange(previous, start) == start;
    if (is_repeated && (is_strong || (!writes && lane != last_lane))) return;
    const Access access = Access::of(now, op.site, op.warp * kLanes + lane);
    const char* data = values && !is_strong ? values + lane * site.width : nullptr;
    std::optional<Hazard> hazard;
    if (block && !is_strong && block->groups.has_global_writes()) {
      hazard = block->groups.unfinished_global_write(access, start, count * site.width);
      if (hazard) hazard->access.who += (hazard->address - start) / site.width;
    }
    if (block && !is_strong && !hazard) hazard = block->races.access(access, start, count, data);
    for (uint32_t index = 0; block && site.flags & Site::kReduces && index < count && !hazard;
         ++index) {
      hazard = block->races.reduce({now, access.who + index}, start + index * site.width);
    }
    if (hazard) report_in_global(*hazard, region);
    if (writes && (data || is_strong))
      store_global(access, start, count * site.width, data, region);
  });
}

void Checker::store_global(Access access, uintptr_t address, uint64_t bytes, const char* values,
                           const Region* region) {
  const auto conflict = writes_.write(access.site(), address, bytes, values);
  if (!conflict) return;
  const Site& site = block_.sites[access.site()];
  const uint32_t lane = site.flags & Site::kAsync ? 0 : (conflict->address - address) / site.width;
  access.who += lane;
  report(access, site.flags & Site::kAsync ? conflict->address : address + lane * site.width,
         region, *conflict);
  writes_.overwrite(access.site(), address, bytes, values);
}

}  // namespace jitkit::sanitizer
