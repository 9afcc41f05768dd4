#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <ringlane/stream/sources.hpp>

namespace ringlane::stream::detail {

/// Counts the values that a wrapping counter skips.
///
/// A repeated value is no gap, and a skipped value that comes a little later is taken back. A long
/// jump is believed only once the next value does not return from it, so one corrupt packet counts
/// for nothing; a long jump backwards is a restart. A counter of up to 8 bits wraps too often for
/// that: all but a skipped value's return is a step forwards.
class Counter {
 public:
  /// `max` is 2^bits - 1.
  explicit Counter(std::uint64_t max) : max_(max) {}

  /// By how much the number of missing values changes.
  std::int64_t observe(std::uint64_t value);

  /// The same at the end of the data, when a last jump has to be believed.
  std::int64_t finish();

  [[nodiscard]] const std::optional<CounterReport>& report() const { return report_; }

 private:
  static constexpr std::uint64_t kMemory = 1024;  // In values.

  [[nodiscard]] bool narrow() const { return max_ <= 0xFF; }
  [[nodiscard]] std::uint64_t steps(std::uint64_t from, std::uint64_t to) const {
    return (to - from) & max_;
  }
  [[nodiscard]] std::uint64_t reach() const;
  [[nodiscard]] bool near(std::uint64_t value) const;
  std::int64_t step_to(std::uint64_t value);
  std::int64_t advance_to(std::uint64_t value);

  std::uint64_t max_;
  std::uint64_t newest_ = 0;
  std::optional<std::uint64_t> jump_;
  std::bitset<kMemory> skipped_;  // Bit i stands for newest_ - i.
  std::optional<CounterReport> report_;
};

}  // namespace ringlane::stream::detail
