// sweep-mean and sweep-worst: kernels, shapes and habits that are drawn by a seed.
#pragma once

#include <cstdint>
#include <vector>

#include "harness.hpp"

namespace ringlane::bench {

struct SweepOptions {
  std::uint32_t seed = 1;
  std::uint32_t cells = 150;
  std::vector<std::uint32_t> chosen{};  ///< The numbers of the cells to run, in place of `cells`.
};

/// On a CUDA device.
void run_sweep(Suite& suite, const SweepOptions& options);

}  // namespace ringlane::bench
