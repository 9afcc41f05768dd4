#include "graph/graph_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <ringlane/error.hpp>

namespace ringlane::detail {
namespace {

/// Each node of `cycle` has an edge to the next.
[[noreturn]] void refuse_cycle(std::vector<u32> cycle,
                               const std::function<std::string(u32)>& name_of) {
  constexpr std::size_t kMaxNamed = 32;
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));
  std::string path;
  for (const u32 member : cycle | std::views::take(kMaxNamed)) {
    path += fmt::format("'{}' -> ", name_of(member));
  }
  if (cycle.size() > kMaxNamed) {
    path += fmt::format("({} more) -> ", cycle.size() - kMaxNamed);
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("the graph has a cycle: {}'{}'; build it without one of those edges",
                          path, name_of(cycle.front())));
}

}  // namespace

GraphShape::GraphShape(u32 nodes, std::span<const Edge> edges,
                       const std::function<std::string(u32)>& name_of)
    : offsets_(nodes + 1), sources_(edges.size()) {
  // Each offset goes from the end of its node's sources to their start as they are filled in.
  for (const Edge edge : edges) {
    ++offsets_[edge.to];
  }
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  for (const Edge edge : edges | std::views::reverse) {
    sources_[--offsets_[edge.to]] = edge.from;
  }

  // A depth-first walk against the edges, with a stack of its own.
  enum class Mark : u8 { unseen, on_path, placed };
  struct Visit {
    u32 node;
    u32 next;  // In sources_.
  };
  std::vector<Mark> marks(nodes);
  std::vector<Visit> path;
  const auto visit = [&](u32 node) {
    if (marks[node] == Mark::on_path) {
      std::vector<u32> cycle;
      for (; cycle.empty() || cycle.back() != node; path.pop_back()) {
        cycle.push_back(path.back().node);
      }
      refuse_cycle(std::move(cycle), name_of);
    }
    if (marks[node] == Mark::unseen) {
      marks[node] = Mark::on_path;
      path.push_back({node, offsets_[node]});
    }
  };
  order_.reserve(nodes);
  for (u32 root = 0; root < nodes; ++root) {
    for (visit(root); !path.empty();) {
      if (auto& [node, next] = path.back(); next != offsets_[node + 1]) {
        visit(sources_[next++]);
      } else {
        marks[node] = Mark::placed;
        order_.push_back(node);
        path.pop_back();
      }
    }
  }
}

}  // namespace ringlane::detail
