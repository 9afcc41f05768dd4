// The pass that turns a segment's edges into barriers.
#pragma once

#include <vector>

#include "graph/segment.hpp"

namespace ringlane::detail {

/// The nodes that do something, in levels: a level's nodes may run side by side once all earlier
/// levels have ended. Each is in the earliest level that it can be.
struct Levels {
  explicit Levels(const SegmentPlan& plan);

  [[nodiscard]] u32 size() const { return offsets.size() - 1; }
  [[nodiscard]] std::span<const u32> operator[](u32 level) const {
    return std::span(nodes).subspan(offsets[level], offsets[level + 1] - offsets[level]);
  }
  [[nodiscard]] bool is_chain() const { return nodes.size() == size(); }

  std::vector<u32> nodes;
  std::vector<u32> offsets;
};

}  // namespace ringlane::detail
