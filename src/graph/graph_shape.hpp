#pragma once

#include <span>
#include <vector>

#include "graph/graph_state.hpp"

namespace ringlane::detail {

/// A graph's edges, by node, with a source before all that have no predecessor and a sink after all
/// that have no successor.
class GraphShape {
 public:
  /// Throws Error, with the names of its nodes, for a cycle.
  explicit GraphShape(const GraphState& graph);

  [[nodiscard]] u32 source() const { return nodes_; }
  [[nodiscard]] u32 sink() const { return nodes_ + 1; }
  [[nodiscard]] u32 indegree(u32 node) const { return indegrees_[node]; }
  [[nodiscard]] std::span<const u32> successors(u32 node) const {
    return std::span(targets_).subspan(offsets_[node], offsets_[node + 1] - offsets_[node]);
  }
  /// Every node comes after its predecessors.
  [[nodiscard]] const std::vector<u32>& order() const { return order_; }

 private:
  [[noreturn]] void refuse_cycle(const GraphState& graph, const std::vector<u32>& unmet) const;

  u32 nodes_;
  std::vector<u32> indegrees_;
  std::vector<u32> offsets_;
  std::vector<u32> targets_;
  std::vector<u32> order_;
};

}  // namespace ringlane::detail
