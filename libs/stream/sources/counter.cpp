#include "stream/sources/counter.hpp"

#include <algorithm>

namespace ringlane::stream::detail {
namespace {

constexpr unsigned kChangesForAStep = 4;
// No instrument loses more; it is a counter that was set anew. Nor can sums overflow then.
constexpr std::uint64_t kLongestGap = (std::uint64_t{1} << 32U) - 1;

}  // namespace

Counter::Counter(const Numbering& numbering)
    : numbering_(numbering),
      narrow_(numbering.max() / numbering.step() <= 0xFF),
      reach_(std::min(numbering.max() / numbering.step() / 8 + 1, kMemory - 1)) {}

std::int64_t Counter::observe(std::uint64_t value) {
  if (!report_) {
    report_ = {.first = value, .last = value};
    newest_ = value;
  }
  note_step(value);
  report_->last = value;
  if (jump_ == value) {
    return 0;
  }
  const std::int64_t jumped = near(value) ? 0 : finish();
  if (!near(value)) {
    jump_ = value;
    return jumped;
  }
  jump_.reset();
  return jumped + step_to(value);
}

std::int64_t Counter::finish() {
  if (!jump_) {
    return 0;
  }
  const std::uint64_t value = *jump_;
  jump_.reset();
  if (numbering_.is_ahead(newest_, value) && numbering_.steps(newest_, value) <= kLongestGap) {
    return advance_to(value);
  }
  newest_ = value;
  skipped_.reset();
  return 0;
}

std::optional<std::uint64_t> Counter::other_step() const {
  const bool differs = common_step_ != 0 && common_step_ != numbering_.step();
  return changes_ == kChangesForAStep && differs ? std::optional(common_step_) : std::nullopt;
}

void Counter::note_step(std::uint64_t value) {
  if (changes_ < kChangesForAStep && value != report_->last) {
    const std::uint64_t step = (value - report_->last) & numbering_.max();
    common_step_ = changes_++ == 0 || step == common_step_ ? step : 0;
  }
}

bool Counter::near(std::uint64_t value) const {
  return narrow_ || numbering_.steps(newest_, value) <= reach_ ||
         numbering_.steps(value, newest_) <= reach_;
}

std::int64_t Counter::step_to(std::uint64_t value) {
  const std::uint64_t back = numbering_.steps(value, newest_);
  if (back <= reach_ && skipped_[back]) {
    skipped_.reset(back);
    return -1;
  }
  return back == 0 || (back <= reach_ && !narrow_) ? 0 : advance_to(value);
}

std::int64_t Counter::advance_to(std::uint64_t value) {
  const std::uint64_t forward = std::max<std::uint64_t>(numbering_.steps(newest_, value), 1);
  if (forward == 1) {
    numbering_.learn(value);
  }
  newest_ = value;
  skipped_ <<= std::min(forward, kMemory);
  for (std::uint64_t back = 1; back < std::min(forward, kMemory); ++back) {
    skipped_.set(back);
  }
  report_->gaps += forward > 1 ? 1 : 0;
  return static_cast<std::int64_t>(forward - 1);
}

}  // namespace ringlane::stream::detail
