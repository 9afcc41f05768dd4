// Finds the loops in which a thread may wait for another block, another kernel or the host.
#pragma once

#include <vector>

#include "compile/ptx/flow.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

/// Whether repeating the statement is a way to wait: it reads memory that others may write
/// meanwhile, or it is a fence or reads a clock, beside which any load may be meant to see that.
bool polls(const Statement& statement);

/// Whether the number of a loop's iterations may depend on a statement in it that polls. Errs
/// towards true. `polling_calls` are the calls of functions that poll, in order.
bool has_waiting_loop(const Function& function, const ControlFlow& flow,
                      const std::vector<Index>& polling_calls);

}  // namespace ringlane::ptx
