#include "stream/sources/counter.hpp"

#include <algorithm>

namespace ringlane::stream::detail {

std::int64_t Counter::observe(std::uint64_t value) {
  if (!report_) {
    report_ = {.first = value};
    newest_ = value;
  }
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
  // No instrument loses more; it is a counter that was set anew. Nor can sums overflow then.
  constexpr std::uint64_t kLongestGap = std::uint64_t{1} << 40U;
  if (steps(newest_, value) <= std::min(max_ / 2, kLongestGap)) {
    return advance_to(value);
  }
  newest_ = value;
  skipped_.reset();
  return 0;
}

std::uint64_t Counter::reach() const { return std::min(max_ / 8 + 1, kMemory - 1); }

bool Counter::near(std::uint64_t value) const {
  return narrow() || std::min(steps(newest_, value), steps(value, newest_)) <= reach();
}

std::int64_t Counter::step_to(std::uint64_t value) {
  const std::uint64_t back = steps(value, newest_);
  if (back <= reach() && skipped_[back]) {
    skipped_.reset(back);
    return -1;
  }
  return back == 0 || (back <= reach() && !narrow()) ? 0 : advance_to(value);
}

std::int64_t Counter::advance_to(std::uint64_t value) {
  const std::uint64_t forward = steps(newest_, value);
  newest_ = value;
  skipped_ <<= std::min(forward, kMemory);
  for (std::uint64_t back = 1; back < std::min(forward, kMemory); ++back) {
    skipped_.set(back);
  }
  report_->gaps += forward > 1 ? 1 : 0;
  return static_cast<std::int64_t>(forward - 1);
}

}  // namespace ringlane::stream::detail
