#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <ringlane/stream/sources.hpp>

#include "stream/sources/numbering.hpp"

namespace ringlane::stream::detail {

/// Counts the values that a wrapping counter skips.
///
/// A repeated value is no gap, and a skipped value that comes a little later is taken back. A long
/// jump is believed only once the next value does not return from it, so one corrupt packet counts
/// for nothing; a long jump backwards is a restart. A counter of up to 256 values wraps too often
/// for that: all but a skipped value's return is a step forwards.
class Counter {
 public:
  explicit Counter(const Numbering& numbering);

  /// By how much the number of missing values changes.
  std::int64_t observe(std::uint64_t value);

  /// The same at the end of the data, when a last jump has to be believed.
  std::int64_t finish();

  [[nodiscard]] const std::optional<CounterReport>& report() const { return report_; }

  /// The step that the first few values took, if they all did and it is not the one given.
  [[nodiscard]] std::optional<std::uint64_t> other_step() const;

 private:
  static constexpr std::uint64_t kMemory = 1024;  // In steps.

  [[nodiscard]] bool near(std::uint64_t value) const;
  void note_step(std::uint64_t value);
  std::int64_t step_to(std::uint64_t value);
  std::int64_t advance_to(std::uint64_t value);

  Numbering numbering_;
  bool narrow_;
  std::uint64_t reach_;  // How many steps count as near.
  std::uint64_t newest_ = 0;
  std::optional<std::uint64_t> jump_;
  std::bitset<kMemory> skipped_;  // Bit i stands for the value i steps before newest_.
  std::optional<CounterReport> report_;
  unsigned changes_ = 0;  // Of the value, until there are enough to judge the step by.
  std::uint64_t common_step_ = 0;
};

}  // namespace ringlane::stream::detail
