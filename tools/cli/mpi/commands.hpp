// The sub-commands that take --mpi, as each rank runs them. Rank 0's Result is printed, and its
// failure ends all ranks. So does a SharedError; any other exception aborts them.
#pragma once

#include <memory>
#include <ringlane/mpi/job.hpp>
#include <string>

#include "cli/command.hpp"

namespace ringlane::cli {

std::unique_ptr<Command> make_mpi_cholesky_command(const mpi::Job& job);
std::unique_ptr<Command> make_mpi_stream_command(const mpi::Job& job);

/// `text`, with each "{rank}" replaced by this rank's number.
std::string for_rank(std::string text, const mpi::Job& job);

}  // namespace ringlane::cli
