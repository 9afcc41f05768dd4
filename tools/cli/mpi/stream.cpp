// `ringlane stream --mpi`: each rank takes the steps of one process, and they agree after each.
#include "cli/mpi/stream.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <thread>

#include "base/thread.hpp"
#include "cli/mpi/commands.hpp"
#include "cli/mpi/gather.hpp"
#include "cli/parse.hpp"
#include "cli/stream/run.hpp"
#include "cli/stream/signals.hpp"

namespace ringlane::cli {
namespace {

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
      watch([this] { return run_.poll(); });
    } catch (const mpi::SharedError& error) {
      if (!keep_what_is_done()) {
        throw;
      }
      failure = error;
    }
    check_same_files();
    StreamReport report = merge_reports(job_, run_.report(), division_);
    report.failure = failure;
    report.outputs = write_outputs(!failure);
    return summarise(report);
  }

 private:
  void start(Session& session) {
    division_ = divide_options(job_, run_.given());
    RecordPaths paths;
    with_one_voice([&] { paths = run_.read_flags(); });
    check_apart(job_, run_.stages().output_paths());
    if (division_.joins_output) {
      joined_.emplace(job_, paths, division_);
    }
    const stream::Share share = division_.shares_files ? mpi::share_of(job_) : stream::Share{};
    patiently([this, paths, share] {
      if (!joined_) {
        own_.emplace(paths);
      }
      run_.open(share);
    });
    with_one_voice(
        [&] { run_.build(session, joined_ ? static_cast<Recorder&>(*joined_) : *own_); });
    if (joined_) {
      joined_->check_rows();
    }
    job_.together([this] { run_.start(); });
    for (const std::string& lines : from_all(job_, run_.inputs().announcement())) {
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
    start_thread("opening the stream", [this, step = std::move(step)] {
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

  /// After a failure. All ranks keep their pages, or none does.
  bool keep_what_is_done() {
    if (std::ranges::max(from_all(job_, int{run_.worth_keeping()})) == 0) {
      return false;
    }
    request_end();
    const auto deadline = std::chrono::steady_clock::now() + kDrainPatience;
    try {
      while (!run_.poll() && std::chrono::steady_clock::now() < deadline) {
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one told.
    }
    const bool intact = std::ranges::min(from_all(job_, int{run_.cut_short()})) == 1;
    return intact && mpi::totals(job_, run_.report().totals).pages != 0;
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

  /// Returns all ranks' paths.
  std::vector<std::string> write_outputs(bool arrays) {
    std::vector<std::string> all = joined_ ? joined_->commit() : std::vector<std::string>{};
    std::vector<std::string> own;
    job_.together([&] {
      own = own_ ? own_->commit() : own;
      if (arrays) {
        std::ranges::copy(run_.stages().save(), std::back_inserter(own));
      }
    });
    std::string names;
    for (const std::string& path : own) {
      names += path + '\0';
    }
    for (const std::string& its : from_all(job_, names)) {
      for (std::size_t at = 0; at < its.size(); at += all.back().size() + 1) {
        all.emplace_back(&its[at]);
      }
    }
    return all;
  }

  const mpi::Job& job_;
  Division division_;
  std::optional<JoinedRecorder> joined_;
  std::optional<FileRecorder> own_;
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
