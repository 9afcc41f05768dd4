// One process's run of `stream`, in steps, so that ranks can agree between them.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <vector>

#include "cli/command.hpp"
#include "cli/source.hpp"
#include "cli/stream/inputs.hpp"
#include "cli/stream/recorder.hpp"
#include "cli/stream/replies.hpp"
#include "cli/stream/report.hpp"
#include "cli/stream/stages.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {

/// The steps come in this order, and throw Error. Let the object outlive a failure: freeing its
/// parts could wait for a stage.
class StreamRun {
 public:
  /// Its options fill given().
  Usage usage();
  std::vector<Given>& given() { return given_; }

  /// Refuses all that can be refused without a device or a source. Returns what is to be written.
  RecordPaths read_flags();

  /// May wait for a producer.
  void open(stream::Share share = {});

  /// Opens the device and compiles the stages. `recorder` must outlive the run.
  void build(Session& session, Recorder& recorder);

  void start();

  /// Waits a moment, and acts on signals. Returns true once the run has ended.
  bool poll();

  /// After a failure, whether what is done should be written all the same.
  [[nodiscard]] bool worth_keeping() const;

  /// Takes no more results. Returns whether the recorder has all of those that it took.
  bool cut_short();

  /// Without the outputs.
  [[nodiscard]] StreamReport report() const;

  // These follow read_flags().

  [[nodiscard]] const StreamInputs& inputs() const { return *inputs_; }
  [[nodiscard]] StreamStages& stages() { return *stages_; }

 private:
  using Clock = std::chrono::steady_clock;

  void check_progress(const stream::Statistics& totals, Clock::time_point now);
  void reload() const;

  std::vector<Given> given_;
  CompilerFlags compiler_;
  stream::Options options_;
  DeviceOptions executor_;
  Timeout duration_ = kForever;
  Timeout timeout_ = kForever;

  std::optional<StreamStages> stages_;
  std::optional<StreamInputs> inputs_;
  std::optional<ReplyTargets> replies_;
  Device device_;
  Recorder* recorder_ = nullptr;
  std::timed_mutex results_mutex_;  // Held while the pipeline's thread takes a result.
  std::atomic<bool> cut_short_ = false;
  std::optional<stream::Pipeline> pipeline_;

  Clock::time_point started_;
  std::optional<Clock::time_point> ended_;
  std::uint64_t pages_ = 0;
  Clock::time_point progressed_;  // When pages_ last rose, or none was pending.
  std::optional<StatusLine> line_;
  stream::Statistics shown_;
  Clock::time_point shown_at_;
};

}  // namespace ringlane::cli
