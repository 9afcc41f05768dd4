#pragma once

#include <cstdint>
#include <ringlane/stream/sources.hpp>

namespace ringlane::stream::detail {

/// How the values of a counter or a frame's id follow each other: they rise by a step, and wrap.
/// With two fields, the low one starts again from 0 whenever the high one rises. Where it does so
/// is learnt from the values seen.
class Numbering {
 public:
  Numbering(const Field& field, std::uint64_t step);

  /// The field's last value, after which it wraps.
  [[nodiscard]] std::uint64_t max() const { return max_; }
  [[nodiscard]] std::uint64_t step() const { return step_; }

  /// Whether the shorter way from `from` to `to` is forwards.
  [[nodiscard]] bool is_ahead(std::uint64_t from, std::uint64_t to) const {
    return ((to - from) & max_) <= max_ / 2;
  }

  /// Forwards, to the nearest step.
  [[nodiscard]] std::uint64_t steps(std::uint64_t from, std::uint64_t to) const;

  /// For each value that is the next after the one before it, and so is not corrupt.
  void learn(std::uint64_t value);

 private:
  std::uint64_t max_;
  std::uint64_t low_max_;  // The same as max_, with one field.
  std::uint64_t step_;
  std::uint64_t highest_low_ = 0;
};

}  // namespace ringlane::stream::detail
