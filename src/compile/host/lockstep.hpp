// Warp-synchronous code exchanges values through volatile memory, and counts on the lanes of a warp
// running in lockstep. To give its results on the CPU:
//
// - The host's compiler calls a hook before each volatile access, however the source spells it.
//   That is ThreadSanitizer's instrumentation, with the hooks of ringlane_cpu/lockstep.cuh.
// - The translator marks each statement of the user's functions and lambdas, so that each lane has
//   a position in the source's structured control flow, which no optimisation changes.
// - The back end holds a lane in the hook until the rest of its warp waits too. It then runs the
//   lanes at the earliest position, loads before stores, as a GPU reconverges a warp.
#pragma once

#include <string>
#include <vector>

#include "compile/host/program_text.hpp"

namespace ringlane::host {

/// Whether the user's code has anything volatile.
bool needs_lockstep(const ProgramText& text);

/// The compiler's options that call the hooks. `text` shows which compiler preprocessed it.
std::vector<std::string> lockstep_options(const ProgramText& text);

void mark_statements(ProgramText& text);

}  // namespace ringlane::host
