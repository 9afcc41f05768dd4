// The pass that puts a graph's nodes in order.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/integers.hpp"

namespace ringlane::detail {

struct Edge {
  u32 from;
  u32 to;
};

/// A graph's edges, by node. It takes time linear in their number.
class GraphShape {
 public:
  /// Throws Error for a cycle, with what `name_of` gives for its nodes.
  GraphShape(u32 nodes, std::span<const Edge> edges,
             const std::function<std::string(u32)>& name_of);

  [[nodiscard]] u32 size() const { return order_.size(); }
  [[nodiscard]] std::span<const u32> predecessors(u32 node) const {
    return std::span(sources_).subspan(offsets_[node], offsets_[node + 1] - offsets_[node]);
  }
  /// Every node comes after its predecessors.
  [[nodiscard]] const std::vector<u32>& order() const { return order_; }

 private:
  std::vector<u32> offsets_;
  std::vector<u32> sources_;
  std::vector<u32> order_;
};

}  // namespace ringlane::detail
