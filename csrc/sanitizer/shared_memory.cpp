#include "sanitizer/shared_memory.h"

#include <cstring>
#include <memory>

namespace jitkit::sanitizer {
namespace {

constexpr uint32_t kLineBytes = 64;
constexpr size_t kLongestLog = 1 << 17;

// The bits of `line` that stand for the bytes from `first` up to `end`.
uint64_t bytes_in(uint32_t line, uint32_t first, uint32_t end) {
  const uint32_t start = line * kLineBytes;
  const uint64_t from = ~uint64_t{0} << (std::max(first, start) - start);
  return from & ~uint64_t{0} >> (start + kLineBytes - std::min(end, start + kLineBytes));
}

bool is_used(const Site& site, uint32_t part) { return site.used >> part % 32 & 1; }

}  // namespace

// The cells that some neighbouring lanes touch. Its tests have no branches, and know only the
// usual ways in which accesses are ordered.
struct SharedMemory::Run {
  Touch at(uint32_t index) const { return {first.time, first.who + (index >> cells_bits)}; }

  bool follows(Touch earlier, uint32_t index) const {
    const uint32_t difference = (earlier.who ^ at(index).who) % Touch::kStrong;
    return (earlier.time < settled) | (difference == 0) |
           ((difference < kLanes) & (earlier.time < warp_met));
  }
  bool tolerates(Touch earlier, uint32_t index) const {
    return follows(earlier, index) | ((earlier.who & first.who & Touch::kStrong) != 0);
  }

