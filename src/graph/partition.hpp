// The pass that divides a graph into segments, which the device runs by itself, and nodes that the
// host has to see to.
#pragma once

#include <vector>

#include "graph/graph_shape.hpp"

namespace ringlane::detail {

/// Gives each node the number of its unit. Every edge leads to the same unit or a later one.
///
/// A node that does not fit in a segment is a unit by itself. The others share one only if they
/// come after the same such nodes, so no node waits, or fails, for one that it does not follow.
std::vector<u32> partition(const GraphShape& shape, const std::vector<bool>& fits);

}  // namespace ringlane::detail
