// `ringlane stream`, in one process.
#include "cli/command.hpp"

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <optional>

#include "cli/stream/run.hpp"

namespace ringlane::cli {
namespace {

class StreamCommand final : public Command {
 public:
  Usage usage() override { return run_.usage(); }

  Result run(Session& session) override {
    const Sinks sinks = run_.read_flags().open();
    run_.open();
    run_.build(session);
    run_.start(sinks);
    std::fputs(run_.announcement().c_str(), stderr);
    std::optional<Error> failure;
    try {
      while (!run_.poll()) {
      }
    } catch (const Error& error) {
      run_.cut_short();
      if (!run_.worth_keeping()) {
        throw;
      }
      failure = error;
    }
    StreamReport report = run_.report();
    report.failure = failure;
    if (!failure) {
      std::ranges::copy(run_.stages().save(), std::back_inserter(report.outputs));
    }
    return summarise(report);
  }

 private:
  StreamRun run_;
};

}  // namespace

std::unique_ptr<Command> make_stream_command() { return std::make_unique<StreamCommand>(); }

}  // namespace ringlane::cli
