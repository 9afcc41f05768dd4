#include "cli/ending.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <new>
#include <system_error>

#include "cli/parse.hpp"

namespace ringlane::cli {

std::FILE* claim_output(bool json) {
  // What a kernel printed before it crashed is then not lost.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  if (!json) {
    return stdout;
  }
  std::FILE* output = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
  if (output == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot use standard output");
  }
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return output;
}

void print(const Result& result, bool json, std::FILE* output) {
  const std::string text = json ? result.json.dump() + '\n' : result.text;
  if (std::fputs(text.c_str(), output) == EOF || std::fflush(output) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write standard output");
  }
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "the job needs more memory than this process may have"};
  } catch (const std::exception& error) {
    return {ErrorCode::task_failed, error.what()};
  }
}

ExitStatus status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::compile_failed:
    case ErrorCode::unsupported:
    case ErrorCode::out_of_memory:
      return ExitStatus::bad_input;
    default:
      return ExitStatus::failed;
  }
}

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("ringlane: {}\n", trim(message)).c_str(), stderr);
}

void leave(ExitStatus status) {
  std::fflush(stdout);
  std::_Exit(static_cast<int>(status));
}

}  // namespace ringlane::cli
