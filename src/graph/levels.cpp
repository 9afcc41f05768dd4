#include "graph/levels.hpp"

#include <algorithm>
#include <numeric>

namespace ringlane::detail {

Levels::Levels(const SegmentPlan& plan) : offsets(1) {
  const auto does_something = [&](u32 node) {
    return plan.nodes[node]->as<BarrierWork>() == nullptr;
  };
  std::vector<u32> ends(plan.size());  // How many levels have ended when each node has.
  for (u32 node = 0; node < plan.size(); ++node) {
    for (const u32 predecessor : plan.predecessors(node)) {
      ends[node] = std::max(ends[node], ends[predecessor]);
    }
    if (does_something(node)) {
      offsets.resize(std::max<std::size_t>(offsets.size(), ++ends[node] + 1));
      ++offsets[ends[node] - 1];
    }
  }
  // Each offset goes from the end of its level to the start as the level is filled in.
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  nodes.resize(offsets.back());
  for (u32 node = plan.size(); node-- > 0;) {
    if (does_something(node)) {
      nodes[--offsets[ends[node] - 1]] = node;
    }
  }
}

}  // namespace ringlane::detail
