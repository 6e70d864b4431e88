#include "analysis/profiler/tally.h"

#include <tuple>
#include <utility>

namespace jitkit::profiler {

void SiteTotals::offer(const Request& request, int64_t displacement, Cost cost) {
  const auto badness = [](const Request& request, Cost cost) {
    return std::pair(cost.units - cost.ideal + cost.repeats, __builtin_popcount(request.lanes));
  };
  if (badness(request, cost) <= badness(example, example_cost)) return;
  example = request;
  example_cost = cost;
  for (int64_t& address : example.addresses) address = uint64_t(address) + displacement;
}

void SiteTotals::add(const SiteTotals& other) {
  for (size_t index = 0; index < kSums; ++index) sums[index] += other.sums[index];
  first_sector = std::min(first_sector, other.first_sector);
  last_sector = std::max(last_sector, other.last_sector);
  offer(other.example, 0, other.example_cost);
}

Tally::Tally(const Table& table)
    : words(table.words), sites(table.sites.size()), table_(table), batches_(table.batches.size()) {
  words[kOwnerWord] = uintptr_t(this);
  for (size_t index = 0; index < batches_.size(); ++index) {
    Batch& batch = batches_[index];
    batch.resource = table.sites[table.batches[index].front().first].resource;
    // Moving all lanes by whole words only renames the banks of shared memory.
    batch.alignment_mask = is_global(batch.resource) ? kSectorBytes - 1 : 3;
    batch.is_by_words =
        batch.resource == Resource::shared_read || batch.resource == Resource::shared_rows;
    for (const auto& [site, displacement] : table.batches[index]) {
      batch.is_by_words &= table.sites[site].width <= 4 && displacement % 4 == 0;
    }
  }
}

inline void Tally::mark(Resource resource, uint64_t first, uint64_t bits) {
  if (resource != Resource::global_write) reads.add(first, bits);
  if (resource != Resource::global_read) writes.add(first, bits);
}

void Tally::access(uint32_t number, uint32_t lanes, uint32_t groups, const int64_t* firsts,
                   const int32_t* offsets) {
  Batch& batch = batches_[number];
  const uint64_t anchor = firsts[__builtin_ctz(lanes) * groups / kLanes];
  const uint32_t alignment = anchor & batch.alignment_mask;
  // A few addresses are enough to tell most patterns apart.
  const uint32_t spread = groups < kLanes ? 0 : firsts[31] - anchor + 3 * (firsts[21] - anchor);
  const uint32_t hash = ((lanes ^ lanes >> 15) * 0x85EBCA6B + alignment + 32 * spread) * 0x9E3779B1;
  std::unique_ptr<Pattern>& slot = batch.patterns[hash >> (32 - kPatternBits)];
  if (!slot) slot = std::make_unique<Pattern>();
  Pattern& pattern = *slot;
  uint64_t differs = (pattern.lanes ^ lanes) | (pattern.groups ^ groups) |
                     (pattern.alignment ^ alignment) | (pattern.offsets != offsets);
  for (uint32_t group = 0; groups > 1 && group < groups; ++group) {
    differs |= (firsts[group] - anchor) ^ pattern.distances[group];
  }
  const uint64_t sector = anchor >> kSectorBits;
  if (__builtin_expect(differs != 0, 0)) {
    if (batch.is_by_words && pattern.lanes &&
        count_if_easy(batch, lanes, groups, firsts, offsets)) {
      words[kWorkWord] += 2 + groups / 4;  // The work must not depend on what is remembered.
      return;
    }
    settle(number, pattern);
    std::tie(pattern.lanes, pattern.groups, pattern.alignment, pattern.offsets) =
        std::tie(lanes, groups, alignment, offsets);
    pattern.lowest = pattern.highest = sector;
    learn(number, pattern, anchor, firsts);
  }
  pattern.repeats += 1;
  words[kWorkWord] += pattern.work;
  pattern.lowest = std::min(pattern.lowest, sector);
  pattern.highest = std::max(pattern.highest, sector);
  for (const Piece& piece : pattern.pieces) mark(batch.resource, sector + piece.start, piece.bits);
}

// Where the data decides which lanes are active, patterns seldom repeat, but seldom conflict
// either.
[[gnu::noinline]] bool Tally::count_if_easy(Batch& batch, uint32_t lanes, uint32_t groups,
                                            const int64_t* firsts, const int32_t* offsets) {
  uint32_t banks = 0, shared_banks = 0, count = 0;
  each_bit(lanes, [&](uint32_t lane) {
    const uint32_t address = firsts[lane * groups / kLanes] + (groups < kLanes ? offsets[lane] : 0);
    const uint32_t bank = 1u << address / 4 % 32;
    shared_banks |= banks & bank;
    banks |= bank;
    ++count;
  });
  if (shared_banks) return false;
  batch.easy_requests += 1;
  batch.easy_lanes += count;
  return true;
}

[[gnu::noinline]] void Tally::learn(uint32_t number, Pattern& pattern, uint64_t anchor,
                                    const int64_t* firsts) {
  const uint32_t groups = pattern.groups;
  pattern.anchor = anchor;
  pattern.request.lanes = pattern.lanes;
  for (uint32_t group = 0; group < groups; ++group)
    pattern.distances[group] = firsts[group] - anchor;
  if (groups == kLanes) std::copy_n(firsts, kLanes, pattern.request.addresses.begin());
  for (uint32_t lane = 0; groups < kLanes && lane < kLanes; ++lane) {
    pattern.request.addresses[lane] =
        uint64_t(firsts[lane * groups / kLanes]) + pattern.offsets[lane];
  }
  std::vector<Piece>& pieces = pattern.pieces;
  pieces.clear();
  if (is_global(batches_[number].resource)) {
    for (const auto& access : table_.batches[number]) {
      size_t earlier = 0;  // The first access's pieces come first, and later ones often fit them.
      const size_t known = pieces.size();
      each_bit(pattern.lanes, [&](uint32_t lane) {
        const uint64_t address = uint64_t(pattern.request.addresses[lane]) + access.second;
        const uint64_t start = (address >> kSectorBits) - (anchor >> kSectorBits);
        if (earlier + 1 < known && start - pieces[earlier].start >= 64) ++earlier;
        if (known && start - pieces[earlier].start < 64) {
          pieces[earlier].bits |= uint64_t{1} << (start - pieces[earlier].start);
          return;
        }
        if (pieces.empty() || start - pieces.back().start >= 64) pieces.push_back({start, 0});
        pieces.back().bits |= uint64_t{1} << (start - pieces.back().start);
      });
    }
  }
  pattern.work = 2 + groups / 4 + pieces.size();
}

[[gnu::noinline]] void Tally::settle(uint32_t number, Pattern& pattern) {
  const uint64_t repeats = std::exchange(pattern.repeats, 0);
  if (!repeats) return;
  const Request& request = pattern.request;
  const uint32_t alignment_mask = batches_[number].alignment_mask;
  int64_t lowest = INT64_MAX, highest = INT64_MIN;  // These are distances from the anchor's sector.
  const bool has_sectors = is_global(batches_[number].resource);
  each_bit(has_sectors ? request.lanes : 0, [&](uint32_t lane) {
    const int64_t distance = request.addresses[lane] - pattern.anchor + pattern.alignment;
    lowest = std::min(lowest, distance);
    highest = std::max(highest, distance);
  });
  Cost costs[kSectorBytes];
  uint32_t known = 0;
  for (const auto& [site, displacement] : table_.batches[number]) {
    const auto [resource, width] = table_.sites[site];
    const uint32_t residue = displacement & alignment_mask;
    if (!(known >> residue & 1)) costs[residue] = cost_of(request, resource, width, displacement);
    known |= 1u << residue;
    const Cost cost = costs[residue];
    const uint64_t bytes = width * __builtin_popcount(request.lanes);
    const uint64_t amounts[SiteTotals::kSums] = {1, bytes, cost.units, cost.ideal, cost.repeats};
    SiteTotals& totals = sites[site];
    for (size_t index = 0; index < SiteTotals::kSums; ++index) {
      totals.sums[index] += repeats * amounts[index];
    }
    totals.offer(request, displacement, cost);
    if (!has_sectors) continue;
    totals.first_sector =
        std::min(totals.first_sector, pattern.lowest + ((lowest + displacement) >> kSectorBits));
    totals.last_sector =
        std::max(totals.last_sector, pattern.highest + ((highest + displacement) >> kSectorBits));
  }
}

void Tally::touch(uint32_t site, uintptr_t start, size_t bytes) {
  const uint64_t first = start >> kSectorBits, last = (start + bytes - 1) >> kSectorBits;
  SiteTotals& totals = sites[site];
  totals.sums[SiteTotals::kBytes] += bytes;
  totals.sums[SiteTotals::kUnits] += last - first + 1;
  totals.sums[SiteTotals::kIdeal] += last - first + 1;
  totals.first_sector = std::min(totals.first_sector, first);
  totals.last_sector = std::max(totals.last_sector, last);
  for (uint64_t sector = first; sector <= last; sector += 64) {
    const uint64_t more = std::min<uint64_t>(last - sector, 63);
    mark(table_.sites[site].resource, sector, ~uint64_t{0} >> (63 - more));
    words[kWorkWord] += 1;
  }
}

void Tally::absorb(Tally& other) {
  for (size_t number = 0; number < batches_.size(); ++number) {
    for (const auto& pattern : other.batches_[number].patterns) {
      if (pattern) other.settle(number, *pattern);
    }
    const uint64_t requests = std::exchange(other.batches_[number].easy_requests, 0);
    const uint64_t lanes = std::exchange(other.batches_[number].easy_lanes, 0);
    for (const auto& access : table_.batches[number]) {
      auto& sums = other.sites[access.first].sums;
      for (const auto sum : {SiteTotals::kRequests, SiteTotals::kUnits, SiteTotals::kIdeal}) {
        sums[sum] += requests;
      }
      sums[SiteTotals::kBytes] += lanes * table_.sites[access.first].width;
    }
  }
  for (size_t index = kWorkWord; index < words.size(); ++index) words[index] += other.words[index];
  for (size_t index = 0; index < sites.size(); ++index) sites[index].add(other.sites[index]);
  reads.add(other.reads);
  writes.add(other.writes);
}

}  // namespace jitkit::profiler
