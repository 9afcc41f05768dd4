// Running a graph that takes the host to go from one unit or round to the next.
#pragma once

#include "runtime/operation.hpp"

namespace ringlane::detail {

/// Submits the units of the operation's GraphWork as ordinary tasks, round after round, and then
/// finishes the operation.
void run_graph(const OperationPtr& operation, Wakeups& wakeups);

}  // namespace ringlane::detail
