// The program that `ringlane ... --mpi` becomes: one rank of a job.
#include <fmt/core.h>
#include <mpi.h>

#include <array>
#include <csignal>
#include <optional>
#include <ringlane/mpi/job.hpp>

#include "cli/command_line.hpp"
#include "cli/ending.hpp"
#include "cli/mpi/commands.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"

namespace ringlane::cli {
namespace {

constexpr std::string_view kRank = "{rank}";

std::string trace_path(const std::string& given, const mpi::Job& job) {
  if (!given.empty() && job.size() > 1 && given.find(kRank) == std::string::npos) {
    refuse("--trace", "each rank writes a trace of its own: put {rank} in the name");
  }
  return for_rank(given, job);
}

[[noreturn]] void run_rank(int argc, char* const* argv) {
  const mpi::Job job(MPI_COMM_WORLD);
  // Declared outside the try block, so that a failure ends the process with them intact.
  std::optional<Session> session;
  const std::array commands{make_mpi_stream_command(job), make_mpi_cholesky_command(job)};
  ExitStatus status = ExitStatus::done;
  try {
    Invocation invocation;
    std::FILE* output = nullptr;
    job.together([&] {
      invocation = parse_command_line(argc, argv, commands);
      output = claim_output(invocation.json);
      session.emplace(invocation.device, trace_path(invocation.trace, job),
                      [&job](std::string_view wanted, const DeviceOptions& options) {
                        const std::string id = job.device_id(wanted);
                        return Device::open(id, job.share(id, options));
                      });
    });
    const Result result =
        invocation.command != nullptr ? invocation.command->run(*session) : invocation.answer;
    job.together([&] { session->write_trace(); });
    job.together([&] {
      if (job.rank() == 0) {
        print(result, invocation.json, output);
      }
      if (!result.failure.empty()) {
        throw Error(result.failure_code, result.failure);
      }
    });
  } catch (const mpi::SharedError& error) {
    status = status_for(error.code());
    if (job.rank() == 0) {
      complain(error.what());
    }
  } catch (const std::exception&) {
    const Error error = current_error();
    complain(fmt::format("rank {}: {}", job.rank(), error.what()));
    MPI_Abort(MPI_COMM_WORLD, static_cast<int>(status_for(error.code())));
  }
  MPI_Finalize();
  leave(status);
}

}  // namespace

std::string for_rank(std::string text, const mpi::Job& job) {
  for (std::size_t at = text.find(kRank); at != std::string::npos; at = text.find(kRank, at)) {
    text.replace(at, kRank.size(), std::to_string(job.rank()));
  }
  return text;
}

}  // namespace ringlane::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);
  int threads = MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &threads);
  ringlane::cli::run_rank(argc, argv);
}
