// What a sub-command is. To add one, derive from Command, declare its factory at the end of this
// file and list it in main.cpp.
#pragma once

#include <cstdint>
#include <memory>
#include <ringlane/error.hpp>
#include <string>
#include <variant>
#include <vector>

#include "cli/json.hpp"

namespace ringlane::cli {

class Session;

enum class ExitStatus : std::uint8_t {
  done = 0,
  failed = 1,     ///< The job ran and failed.
  bad_input = 2,  ///< Bad usage or bad input, a kernel that does not compile included.
  // Of `exec`, as of a shell.
  cannot_start = 126,
  not_found = 127,
};

/// One use of an option, for a command that minds their order.
struct Given {
  std::string name{};
  std::string value{};
};

struct Option {
  /// "-o,--output", or "file" for a positional argument.
  std::string names{};
  /// Where the value goes; left alone if the option is absent. A bool is a flag, and a list takes
  /// one value each time that the option is repeated. Options may share a list of Given. Parse
  /// numbers with cli/parse.hpp.
  std::variant<bool*, std::string*, std::vector<std::string>*, std::vector<Given>*> target{};
  std::string value_name{};  ///< "FILE", for --help. Empty for a flag.
  std::string help{};
  bool required = false;
  std::string heading = "Options";  ///< In --help.
};

struct Usage {
  std::string name{};
  std::string summary{};
  std::vector<Option> options{};  ///< Besides --json, which every command takes.
  bool uses_device = true;        ///< Adds --device and --trace.
  std::string footer{};           ///< Shown at the end of --help.
  bool over_mpi = false;          ///< Adds --mpi. See cli/mpi/commands.hpp.
  /// For a command that becomes another program: gets the words after "--", as they are.
  std::vector<std::string>* program = nullptr;
};

/// One of the two forms is printed. Commands write nothing to standard output themselves.
struct Result {
  Json json{};
  std::string text{};                               ///< For people; ends with a newline.
  std::string failure{};                            ///< If not empty, goes to standard error.
  ErrorCode failure_code = ErrorCode::task_failed;  ///< Then decides the exit status.
};

class Command {
 public:
  virtual ~Command() = default;

  /// Its options point into this object.
  virtual Usage usage() = 0;

  /// Throws Error, whose code decides the exit status: 2 for invalid_argument, compile_failed,
  /// unsupported and out_of_memory, 1 for the rest.
  virtual Result run(Session& session) = 0;
};

std::unique_ptr<Command> make_cholesky_command();
std::unique_ptr<Command> make_clock_command();
std::unique_ptr<Command> make_compile_command();
std::unique_ptr<Command> make_demo_command();
std::unique_ptr<Command> make_devices_command();
std::unique_ptr<Command> make_exec_command();
std::unique_ptr<Command> make_inspect_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_stream_command();

}  // namespace ringlane::cli
