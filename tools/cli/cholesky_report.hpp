// What `cholesky` prints, in one process or as rank 0.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "cli/cholesky_request.hpp"

namespace ringlane::cli {

struct CholeskyOutcome {
  std::int64_t info = 0;
  std::chrono::duration<double> time{};
  std::optional<double> logdet{};
  std::optional<double> residual_ratio{};
  std::optional<linalg::Entry> not_finite{};
  linalg::HostMatrix window{};  ///< What --show asks for, with zeros in the other triangle.

  /// An infinite pivot fails too, though LAPACK takes one.
  void set_info(std::int64_t bad_pivot) {
    info = bad_pivot != 0 || !not_finite ? bad_pivot
                                         : std::max(not_finite->row, not_finite->column) + 1;
  }
};

/// How a matrix was distributed over the ranks.
struct Distribution {
  int rows = 0;
  int columns = 0;
  std::int64_t block = 0;
};

Result report_cholesky(const CholeskyRequest& request, const Device& device,
                       const CholeskyOutcome& outcome,
                       const std::optional<Distribution>& distribution = {});

}  // namespace ringlane::cli
