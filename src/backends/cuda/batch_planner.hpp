// Which of a stream's reused graphs takes its next launches. It calls no driver.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "executor/tuning.hpp"

namespace ringlane::cuda {

/// A *chain* is a graph of kernel nodes in a row. Giving a node other arguments costs the host
/// 0.8 us, another kernel 2.2, and making one 6 or more, against 4 for a launch.
///
/// So a row of kernels that comes again gets a chain of its own, and any other rewrites the least
/// useful chain of its length. Chains are paid for out of a share of the time that launches take,
/// so a short program makes few or none.
///
/// On an idle GPU, even a chain of one kernel ends 2 us sooner than a launch does.
class BatchPlanner {
 public:
  struct Plan {
    std::size_t count = 1;  ///< How many of the launches it covers.
    /// The chain's number, below kMaxChains. Without one, the first launch goes by itself.
    std::optional<std::size_t> chain{};
    bool is_new = false;  ///< The chain is to be made, in place of any that had its number.
    bool is_first_of_its_length = false;  ///< It is new, and no other could be rewritten instead.
  };

  /// `kernels` tell those of the pending launches apart. There is at least one. With `is_idle`,
  /// nothing is in the stream before them.
  Plan plan(std::span<const std::uint64_t> kernels, bool is_idle = false);

  /// The chain is gone.
  void forget(std::size_t chain) { chains_[chain] = {}; }

 private:
  struct Chain {
    std::size_t length = 0;
    std::uint64_t content = 0;  // A hash of its kernels.
    std::uint64_t hits = 0;     // Since they last changed.
    std::uint64_t last_use = 0;
  };

  Plan use(Chain& chain, std::uint64_t content);
  std::optional<Plan> try_make(std::size_t length, std::uint64_t content);
  Chain* least_useful(std::size_t length);

  std::vector<Chain> chains_;
  std::array<std::uint64_t, 256> seen_{};  // The contents of rows that had no chain, by their hash.
  std::uint64_t plans_ = 0;
  std::int64_t credit_ns_ = 0;
};

}  // namespace ringlane::cuda
