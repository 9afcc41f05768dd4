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
    recorder_.emplace(run_.read_flags());
    run_.open();
    run_.build(session, *recorder_);
    run_.start();
    std::fputs(run_.inputs().announcement().c_str(), stderr);
    std::optional<Error> failure;
    try {
      while (!run_.poll()) {
      }
    } catch (const Error& error) {
      if (!run_.worth_keeping() || !run_.cut_short() || run_.report().totals.pages == 0) {
        throw;
      }
      failure = error;
    }
    StreamReport report = run_.report();
    report.failure = failure;
    report.outputs = recorder_->commit();
    if (!failure) {
      std::ranges::copy(run_.stages().save(), std::back_inserter(report.outputs));
    }
    return summarise(report);
  }

 private:
  std::optional<FileRecorder> recorder_;
  StreamRun run_;
};

}  // namespace

std::unique_ptr<Command> make_stream_command() { return std::make_unique<StreamCommand>(); }

}  // namespace ringlane::cli
