#pragma once

#include <memory>
#include <span>
#include <string>

#include "cli/command.hpp"

namespace ringlane::cli {

/// What the command line asks for.
struct Invocation {
  Command* command = nullptr;  ///< With its options set. Null after --help and --version.
  Result answer{};             ///< To --help or --version.
  bool json = false;
  bool mpi = false;
  bool becomes_program = false;
  std::string device{};
  std::string trace{};
};

/// Throws Error for bad usage.
Invocation parse_command_line(int argc, const char* const* argv,
                              std::span<const std::unique_ptr<Command>> commands);

}  // namespace ringlane::cli
