#include "sanitizer/checker.h"

namespace jitkit::sanitizer {
namespace {

constexpr Pattern kEachLane{kLanes, 0, 0, 0, {}};
constexpr uint64_t kLongestStraySpan = 16 << 10;
constexpr uint64_t kStackBytes = 2 << 20;  // more than device functions may take

bool is_global(Space space) {
  return space == Space::tensor || space == Space::variable || space == Space::unknown;
}

}  // namespace

CheckedLaunch::CheckedLaunch(const Launch& launch, CpuEntry entry, uint64_t workspace_bytes)
    : launch(launch), entry(entry), workspace_bytes(workspace_bytes), writes(launch.grid.volume()) {
  for (const Slot& slot : *launch.slots) {
    Region& region = parameters.emplace_back();
    const Argument& argument = launch.arguments[slot.argument];
    region.name = slot.name.c_str();
    if (slot.encoding != Encoding::pointer) continue;
    region.space = argument.kind == Kind::tensor ? Space::tensor : Space::null;
    if (region.space == Space::null) continue;
    const Footprint& footprint = footprints.emplace_back(launch.layouts[slot.argument]);
    region.footprint = &footprint;
    region.start = intptr_t(argument.address);
    region.is_writable = !argument.read_only;
    region.is_freed = liveness(region.start + footprint.lowest, footprint.extent) == Liveness::dead;
  }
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

void Checker::start_kernel(const Site* table, uint32_t row, char* shared, uint32_t static_shared,
                           uint32_t grain) {
  sites = scene_.sites = table;
  scene_.row = row;
  scene_.threads = checked.launch.block;
  if (!shared) return;
  shared_start_ = uintptr_t(shared);
  all_shared_.run_size = static_shared + dynamic_shared;
  shared_ = &SharedMemory::prepared(table, shared, all_shared_.run_size, grain);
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
  scene_.block = block;
  writes_.start((uint64_t{block.z} * grid[1] + block.y) * grid[0] + block.x);
  if (!scene_.has_threads()) return;
  if (shared_) shared_->start_block();
  meetings.start_block(shared_);
  if (!stored_pointers.empty()) stored_pointers.clear();
}

void Checker::order(uint32_t warp, uint32_t order) {
  const bool within_block = shared_ && order & kWithinBlock;
  if (within_block && order & kRelease) shared_->ordering.release(warp, Ordering::kFlags);
  if (within_block && order & kAcquire) shared_->ordering.acquire(warp, Ordering::kFlags);
  if (order & kAcrossBlocks && order & kRelease) writes_.release();
  if (order & kAcrossBlocks && order & kAcquire) writes_.acquire();
}

// A huge offset spoils the tag, so an origin that the compiler knew counts for more.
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

// Whether this is in the worker's shared or local memory.
bool Checker::is_own(uintptr_t address) const {
  return address - workspace_ < checked.workspace_bytes + dynamic_shared ||
         (uintptr_t(this) - address < kStackBytes &&
          address >= uintptr_t(__builtin_frame_address(0)));
}

// The argument or variable that has this address; one that may be written, if there are several.
Region* Checker::holder(uintptr_t address) {
  Region* found = nullptr;
  for (Region& region : regions_) {
    const bool is_host = region.space != Space::shared && region.space != Space::local;
    if (is_host && region.holds(address, 1) && !(found && found->is_writable)) found = &region;
  }
  return found;
}

// Whether a pointer of no known origin may reach these bytes, and they are global memory.
bool Checker::is_ordinary(uintptr_t address, uint64_t bytes, bool writes) {
  if (bytes > kLongestStraySpan || is_own(address)) return false;
  for (const Region& region : regions_) {
    if (!writes || region.is_writable) continue;
    const Footprint* footprint = region.footprint;
    const uintptr_t first = region.start + (footprint ? footprint->lowest : 0);
    const uintptr_t end = first + (footprint ? footprint->extent : region.run_size);
    if (address < end && address + bytes > first) return false;
  }
  const Liveness state = liveness(address, bytes);
  return state == Liveness::live || (state == Liveness::foreign && mapped_.hold(address, bytes));
}

bool Checker::is_readable(uint32_t site, uint64_t first, uint64_t last) {
  const Target target = locate(scene_.sites[site], first);
  const uint64_t bytes = last - first + 1;
  if (target.has_wrapped || bytes - 1 >= uint64_t{1} << (kAddressBits - 1)) return false;
  return target.region->space == Space::unknown ? is_ordinary(target.address, bytes, false)
                                                : target.region->holds(target.address, bytes);
}

// Usually each group of lanes lies well inside one region, and no lane needs a look of its own.
void Checker::access(Visit visit, const Pattern* given, const uint64_t* firsts,
                     const char* values) {
  const Site& site = scene_.sites[visit.site];
  const Pattern& pattern = given ? *given : kEachLane;
  const uint32_t group_bits = __builtin_ctz(kLanes) - __builtin_ctz(pattern.groups);
  const uint64_t leader = firsts[__builtin_ctz(visit.lanes) >> group_bits];
  const Target target = locate(site, leader);
  Region& region = *target.region;
  const uint64_t bias = leader - target.address;
  const bool writes = site.flags & Site::kWrites;

  // A group without an active lane takes the leader's address.
  int64_t starts[kLanes], lowest = target.address, highest = lowest, bits = pattern.bits;
  const uint32_t group = ~0u >> (kLanes - (1 << group_bits));
  for (uint32_t index = 0; index < pattern.groups; ++index) {
    const bool is_active = visit.lanes >> (index << group_bits) & group;
    const int64_t start = starts[index] = (is_active ? firsts[index] : leader) - bias;
    lowest = std::min(lowest, start);
    highest = std::max(highest, start);
    bits |= start;
  }
  const int64_t span = pattern.highest - pattern.lowest + site.width;
  const uint64_t spread = uint64_t(highest) - lowest;
  bool fits = !target.has_wrapped && !(spread >> (kAddressBits - 1)) &&
              !(bits & (site.alignment - 1)) && (region.is_writable || !writes);
  if (fits && region.space == Space::unknown) {
    fits = is_ordinary(uint64_t(lowest) + pattern.lowest, spread + span, writes);
  } else if (fits && !region.holds(uint64_t(lowest) + pattern.lowest, spread + span)) {
    for (uint32_t index = 0; fits && index < pattern.groups; ++index) {
      fits = region.holds(uint64_t(starts[index]) + pattern.lowest, span);
    }
  }
  if (!fits) return check_lanes(visit, pattern, firsts, values);

  const bool is_shared = region.space == Space::shared;
  if (!is_shared && !(writes && is_global(region.space))) return;
  if (is_shared && !writes && pattern.groups <= SharedMemory::kMostGroups) {
    uint32_t offsets[SharedMemory::kMostGroups];
    for (uint32_t index = 0; index < pattern.groups; ++index) offsets[index] = starts[index];
    if (shared_->read_quietly(visit, pattern, offsets)) return;
  }
  Lanes lanes;
  (is_shared ? lanes.in_shared : lanes.in_global) = visit.lanes;
  std::fill_n(lanes.regions, kLanes, &region);
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    lanes.addresses[lane] = starts[lane >> group_bits] + pattern.offsets[lane];
  }
  record(visit, lanes, values);
}

void Checker::check_lanes(Visit visit, const Pattern& pattern, const uint64_t* firsts,
                          const char* values) {
  const Site& site = scene_.sites[visit.site];
  Lanes lanes{};
  each_bit(visit.lanes, [&](uint32_t lane) {
    Target target = locate(site, firsts[lane * pattern.groups / kLanes] + pattern.offsets[lane]);
    check_lane(visit.site, visit.warp * kLanes + lane, target);
    if (!target.region) return;
    lanes.regions[lane] = target.region;
    lanes.addresses[lane] = target.address;
    lanes.in_shared |= uint32_t{target.region->space == Space::shared} << lane;
    lanes.in_global |= uint32_t{is_global(target.region->space)} << lane;
  });
  record(visit, lanes, values);
}

void Checker::record(Visit visit, const Lanes& lanes, const char* values) {
  const Site& site = scene_.sites[visit.site];
  if (lanes.in_global && site.flags & Site::kWrites) record_global(visit, lanes, values);
  if (!(visit.lanes = lanes.in_shared)) return;
  uint32_t offsets[kLanes];
  std::copy_n(lanes.addresses, kLanes, offsets);
  if (const auto hazard = shared_->access(visit, offsets, values)) {
    report(visit, *hazard, lanes.regions[hazard->lane]);
  }
}

void Checker::record_global(Visit visit, const Lanes& lanes, const char* values) {
  const Site& site = scene_.sites[visit.site];
  const bool is_strong = site.flags & Site::kStrong;
  if (!values && !is_strong) return;
  int64_t previous = 0;
  for (uint64_t rest = lanes.in_global, lane, end; rest; rest = rest >> end << end) {
    lane = __builtin_ctzll(rest);
    const int64_t start = lanes.addresses[lane];
    int64_t next = start + site.width;
    for (end = lane + 1; rest >> end & 1 && lanes.addresses[end] == next; ++end) next += site.width;
    if (is_strong && end == lane + 1 && std::exchange(previous, start) == start) continue;
    const char* data = is_strong ? nullptr : values + lane * site.width;
    const auto conflict = writes_.write(visit.site, start, next - start, data);
    if (!conflict) continue;
    lane += (conflict->address - start) / site.width;
    const int64_t address = lanes.addresses[lane];
    const Region* region = lanes.regions[lane];
    if (region->space == Space::unknown && holder(address)) region = holder(address);
    scene_.report(visit.site, visit.warp * kLanes + lane,
                  "a conflicting " + describe(visit.site, *region, address), "Another value came ",
                  "from ", scene_.block_named(coordinates(conflict->block, checked.launch.grid)),
                  ", at ", scene_.sites[conflict->site].place, ", and either could win. Give each ",
                  "its own part of the output, or use an atomic.");
  }
}

}  // namespace jitkit::sanitizer
