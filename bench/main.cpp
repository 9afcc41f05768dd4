// ringlane-bench: times ringlane against the usual ways of doing the same work.
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <ringlane/error.hpp>

#include "cold_start.hpp"
#include "dispatch.hpp"
#include "exec.hpp"
#include "harness.hpp"
#include "mpi/options.hpp"
#include "process.hpp"
#include "roundtrip.hpp"
#include "supervisor.hpp"

namespace ringlane::bench {
namespace {

struct Command {
  const char* name;
  const char* description;
  void (*run)(Suite& suite);
};

constexpr std::array kCommands{
    Command{"graph", "Building and replaying graphs, and the cost of timestamps", run_graph},
    Command{"stream", "Latency and throughput of pages through stages", run_stream},
    Command{"cholesky", "The Cholesky factorisation, beside cuSOLVER or OpenBLAS", run_cholesky},
};

void add_options(CLI::App* parser, Options& options) {
  parser->add_option("--device", options.device, "Default: RINGLANE_DEVICE, else the best")
      ->type_name("ID");
  parser->add_flag("--json", options.json, "Print one JSON object in place of the tables");
  parser->add_option("--only", options.only, "Run these cases alone, such as 'sync-null,chain-*'")
      ->type_name("CASE,...")
      ->delimiter(',');
  parser->add_option("--timeout", options.timeout_s, "Give up on a case that is silent for longer")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.001, 86'400.0))
      ->capture_default_str();
}

/// The sub-commands that run a suite of cases. They share their options, since only one runs.
class SuiteCommands {
 public:
  explicit SuiteCommands(CLI::App& app) : app_(app) {}

  CLI::App* add(const char* name, const char* description, std::function<void(Suite&)> cases) {
    CLI::App* parser = app_.add_subcommand(name, description);
    add_options(parser, options_);
    parser->add_option("--skip", options_.skip, "Leave these cases out")
        ->type_name("CASE,...")
        ->delimiter(',');
    parser->add_flag("--one-process", one_process_,
                     "Start no process for the cases, as for a debugger");
    parser->callback([this, name, cases = std::move(cases)] {
      if (one_process_) {
        Suite suite(name, options_);
        cases(suite);
        status_ = suite.finish();
      } else {
        status_ = supervise(name, options_, cases);
      }
    });
    return parser;
  }

  [[nodiscard]] int status() const { return status_; }

 private:
  CLI::App& app_;
  Options options_;
  bool one_process_ = false;
  int status_ = 0;
};

void add_dispatch(SuiteCommands& commands, SweepOptions& sweep) {
  CLI::App* parser = commands.add("dispatch", "Latency and throughput of kernels in queues",
                                  [&sweep](Suite& suite) { run_dispatch(suite, sweep); });
  parser->add_option("--seed", sweep.seed, "Draws the sweep's cells")->capture_default_str();
  CLI::Option* cells = parser->add_option("--cells", sweep.cells, "How many the sweep has");
  cells->check(CLI::Range(1, 10'000))->capture_default_str();
  parser->add_option("--cell", sweep.chosen, "Sweep these cells of the seed alone")
      ->type_name("NUMBER,...")
      ->delimiter(',')
      ->excludes(cells);
}

void add_exec(SuiteCommands& commands, ExecOptions& options) {
  CLI::App* parser = commands.add("exec", "Unchanged CUDA programs, alone and under ringlane exec",
                                  [&options](Suite& suite) { run_exec(suite, options); });
  parser->add_option("--ringlane", options.ringlane, "The command. Default: the one beside this")
      ->type_name("PATH");
  parser->add_option("--python", options.python, "One that has PyTorch")
      ->type_name("PATH")
      ->capture_default_str();
  parser->add_option("--reports", options.reports, "Where to keep each case's --report")
      ->type_name("FOLDER");
}

/// What the case cold-start runs. It has no group, so the help leaves it out.
void add_first_kernel(CLI::App& app, FirstKernelOptions& options) {
  CLI::App* parser = app.add_subcommand(kFirstKernelCommand)->group("");
  parser->add_option("device", options.device)->required();
  parser->add_flag("--baseline", options.baseline);
  parser->callback([&options] { run_first_kernel(options); });
}

[[noreturn]] void become_a_rank(const MpiOptions& options) {
  std::string program = this_program().replace_filename("ringlane-bench-mpi");
  std::vector<std::string> words = options.to_words();
  std::vector<char*> arguments{program.data()};
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  execv(program.c_str(), arguments.data());
  throw Error(ErrorCode::unsupported,
              fmt::format("cannot start '{}': {}; it is built where libopenmpi-dev is found",
                          program, std::strerror(errno)));
}

void add_mpi(CLI::App& app, MpiOptions& options) {
  CLI::App* parser = app.add_subcommand("mpi", "Under mpirun: Cholesky, beside ScaLAPACK");
  add_options(parser, options.common);
  parser->option_defaults()->always_capture_default();
  parser->add_option("--order", options.order, "Of the matrix")->check(CLI::Range(1, 10'000'000));
  parser->add_option("--block", options.block, "ringlane's")->check(CLI::Range(1, 8192));
  parser->add_option("--runs", options.runs, "The median counts")->check(CLI::Range(1, 1000));
  parser->add_flag("--no-baseline", options.no_baseline, "Leave ScaLAPACK out");
  parser->callback([&options] { become_a_rank(options); });
}

int run(int argc, char** argv) {
  CLI::App app("Times ringlane against the usual ways of doing the same work.", "ringlane-bench");
  app.set_version_flag("--version", fmt::format("ringlane-bench {}", version()));
  app.require_subcommand(1);
  SuiteCommands commands(app);
  SweepOptions sweep;
  add_dispatch(commands, sweep);
  for (const Command& command : kCommands) {
    commands.add(command.name, command.description, command.run);
  }
  ExecOptions exec;
  add_exec(commands, exec);
  FirstKernelOptions first_kernel;
  add_first_kernel(app, first_kernel);
  add_roundtrip(app);
  MpiOptions mpi;
  add_mpi(app, mpi);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  return commands.status();
}

}  // namespace
}  // namespace ringlane::bench

int main(int argc, char** argv) {
  using namespace ringlane;
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "ringlane-bench: {}\n", error.what());
    return bench::status_for(error);
  }
}
