// A static schedule: a segment's levels as packets in device memory, for one launch of the
// executor.
#pragma once

#include "backends/cuda/context.hpp"
#include "graph/levels.hpp"

namespace ringlane::cuda {

/// The functions that take a stream need its lock, and throw Error.
class Schedule {
 public:
  using Calls = std::span<const std::optional<OwnedCall>>;

  /// `calls` are by node, and their kernels are resident. Null if no run can take all of them.
  static std::unique_ptr<Schedule> make(Context& context, const detail::SegmentPlan& plan,
                                        const detail::Levels& levels, Calls calls, Stream& stream);

  explicit Schedule(Context& context) : context_(context) {}

  /// Gives a node other arguments, after the runs so far.
  void patch(u32 node, const Call& call, Stream& stream);
  /// Leaves its memory to the stream, which comes after all its runs.
  void discard(Stream& stream);
  /// Needs the context current.
  void launch(const detail::SegmentRun& run, Stream& stream, CUstream handle, u64 value);

  // Of the last run, once that has ended.
  [[nodiscard]] bool has_stopped() const { return outcome().stopped != 0; }
  [[nodiscard]] u64 round_ns() const {
    return outcome().elapsed_ns / std::max<u64>(outcome().rounds, 1);
  }

 private:
  class Layout;

  [[nodiscard]] const executor::ScheduleOutcome& outcome() const {
    return *outcome_.as<executor::ScheduleOutcome>();
  }

  Context& context_;
  RunShape shape_;
  std::vector<u32> places_;  // By node: where its packet is.
  executor::ListLayout lists_{};
  u64 runs_ = 0;
  detail::Block memory_;  // A RunState's counters, and then the packets.
  detail::Block outcome_;
};

}  // namespace ringlane::cuda
