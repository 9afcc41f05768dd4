// The pass that gives each of a few workers a list of a narrow segment's nodes.
#pragma once

#include <array>

#include "executor/tuning.hpp"
#include "graph/levels.hpp"

namespace ringlane::detail {

/// A list's nodes of one level, which it runs side by side.
struct ListStep {
  u32 level = 0;
  boost::container::small_vector<u32, 4> nodes;
  /// How many levels each other list must have finished, where that is more than before.
  std::array<u32, executor::kMaxLists> needs{};
  bool is_awaited = false;  ///< By another list.
};
using WorkerList = std::vector<ListStep>;

/// A node stays in the list of a predecessor if that has room. `blocks` are by node, and a list
/// runs `capacity` at once. Empty if the nodes do not fit, or so many edges cross between lists
/// that a barrier after each level would be quicker.
std::vector<WorkerList> deal_to_lists(const SegmentPlan& plan, const Levels& levels,
                                      std::span<const u64> blocks, u32 lists, u32 capacity);

}  // namespace ringlane::detail
