// Where a thread is in the structured control flow of its source, for running a warp in lockstep.
// src/compile/host/lockstep.hpp explains.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <utility>

namespace ringlane::cpu {

/// A path from the kernel's body inwards, with one level for each loop and call around the current
/// statement. Lanes whose paths are equal are converged, and a lesser path is earlier in the run.
class Position {
 public:
  void reset() { depth_ = 0; }

  /// The level at which the statements of a function that is called now lie.
  [[nodiscard]] std::uint32_t depth() const { return depth_; }

  /// A statement starts. Sites grow in the order of the source.
  void start(std::uint32_t level, std::uint32_t site) {
    depth_ = level + 1;
    if (level < kMaxLevels) {
      levels_[level] = {site, 0};
    }
  }

  /// A call has returned, or a loop's iteration starts: all from `level` inwards is over.
  void leave(std::uint32_t level) {
    depth_ = level;
    if (level > 0 && level <= kMaxLevels) {
      ++levels_[level - 1].rounds;
    }
  }

  /// A store ends its statement, so it comes after the calls that other lanes make in there.
  /// Returns what resume() takes.
  std::uint32_t move_to_end() { return std::exchange(innermost().rounds, ~std::uint32_t{0}); }
  void resume(std::uint32_t rounds) { innermost().rounds = rounds; }

  std::strong_ordering operator<=>(const Position& other) const {
    return std::lexicographical_compare_three_way(
        levels_.begin(), levels_.begin() + std::min(depth_, kMaxLevels), other.levels_.begin(),
        other.levels_.begin() + std::min(other.depth_, kMaxLevels));
  }

 private:
  /// Deeper levels are not told apart.
  static constexpr std::uint32_t kMaxLevels = 31;

  struct Level {
    std::uint32_t site;
    std::uint32_t rounds;  ///< The iterations or calls that this statement has had.
    std::strong_ordering operator<=>(const Level&) const = default;
  };

  Level& innermost() { return levels_[std::clamp(depth_, 1U, kMaxLevels) - 1]; }

  std::uint32_t depth_ = 0;
  std::array<Level, kMaxLevels> levels_{};
};

}  // namespace ringlane::cpu
