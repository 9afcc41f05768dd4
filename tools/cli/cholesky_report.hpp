// What `cholesky` prints, in one process or as rank 0.
#pragma once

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
  io::Array window{};  ///< What --show asks for, with zeros in the other triangle.
};

/// How a matrix was dealt to the ranks.
struct Dealing {
  int rows = 0;
  int columns = 0;
  std::int64_t block = 0;
};

Result report_cholesky(const CholeskyRequest& request, const Device& device,
                       const CholeskyOutcome& outcome, const std::optional<Dealing>& dealing = {});

}  // namespace ringlane::cli
