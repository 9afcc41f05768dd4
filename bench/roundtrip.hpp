// ringlane-bench roundtrip. docs/benchmarks.md describes it.
#pragma once

#include <CLI/CLI.hpp>

namespace ringlane::bench {

/// Adds the sub-command, which prints its report to standard output.
void add_roundtrip(CLI::App& app);

}  // namespace ringlane::bench
