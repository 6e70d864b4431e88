#include "sanitizer/shared_memory.h"

#include <cstring>
#include <memory>

namespace jitkit::sanitizer {
namespace {

constexpr uint32_t kLineBytes = 64;
constexpr size_t kLongestLog = 1 << 18;

// The bits of `line` that stand for the bytes from `first` up to `end`.
uint64_t bytes_in(uint32_t line, uint32_t first, uint32_t end) {
  const uint32_t start = line * kLineBytes;
  const uint64_t from = ~uint64_t{0} << (std::max(first, start) - start);
  return from & ~uint64_t{0} >> (start + kLineBytes - std::min(end, start + kLineBytes));
}

uint32_t warp_bit(Touch touch) { return 1u << touch.thread / kLanes; }

Touch touch_of(uint32_t time, Visit visit, uint32_t lane, bool is_strong) {
  return {time, visit.warp * kLanes + lane, is_strong, visit.site};
}

}  // namespace

SharedMemory& SharedMemory::prepared(const Site* sites, char* memory, uint32_t bytes,
                                     uint32_t grain) {
  thread_local std::unique_ptr<SharedMemory> own;
  if (!own) own = std::make_unique<SharedMemory>();
  own->sites_ = sites;
  own->memory_ = memory;
  own->grain_bits_ = __builtin_ctz(grain);
  own->cells_.resize(std::max<size_t>(own->cells_.size(), bytes / grain + 1));
  own->lines_.resize(bytes / kLineBytes + 1);
  return *own;
}

void SharedMemory::start_block() {
  if (ordering.now() > INT32_MAX) {
    ordering = {};
    std::fill(cells_.begin(), cells_.end(), Cell{});
  }
  std::fill(lines_.begin(), lines_.end(), Line{});
  sync_block();
}

void SharedMemory::sync_block() {
  ordering.sync_block();
  drop_log();
}

bool SharedMemory::is_quiet(uint32_t first, uint32_t end) const {
  for (uint32_t line = first / kLineBytes; line * kLineBytes < end; ++line) {
    if (!ordering.is_settled(lines_[line].time)) return false;
    if (~lines_[line].written && ~lines_[line].written & bytes_in(line, first, end)) return false;
  }
  return true;
}

bool SharedMemory::has_written(uint32_t offset, uint32_t bytes) const {
  const uint32_t line = offset / kLineBytes;
  return lines_[line].written & bytes_in(line, offset, offset + bytes);
}

bool SharedMemory::read_quietly(Visit visit, const Pattern& pattern, const uint32_t* firsts) {
  LoggedRead entry{&pattern, visit, ordering.now(), {}};
  for (uint32_t group = 0; group < pattern.groups; ++group) {
    const uint32_t first = firsts[group] + pattern.lowest;
    const uint32_t end = firsts[group] + pattern.highest + sites_[visit.site].width;
    if (!is_quiet(first, end)) return false;
    entry.firsts[group] = firsts[group];
    log_first_ = std::min(log_first_, first);
    log_end_ = std::max(log_end_, end);
  }
  log_.push_back(entry);
  if (log_.size() == kLongestLog) enter_log();
  return true;
}

void SharedMemory::enter_log() {
  for (const LoggedRead& entry : log_) {
    const Pattern& pattern = *entry.pattern;
    const Site& site = sites_[entry.visit.site];
    uint32_t lanes = entry.visit.lanes;
    if (pattern.groups == 1 && !pattern.bits) {  // a cell would keep only two of them
      lanes = (lanes & -lanes) | 1u << (kLanes - 1 - __builtin_clz(lanes));
    }
    each_bit(lanes, [&](uint32_t lane) {
      const uint32_t offset = entry.firsts[lane * pattern.groups / kLanes] + pattern.offsets[lane];
      const Touch touch = touch_of(entry.time, entry.visit, lane, site.flags & Site::kStrong);
      for (uint32_t at = 0; at < site.width; at += 1 << grain_bits_) {
        if (site.used >> (at >> __builtin_ctz(site.element)) % 32 & 1) {
          note_read(cells_[(offset + at) >> grain_bits_], touch);
        }
      }
    });
  }
  drop_log();
}

void SharedMemory::drop_log() {
  log_.clear();
  log_first_ = UINT32_MAX;
  log_end_ = 0;
}

bool SharedMemory::races(Touch earlier, Touch later) const {
  return !ordering.precedes(earlier.thread, earlier.time, later.thread) &&
         !(earlier.is_strong && later.is_strong);
}

// Of two reads that this one does not follow, one by another warp is likelier to race later.
void SharedMemory::note_read(Cell& cell, Touch touch) {
  const auto [latest, second] = cell.reads;
  if (!ordering.precedes(latest.thread, latest.time, touch.thread) &&
      (warp_bit(latest) != warp_bit(touch) ||
       ordering.precedes(second.thread, second.time, touch.thread))) {
    cell.reads[1] = latest;
  }
  cell.reads[0] = touch;
}

std::optional<Hazard> SharedMemory::read(Touch touch, uint32_t offset) {
  const Site& site = sites_[touch.site];
  const uint32_t lane = touch.thread % kLanes;
  for (uint32_t part = 0, start = offset; start < offset + site.width; ++part) {
    const uint32_t end = start + site.element;
    const bool is_used = site.used >> part % 32 & 1;
    // One written byte is enough, since a struct's padding is copied with its fields.
    if (is_used && !has_written(start, site.element)) return Hazard{lane, start, {}, false};
    for (; is_used && start < end; start += 1 << grain_bits_) {
      Cell& cell = cells_[start >> grain_bits_];
      if (races(cell.write, touch) && !(cell.agreeing_warps & warp_bit(touch))) {
        return Hazard{lane, start, cell.write, true};
      }
      note_read(cell, touch);
    }
    start = end;
  }
  return {};
}

// Threads may write one value together, and each may then read it.
std::optional<Hazard> SharedMemory::write(Touch touch, uint32_t offset, const char* value) {
  const uint32_t width = sites_[touch.site].width, grain = 1 << grain_bits_;
  const uint32_t lane = touch.thread % kLanes;
  if (offset < log_end_ && offset + width > log_first_) enter_log();
  for (uint32_t at = offset; at < offset + width; at += grain) {
    Cell& cell = cells_[at >> grain_bits_];
    uint32_t agreeing = 0;
    const bool is_contested = races(cell.write, touch);
    if (is_contested || (cell.agreeing_warps && !ordering.is_settled(cell.write.time))) {
      const bool agrees =
          value ? !std::memcmp(memory_ + at, value + (at - offset), grain) : !touch.is_strong;
      if (is_contested && !agrees) return Hazard{lane, at, cell.write, true};
      if (agrees) agreeing = cell.agreeing_warps | warp_bit(cell.write) | warp_bit(touch);
    }
    for (const Touch read : cell.reads) {
      if (races(read, touch) && !(agreeing & warp_bit(read))) return Hazard{lane, at, read, false};
    }
    cell.write = touch;
    cell.agreeing_warps = agreeing;
  }
  for (uint32_t line = offset / kLineBytes; line * kLineBytes < offset + width; ++line) {
    lines_[line] = {lines_[line].written | bytes_in(line, offset, offset + width), touch.time};
  }
  if (value && width == 4) {
    std::memcpy(memory_ + offset, value, 4);  // spares the usual case a call
  } else if (value) {
    std::memcpy(memory_ + offset, value, width);
  }
  return {};
}

[[gnu::flatten]] std::optional<Hazard> SharedMemory::access(Visit visit, const uint32_t* offsets,
                                                            const char* values) {
  const Site& site = sites_[visit.site];
  for (uint32_t rest = visit.lanes; rest; rest &= rest - 1) {
    const uint32_t lane = __builtin_ctz(rest);
    const Touch touch = touch_of(ordering.now(), visit, lane, site.flags & Site::kStrong);
    if (site.flags & Site::kReads) {
      if (const auto hazard = read(touch, offsets[lane])) return hazard;
    }
    if (site.flags & Site::kWrites) {
      const char* value = values ? values + lane * site.width : nullptr;
      if (const auto hazard = write(touch, offsets[lane], value)) return hazard;
    }
  }
  return {};
}

}  // namespace jitkit::sanitizer
