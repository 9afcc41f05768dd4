#include "graph/partition.hpp"

#include <map>

#include "base/vectors.hpp"

namespace ringlane::detail {

std::vector<u32> partition(const GraphShape& shape, const std::vector<bool>& fits) {
  std::vector<u32> unit_of(shape.size());
  std::vector<bool> is_segment;
  // A segment is known by the units that its first nodes follow.
  std::map<std::vector<u32>, u32> segments;
  const auto add_unit = [&](bool segment) {
    is_segment.push_back(segment);
    return static_cast<u32>(is_segment.size() - 1);
  };

  std::vector<u32> before;
  for (const u32 node : shape.order()) {
    if (!fits[node]) {
      unit_of[node] = add_unit(false);
      continue;
    }
    before.clear();
    for (const u32 predecessor : shape.predecessors(node)) {
      before.push_back(unit_of[predecessor]);
    }
    sort_unique(before);
    if (before.size() == 1 && is_segment[before.front()]) {
      unit_of[node] = before.front();
      continue;
    }
    const auto [known, is_new] = segments.try_emplace(before);
    unit_of[node] = known->second = is_new ? add_unit(true) : known->second;
  }
  return unit_of;
}

}  // namespace ringlane::detail
