// A schedule, fixed in advance, for a graph of small kernels.
//
// Following an edge at run time takes a GPU some microseconds, which is ten times what such a
// kernel does. So the graph is covered with paths, each worker is given a few neighbouring paths,
// and it goes through them level by level. Only an edge between two workers then costs anything:
// one wait.
#pragma once

#include "graph/graph_shape.hpp"

namespace ringlane::detail {

/// One packet of a woven lane.
struct Stitch {
  static constexpr u32 kWait = ~0U;
  /// Stands before a lane's first wait and does nothing, but has the crew standing by meanwhile.
  static constexpr u32 kPrelude = kWait - 1;

  u32 node = kWait;
  protocol::Bundle bundle{};  ///< No tasks unless it is the first of a bundle.
  u32 lane = 0;               ///< For a wait: until this lane has come to `position`.
  u32 position = 0;
};

using Weave = std::vector<std::vector<Stitch>>;

/// Empty if the graph does not suit: it has other nodes, or is one chain.
Weave weave(const GraphState& graph, const GraphShape& shape);

}  // namespace ringlane::detail