  Touch first;
  size_t cell;
  uint32_t count, cells_bits;  // of all the lanes; and of each, as a power of two
  uint32_t settled, warp_met;
};

SharedMemory& SharedMemory::prepared(const Site* sites, char* memory, uint32_t bytes,
                                     uint32_t grain) {
  thread_local std::unique_ptr<SharedMemory> own;
  if (!own || own->ordering.now() > INT32_MAX) own = std::make_unique<SharedMemory>();
  own->sites_ = sites;
  own->memory_ = memory;
  own->grain_bits_ = __builtin_ctz(grain);
  own->lines_.resize(bytes / kLineBytes + 1);
  const size_t cells = own->lines_.size() * kLineBytes / grain;
  for (Touches* each : {&own->writes_, &own->latest_reads_, &own->other_reads_}) {
    each->resize(std::max(cells, each->times.size()));
  }
  own->agreeing_warps_.resize(own->writes_.times.size());
  return *own;
}

void SharedMemory::start_block() {
  std::fill(lines_.begin(), lines_.end(), Line{});
  sync_block();
  block_start_ = ordering.now();
}

void SharedMemory::sync_block() {
  ordering.sync_block();
  drop_log();
}

// That of the warp's first lane. A lane's number is added to `who`.
Touch SharedMemory::touch_of(uint32_t time, uint32_t site, uint32_t warp) const {
  const uint32_t strength = sites_[site].flags & Site::kStrong ? Touch::kStrong : 0;
  return {time, site * Touch::kSiteStep + strength + warp * kLanes};
}

SharedMemory::Run SharedMemory::run_of(Touch first, uint32_t lanes, uint32_t offset) const {
  const uint32_t bits = __builtin_ctz(sites_[first.site()].width) - grain_bits_;
  return {first, offset >> grain_bits_, lanes << bits,
          bits,  ordering.settled(),    ordering.last_meeting(first.warp())};
}

bool SharedMemory::has_written(uint32_t offset, uint32_t bytes) const {
  const uint32_t* times = &writes_.times[offset >> grain_bits_];
  return *std::max_element(times, times + (bytes >> grain_bits_)) >= block_start_;
}

bool SharedMemory::is_quiet(uint32_t first, uint32_t end) {
  for (uint32_t number = first / kLineBytes; number * kLineBytes < end; ++number) {
    Line& line = lines_[number];
    if (line.time >= ordering.settled()) return false;
    if (!~line.written || !(~line.written & bytes_in(number, first, end))) continue;
    const uint32_t grain = 1 << grain_bits_, cells = kLineBytes >> grain_bits_;
    const uint32_t* times = &writes_.times[number * cells];
    uint32_t missing = 0;
    for (uint32_t cell = 0; cell < cells; ++cell) missing |= times[cell] < block_start_;
    line.written = missing ? 0 : ~uint64_t{0};
    for (uint32_t cell = 0; missing && cell < cells; ++cell) {
      if (times[cell] >= block_start_) line.written |= ((uint64_t{1} << grain) - 1) << cell * grain;
    }
    if (~line.written & bytes_in(number, first, end)) return false;
  }
  return true;
}

bool SharedMemory::read_quietly(Visit visit, Addresses addresses, uint32_t count, uint32_t reach) {
  const Pattern& pattern = addresses.pattern;
  if (pattern.groups > kMostGroups) return false;
  LoggedRead entry{visit, count, ordering.now(), &pattern, {}};
  for (uint32_t group = 0; group < pattern.groups; ++group) {
    const int64_t start = entry.firsts[group] = addresses.firsts[group];
    if (group && start == entry.firsts[group - 1]) continue;
    const uint32_t first = start + pattern.lowest, end = start + pattern.highest + reach;
    if (!is_quiet(first, end)) return false;
    log_first_ = std::min(log_first_, first);
    log_end_ = std::max(log_end_, end);
  }
  log_.push_back(entry);
  if (log_.size() == kLongestLog) enter_log();
  return true;
}

void SharedMemory::enter_log() {
  for (const LoggedRead& entry : log_) {
    const Addresses addresses{*entry.pattern, entry.firsts};
    uint32_t lanes = entry.visit.lanes;
    if (entry.pattern->groups == 1 && !entry.pattern->bits) {  // a cell would keep only two of them
      lanes = (lanes & -lanes) | 1u << (kLanes - 1 - __builtin_clz(lanes));
    }
    for (uint32_t number = entry.visit.site; number < entry.visit.site + entry.count; ++number) {
      const Site& site = sites_[number];
      if (!site.used) continue;
      const Touch touch = touch_of(entry.time, number, entry.visit.warp);
      const uint32_t displacement = entry.count > 1 ? site.displacement : 0;
      addresses.each_run(lanes, site.width, [&](uint32_t lane, uint32_t count, int64_t offset) {
        note_reads(run_of({touch.time, touch.who + lane}, count, offset + displacement));
      });
    }
  }
  drop_log();
}

void SharedMemory::drop_log() {
  log_.clear();
  log_first_ = UINT32_MAX;
  log_end_ = 0;
}

// Of two reads that this one does not follow, one by another warp is likelier to race later.
void SharedMemory::note_reads(const Run& given) {
  const Run run = given;
  uint32_t *times = &latest_reads_.times[run.cell], *whos = &latest_reads_.whos[run.cell];
  uint32_t are_followed = 1;
  for (uint32_t i = 0; i < run.count; ++i) are_followed &= run.follows({times[i], whos[i]}, i);
  for (uint32_t i = 0; !are_followed && i < run.count; ++i) {
    const Touch latest{times[i], whos[i]};
    if (run.follows(latest, i)) continue;
    if (latest.warp() != run.first.warp() || run.follows(other_reads_[run.cell + i], i)) {
      other_reads_.set(run.cell + i, latest);
    }
  }
  for (size_t i = 0; i < run.count; ++i) times[i] = run.first.time, whos[i] = run.at(i).who;
}

bool SharedMemory::read_run(const Run& run) {
  uint32_t is_safe = 1;
  for (uint32_t i = 0; i < run.count; ++i) {
    const Touch write = writes_[run.cell + i];
    is_safe &= (write.time >= block_start_) & run.tolerates(write, i);
  }
  if (is_safe) note_reads(run);
  return is_safe;
}

// An atomic's write stands for its read too.
bool SharedMemory::write_run(const Run& given, bool reads) {
  const Run run = given;
  const uint32_t oldest = reads ? block_start_ : 0;
  uint32_t is_safe = 1;
  for (uint32_t i = 0; i < run.count; ++i) {
    const size_t cell = run.cell + i;
    is_safe &= (writes_[cell].time >= oldest) & (agreeing_warps_[cell] == 0) &
               run.tolerates(writes_[cell], i) & run.tolerates(latest_reads_[cell], i) &
               run.tolerates(other_reads_[cell], i);
  }
  for (size_t i = 0; is_safe && i < run.count; ++i) writes_.set(run.cell + i, run.at(i));
  return is_safe;
}

bool SharedMemory::races(Touch earlier, Touch later) const {
  return !ordering.precedes(earlier.thread(), earlier.time, later.thread()) &&
         !(earlier.who & later.who & Touch::kStrong);
}

// One written byte of an element is enough, since a struct's padding is copied with its fields.
[[gnu::noinline]] void SharedMemory::read_closely(Touch touch, uint32_t offset) {
  const Site& site = sites_[touch.site()];
  for (uint32_t part = 0; part * site.element < site.width; ++part) {
    const uint32_t start = offset + part * site.element;
    if (!is_used(site, part)) continue;
    if (!has_written(start, site.element)) throw Hazard{touch, start, {}, false};
    for (uint32_t at = start; at < start + site.element; at += 1 << grain_bits_) {
      const uint32_t cell = at >> grain_bits_;
      if (races(writes_[cell], touch) && !(agreeing_warps_[cell] >> touch.warp() & 1)) {
        throw Hazard{touch, at, writes_[cell], true};
      }
    }
  }
  if (!(site.flags & Site::kWrites)) note_reads(run_of(touch, 1, offset));
}

// Threads may write one value together, and each may then read it.
[[gnu::noinline]] void SharedMemory::write_closely(Touch touch, uint32_t offset,
                                                   const char* value) {
  const uint32_t width = sites_[touch.site()].width, grain = 1 << grain_bits_;
  for (uint32_t at = offset; at < offset + width; at += grain) {
    const uint32_t cell = at >> grain_bits_;
    const Touch write = writes_[cell];
    const uint32_t agreed = write.time >= ordering.settled() ? agreeing_warps_[cell] : 0;
    const bool is_contested = races(write, touch);
    uint32_t agreeing = 0;
    if (is_contested || agreed) {
      const bool agrees = value ? !std::memcmp(memory_ + at, value + (at - offset), grain)
                                : !(touch.who & Touch::kStrong);
      if (is_contested && !agrees) throw Hazard{touch, at, write, true};
      if (agrees) agreeing = agreed | 1u << write.warp() | 1u << touch.warp();
    }
    for (const Touch read : {latest_reads_[cell], other_reads_[cell]}) {
      if (!races(read, touch) || agreeing >> read.warp() & 1) continue;
      if (is_looked_at(read, at)) throw Hazard{touch, at, read, false};
    }
    writes_.set(cell, touch);
    agreeing_warps_[cell] = agreeing;
  }
}

// A vector is aligned to its width, so the offset tells which part of it this is.
bool SharedMemory::is_looked_at(Touch read, uint32_t offset) const {
  const Site& site = sites_[read.site()];
  return is_used(site, offset % site.width / site.element);
}

void SharedMemory::store(uint32_t offset, uint32_t bytes, const char* values) {
  for (uint32_t line = offset / kLineBytes; line * kLineBytes < offset + bytes; ++line) {
    lines_[line].time = ordering.now();
  }
  if (values) std::memcpy(memory_ + offset, values, bytes);
}

[[gnu::flatten]] void SharedMemory::access(Visit visit, Addresses addresses, const char* values) {
  const Site& site = sites_[visit.site];
  const bool reads = site.flags & Site::kReads, writes = site.flags & Site::kWrites;
  if (!site.used || !(reads || writes)) return;
  if (!writes && read_quietly(visit, addresses, 1, site.width)) return;
  const Touch base = touch_of(ordering.now(), visit.site, visit.warp);
  const Run model = run_of(base, 1, 0);
  const uint32_t width = site.width;
  addresses.each_run(visit.lanes, width, [&](uint32_t first, uint32_t count, uint32_t offset) {
    if (writes && offset < log_end_ && offset + count * width > log_first_) enter_log();
    const auto values_of = [&](uint32_t lane) { return values ? values + lane * width : nullptr; };
    const auto is_safe = [&](uint32_t cells) {
      Run run = model;
      run.first.who += first, run.cell = offset >> grain_bits_, run.count = cells;
      return writes ? write_run(run, reads) : read_run(run);
    };
    // The constant gives scattered lanes code without loops.
    if (const uint32_t cells = count * model.count; cells == 1 ? is_safe(1) : is_safe(cells)) {
      if (writes) store(offset, count * width, values_of(first));
      return;
    }
    for (uint32_t lane = first; lane < first + count; ++lane, offset += width) {
      const Touch touch{base.time, base.who + lane};
      if (reads) read_closely(touch, offset);
      if (writes) write_closely(touch, offset, values_of(lane));
      if (writes) store(offset, width, values_of(lane));
    }
  });
}

}  // namespace jitkit::sanitizer
