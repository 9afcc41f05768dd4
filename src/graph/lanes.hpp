// The pass that deals a narrow segment out to a few workers, which wait only for one another's
// nodes.
#pragma once

#include <array>

#include "executor/tuning.hpp"
#include "graph/levels.hpp"

namespace ringlane::detail {

/// A lane's nodes of one level, which it runs side by side.
struct LaneStep {
  u32 level = 0;
  boost::container::small_vector<u32, 4> nodes;
  /// How many levels each other lane must have finished, where that is more than before.
  std::array<u32, executor::kMaxLanes> needs{};
  bool is_awaited = false;  ///< By another lane.
};
using Lane = std::vector<LaneStep>;

/// A node stays in the lane of a predecessor if that has room. `blocks` are by node, and a lane
/// runs `capacity` at once. Empty if the nodes do not fit, or so many edges cross between lanes
/// that a barrier after each level would be quicker.
std::vector<Lane> deal_to_lanes(const SegmentPlan& plan, const Levels& levels,
                                std::span<const u64> blocks, u32 lanes, u32 capacity);

}  // namespace ringlane::detail
