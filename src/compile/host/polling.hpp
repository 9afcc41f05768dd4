// A block's threads run one at a time on the CPU, so a thread that polls must let the others run.
#pragma once

#include "compile/host/program_text.hpp"

namespace ringlane::host {

/// Makes the user's loops that may be polling yield now and then. A source with no volatile, atomic
/// or signal is left as it is.
void yield_in_polling_loops(ProgramText& text);

}  // namespace ringlane::host
