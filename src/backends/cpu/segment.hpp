// A graph's segment on the CPU: workers follow its edges by counting arrivals.
#pragma once

#include "backends/cpu/executor.hpp"
#include "graph/segment.hpp"

namespace ringlane::cpu {

class Segment final : public detail::Segment {
 public:
  Segment(Executor& executor, const detail::SegmentPlan& plan);

  /// On a worker. A node that fails skips its dependants, and ends the rounds. Returns the first
  /// failure, or null.
  std::exception_ptr run(const detail::SegmentRun& run);

  [[nodiscard]] abi::u64 most_rounds(bool /*tests*/) const override { return most_rounds_; }
  [[nodiscard]] bool has_stopped() const override { return has_stopped_; }
  [[nodiscard]] bool may_wait() const { return has_waiting_kernels_; }

 private:
  class Rounds;

  struct Node {
    detail::WorkPtr work;
    abi::u32 first_successor = 0;
    abi::u32 predecessors = 0;
    /// How many predecessors have ended in this round, with kSkipped once one has failed.
    std::atomic<abi::u32> arrivals{0};
  };
  static constexpr abi::u32 kSkipped = 1U << 31U;

  Executor& executor_;
  std::vector<Node> nodes_;  // And one more, for the end of the last one's successors.
  std::vector<abi::u32> successors_;
  std::vector<abi::u32> sources_;
  abi::u32 sinks_ = 0;
  abi::u64 most_rounds_ = 2;
  bool has_stopped_ = false;
  bool has_waiting_kernels_ = false;
};

}  // namespace ringlane::cpu
