// `ringlane stream --mpi`: each rank takes the steps of one process, and they agree after each.
#include "cli/mpi/stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <thread>
#include <utility>

#include "base/thread.hpp"
#include "cli/mpi/commands.hpp"
#include "cli/parse.hpp"
#include "cli/stream/run.hpp"
#include "cli/stream/signals.hpp"
#include "mpi/gather.hpp"

namespace ringlane::cli {
namespace {

using mpi::detail::from_all;

// After another rank's failure, time for the pages in this one's ring.
constexpr std::chrono::milliseconds kDrainPatience{500};

class MpiStreamCommand final : public Command {
 public:
  explicit MpiStreamCommand(const mpi::Job& job) : job_(job) {}

  Usage usage() override { return run_.usage(); }

  Result run(Session& session) override {
    start(session);
    std::optional<Error> failure;
    try {
      if (joined_) {
        joined_->check_rows();
      }
      announce();
      watch([this] { return run_.poll(); });
    } catch (const mpi::SharedError& error) {
      if (!end_after_failure()) {
        throw;
      }
      failure = error;
    }
    check_same_files();
    StreamReport report = merge_reports(job_, run_.report(), division_);
    report.failure = failure;
    write_outputs(report);
    return summarise(report);
  }

 private:
  void start(Session& session) {
    division_ = divide_options(job_, run_.given());
    OutputRequest request;
    with_one_voice([&] { request = run_.read_flags(); });
    check_apart(job_, run_.stages().output_paths());
    if (division_.joins_output && request.records()) {
      sinks_ = {
          joined_.emplace(job_, request.file, request.options, !division_.shares_files).sink()};
    }
    const stream::Share share = division_.shares_files ? mpi::share_of(job_) : stream::Share{};
    patiently([this, request, share] {
      if (!joined_) {
        sinks_ = request.open();
      }
      run_.open(share);
    });
    with_one_voice([&] { run_.build(session); });
    job_.together([this] { run_.start(sinks_, fmt::format("rank {}, ", job_.rank())); });
  }

  void announce() const {
    for (const std::string& lines : from_all(job_, run_.announcement())) {
      std::fputs(job_.rank() == 0 ? lines.c_str() : "", stderr);
    }
  }

  /// For a step in which every rank would give the same warnings.
  void with_one_voice(const std::function<void()>& step) const {
    hush(job_.rank() != 0);
    job_.together(step);
    hush(false);
  }

  /// Until `poll` is true on all ranks. A signal to one that still polls ends all.
  void watch(const std::function<bool()>& poll) const {
    mpi::watch(job_, [&](bool ending) {
      if (ending) {
        request_end();
      }
      return mpi::Progress{.done = poll(), .ending = end_requested()};
    });
  }

  /// For a step that may wait for a pipe or a producer. Another rank's failure leaves it waiting.
  void patiently(std::function<void()> step) {
    start_thread("open stream", [this, step = std::move(step)] {
      try {
        step();
      } catch (...) {
        step_failure_ = std::current_exception();
      }
      step_ended_.store(true, std::memory_order_release);
    }).detach();
    watch([this] {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const bool ended = step_ended_.load(std::memory_order_acquire);
      if (ended && step_failure_) {
        std::rethrow_exception(step_failure_);
      }
      return ended;
    });
  }

  /// Returns whether the ranks keep their pages. All do, or none does.
  bool end_after_failure() {
    const bool keeps = std::ranges::max(from_all(job_, int{run_.worth_keeping()})) == 1;
    if (keeps) {
      request_end();
    }
    const auto deadline = std::chrono::steady_clock::now() + kDrainPatience;
    try {
      while (keeps && !run_.poll() && std::chrono::steady_clock::now() < deadline) {
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one told.
    }
    run_.cut_short();
    return keeps;
  }

  void check_same_files() const {
    std::vector<std::uint64_t> packets = from_all(job_, run_.inputs().shared_packets());
    // A rank that was interrupted may not have counted them.
    if (std::ranges::max(from_all(job_, int{end_requested()})) == 1) {
      std::erase(packets, 0);
    }
    job_.together([&] {
      if (!packets.empty() && std::ranges::min(packets) != std::ranges::max(packets)) {
        refuse("--source",
               "the ranks found files of different lengths; share one that all see, and that no "
               "longer grows");
      }
    });
  }

  /// If joining fails, the parts of a live recording stay, and are listed instead.
  void write_outputs(StreamReport& report) {
    std::vector<std::string> own = std::exchange(report.outputs, {});
    try {
      if (joined_) {
        report.outputs = joined_->commit();
        own.clear();
      }
      job_.together([&] {
        if (!report.failure) {
          std::ranges::copy(run_.stages().save(), std::back_inserter(own));
        }
      });
    } catch (const mpi::SharedError& error) {
      if (std::ranges::max(from_all(job_, int{run_.worth_keeping()})) == 0) {
        throw;
      }
      report.failure = report.failure.value_or(error);
    }
    std::string names;
    for (const std::string& path : own) {
      names += path + '\0';
    }
    for (const std::string& its : from_all(job_, names)) {
      for (std::size_t at = 0; at < its.size(); at += report.outputs.back().size() + 1) {
        report.outputs.emplace_back(&its[at]);
      }
    }
  }

  const mpi::Job& job_;
  Division division_;
  std::optional<mpi::JoinedRecorder> joined_;
  Sinks sinks_;
  StreamRun run_;

  // The thread of patiently() writes both. The release pairs with its caller's acquire.
  std::exception_ptr step_failure_;
  std::atomic<bool> step_ended_ = false;
};

}  // namespace

std::unique_ptr<Command> make_mpi_stream_command(const mpi::Job& job) {
  return std::make_unique<MpiStreamCommand>(job);
}

}  // namespace ringlane::cli
