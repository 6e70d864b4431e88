#include "memory/recorder.h"

#include <algorithm>

namespace jitkit::memory {
namespace {

constexpr size_t kLongestRecord = 1 << 16;  // planning takes quadratic time

}  // namespace

size_t Recorder::take(FreeRanges& ranges, size_t size) {
  // What the first step makes after its peak is often there to stay, as the optimizer's state is.
  // Best fit alone would scatter it, in the way of every plan, so it goes end to end where it can.
  if (previous_.empty() && 2 * live_ < peak_live_) return extend_run(ranges, size);
  const size_t index = record_.size();
  departed_ = departed_ || index >= plan_.size() || plan_[index].size != size;
  if (departed_) return ranges.take_best_fit(size);
  for (const size_t offset : plan_[index].offsets) {
    if (ranges.take_exactly({offset, offset + size})) return offset;
  }
  blocked_ |= !plan_[index].offsets.empty();
  // Among the planned places it would displace another block, and that one the next.
  const size_t above = ranges.take_lowest(size, plan_top_);
  return above != kNowhere ? above : ranges.take_best_fit(size);
}

size_t Recorder::extend_run(FreeRanges& ranges, size_t size) {
  const bool extends = run_end_ && ranges.take_exactly({run_end_, run_end_ + size});
  const size_t offset = extends ? run_end_ : ranges.take_best_fit(size);
  if (offset != kNowhere) run_end_ = offset + size;
  return offset;
}

Ticket Recorder::note_allocation(Range range, bool in_forward) {
  if (record_.size() == kLongestRecord) return {};
  record_.push_back({{range.end - range.start, clock_++}, range.start, in_forward});
  live_ += record_.back().life.size;
  peak_live_ = std::max(peak_live_, live_);
  return {step_, uint32_t(record_.size() - 1)};
}

void Recorder::note_free(Ticket ticket) {
  if (ticket.step == step_) {
    record_[ticket.index].life.dies = clock_++;
    live_ -= record_[ticket.index].life.size;
  } else if (ticket.step && ticket.step + 1 == step_) {
    previous_[ticket.index].life.lingers = clock_;
    previous_[ticket.index].freed_in_next_step = true;
  }
}

bool Recorder::end_step(const FreeRanges& ranges, size_t page_size) {
  if (record_.empty()) return false;
  if (followed_plan()) wasted_steps_ = 0;
  const bool plans = !followed_plan() && repeats_previous_step() && may_plan();
  if (plans) make_plan(ranges, page_size);
  previous_.swap(record_);
  record_.clear();
  ++step_;
  clock_ = live_ = peak_live_ = 0;
  departed_ = blocked_ = false;
  return plans;
}

bool Recorder::followed_plan() const {
  return !departed_ && !blocked_ && record_.size() == plan_.size();
}

// The forward pass settles a step's shapes. Later parts may differ, as when the optimizer makes
// its state. If no forward pass is marked, the first half of the step stands for it.
bool Recorder::repeats_previous_step() const {
  const auto last_forward = std::find_if(record_.rbegin(), record_.rend(),
                                         [](const Entry& entry) { return entry.in_forward; });
  const size_t marked = record_.rend() - last_forward;
  const size_t count = marked ? marked : (record_.size() + 1) / 2;
  return count <= previous_.size() &&
         std::equal(record_.begin(), record_.begin() + count, previous_.begin(),
                    [](const Entry& a, const Entry& b) { return a.life.size == b.life.size; });
}

// While plans keep failing, the wait for the next one doubles.
bool Recorder::may_plan() {
  ++wasted_steps_;
  return record_.size() < kLongestRecord && (wasted_steps_ & (wasted_steps_ - 1)) == 0;
}

const Recorder::Entry* Recorder::freed_predecessor(size_t index) const {
  if (index >= previous_.size()) return nullptr;
  const Entry& entry = previous_[index];
  return entry.freed_in_next_step && entry.life.size == record_[index].life.size ? &entry : nullptr;
}

// A block that outlives the step is taken to die when its predecessor did, as a gradient does. If
// that one never died, the block is an obstacle like all other live memory.
void Recorder::make_plan(FreeRanges ranges, size_t page_size) {
  std::vector<Lifetime> lives;
  std::vector<size_t> owners;
  plan_.clear();
  for (size_t i = 0; i < record_.size(); ++i) {
    Lifetime life = record_[i].life;
    plan_.push_back({life.size, {}});
    if (life.dies == kNever) {
      const Entry* predecessor = freed_predecessor(i);
      if (!predecessor) continue;
      life.lingers = predecessor->life.lingers;
      ranges.give_back({record_[i].offset, record_[i].offset + life.size});
    }
    const size_t copies = life.lingers > life.born ? 2 : 1;
    lives.insert(lives.end(), copies, copies == 2 ? Lifetime{life.size} : life);
    owners.insert(owners.end(), copies, i);
  }
  Placement placement = place(lives, ranges.in_use(), page_size);
  plan_top_ = 0;
  for (size_t i = 0; i < lives.size(); ++i) {
    plan_[owners[i]].offsets.push_back(placement.offsets[i]);
    plan_top_ = std::max(plan_top_, placement.offsets[i] + lives[i].size);
  }
  pages_ = std::move(placement.pages);
}

}  // namespace jitkit::memory
