// How a stream's totals are shown.
#pragma once

#include <chrono>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/stream/sources.hpp>
#include <ringlane/stream/statistics.hpp>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/stream/stages.hpp"

namespace ringlane::cli {

struct RankReport {
  std::string host{};
  std::string device{};
  stream::Statistics totals{};
  std::chrono::duration<double> elapsed{};
  std::optional<std::uint64_t> byte_sum{};
};

struct StreamReport {
  Device device{};
  stream::Statistics totals{};
  std::chrono::duration<double> elapsed{};
  bool framed = false;
  std::optional<Timeout> deadline{};
  std::vector<stream::InputReport> inputs{};
  std::vector<StageReport> stages{};
  std::vector<std::string> outputs{};
  std::vector<RankReport> ranks{};  ///< Under --mpi.
  std::optional<Error> failure{};   ///< What cut the run short.

  /// Of the first checksum.
  [[nodiscard]] std::optional<std::uint64_t> byte_sum() const;
};

Result summarise(const StreamReport& report);

/// The rate from `before` to `now`, which took `elapsed`, and the ring's fill and the drops.
std::string live_line(const stream::Statistics& before, const stream::Statistics& now,
                      std::chrono::duration<double> elapsed);

}  // namespace ringlane::cli
