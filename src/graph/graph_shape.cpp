#include "graph/graph_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace ringlane::detail {

GraphShape::GraphShape(const GraphState& graph)
    : nodes_(graph.nodes().size()), indegrees_(nodes_ + 2), offsets_(nodes_ + 3) {
  std::vector<Edge> implied;
  const auto count = [&](Edge edge) {
    ++offsets_[edge.from];
    ++indegrees_[edge.to];
  };
  std::ranges::for_each(graph.edges(), count);
  for (u32 node = 0; node < nodes_; ++node) {
    if (indegrees_[node] == 0) {
      implied.push_back({source(), node});
    }
    if (offsets_[node] == 0) {
      implied.push_back({node, sink()});
    }
  }
  if (nodes_ == 0) {
    implied.push_back({source(), sink()});
  }
  std::ranges::for_each(implied, count);

  // Each offset goes from the end of its node's targets to their start as they are filled in.
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  targets_.resize(offsets_.back());
  const auto fill = [&](Edge edge) { targets_[--offsets_[edge.from]] = edge.to; };
  std::for_each(graph.edges().rbegin(), graph.edges().rend(), fill);
  std::for_each(implied.rbegin(), implied.rend(), fill);

  std::vector<u32> unmet = indegrees_;
  order_.reserve(nodes_ + 2);
  order_.push_back(source());
  for (std::size_t next = 0; next < order_.size(); ++next) {
    for (const u32 successor : successors(order_[next])) {
      if (--unmet[successor] == 0) {
        order_.push_back(successor);
      }
    }
  }
  if (order_.size() != nodes_ + 2) {
    refuse_cycle(graph, unmet);
  }
}

void GraphShape::refuse_cycle(const GraphState& graph, const std::vector<u32>& unmet) const {
  // Every node that was never reached has such a predecessor, so walking back must come round.
  std::vector<u32> predecessor(nodes_);
  u32 node = 0;
  for (const Edge edge : graph.edges()) {
    if (unmet[edge.from] != 0) {
      predecessor[edge.to] = edge.from;
      node = edge.to;
    }
  }
  for (u32 step = 0; step < nodes_; ++step) {
    node = predecessor[node];
  }
  std::vector<u32> cycle{node};
  while (predecessor[cycle.back()] != node) {
    cycle.push_back(predecessor[cycle.back()]);
  }
  std::ranges::reverse(cycle);
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));

  constexpr std::size_t kMaxNamed = 32;
  std::string path;
  for (const u32 member : std::span(cycle).first(std::min(cycle.size(), kMaxNamed))) {
    path += fmt::format("'{}' -> ", graph.name_of(member));
  }
  if (cycle.size() > kMaxNamed) {
    path += fmt::format("({} more) -> ", cycle.size() - kMaxNamed);
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("the graph has a cycle: {}'{}'; build it without one of those edges",
                          path, graph.name_of(cycle.front())));
}

}  // namespace ringlane::detail
