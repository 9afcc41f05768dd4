#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <optional>
#include <ringlane/error.hpp>

#include "cli/command.hpp"
#include "cli/command_line.hpp"
#include "cli/ending.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"

namespace ringlane::cli {
namespace {

/// --mpi is another program's work, so that this one starts where there is no MPI.
[[noreturn]] void become_a_rank(char* const* argv) {
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("ringlane-mpi");
  execv(program.c_str(), argv);
  refuse("--mpi", fmt::format("cannot start '{}': {}; it is built where libopenmpi-dev is found",
                              program.string(), std::strerror(errno)));
}

void run(int argc, char* const* argv) {
  // Declared outside the try block, so that a failure ends the process with them intact.
  std::optional<Session> session;
  const std::array commands{
      make_demo_command(),    make_devices_command(),  make_run_command(),
      make_inspect_command(), make_compile_command(),  make_clock_command(),
      make_stream_command(),  make_cholesky_command(), make_exec_command(),
  };
  try {
    const Invocation invocation = parse_command_line(argc, argv, commands);
    if (invocation.mpi) {
      become_a_rank(argv);
    }
    if (!invocation.becomes_program) {
      // Past the limit on file size, a write then fails as it does on a full disk.
      std::signal(SIGXFSZ, SIG_IGN);
    }
    std::FILE* output = claim_output(invocation.json);
    session.emplace(invocation.device, invocation.trace);
    const Result result =
        invocation.command != nullptr ? invocation.command->run(*session) : invocation.answer;
    session->write_trace();
    print(result, invocation.json, output);
    if (!result.failure.empty()) {
      throw Error(result.failure_code, result.failure);
    }
  } catch (const std::exception&) {
    const Error error = current_error();
    complain(error.what());
    leave(status_for(error.code()));
  }
}

}  // namespace
}  // namespace ringlane::cli

int main(int argc, char** argv) {
  ringlane::cli::run(argc, argv);
  return static_cast<int>(ringlane::cli::ExitStatus::done);
}
