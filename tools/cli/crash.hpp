#pragma once

namespace ringlane::cli {

/// From now on, a CPU kernel that crashes ends the process with its name and exit status 1. A crash
/// anywhere else goes to whatever handled it before. Call it once.
void report_kernel_crashes();

}  // namespace ringlane::cli
