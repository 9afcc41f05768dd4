// The parts of `stream --mpi`. A collective call throws SharedError.
#pragma once

#include <ringlane/mpi/stream.hpp>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/stream/report.hpp"

namespace ringlane::cli {

struct Division {
  bool shares_files = false;  ///< Otherwise each rank has sources of its own.
  bool joins_output = true;   ///< Otherwise each writes its own --out and --index.
};

/// Collective. Makes the options this rank's, and refuses what ranks cannot have in common.
Division divide_options(const mpi::Job& job, std::vector<Given>& given);

/// Collective. Refuses any of this rank's `paths` that another writes too.
void check_apart(const mpi::Job& job, const std::vector<std::string>& paths);

/// Collective. Only rank 0's is complete.
StreamReport merge_reports(const mpi::Job& job, const StreamReport& own, const Division& division);

}  // namespace ringlane::cli
