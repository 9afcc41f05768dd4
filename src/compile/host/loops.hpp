// A thread that polls must let the rest of its block run. The back end decides when, from samples
// of its accesses. The place is the head of a loop, where a waiter seldom holds anything. At an
// access it may be in a critical section, or between raising a semaphore's count and lowering it
// again.
#pragma once

#include "compile/host/program_text.hpp"

namespace ringlane::host {

/// Marks the heads of the user's loops, and each `goto` that jumps back, if the source names
/// anything to poll with. The compiler deletes the mark of a loop that makes no watched access.
void mark_loop_heads(ProgramText& text);

}  // namespace ringlane::host
