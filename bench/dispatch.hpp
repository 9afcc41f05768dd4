#pragma once

#include "harness.hpp"
#include "sweep.hpp"

namespace ringlane::bench {

void run_dispatch(Suite& suite, const SweepOptions& sweep);

}  // namespace ringlane::bench
