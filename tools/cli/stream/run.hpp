// One process's run of `stream`, in steps, so that ranks can agree between them.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <vector>

#include "cli/command.hpp"
#include "cli/source.hpp"
#include "cli/stream/inputs.hpp"
#include "cli/stream/outputs.hpp"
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
  OutputRequest read_flags();

  /// May wait for a producer.
  void open(stream::Share share = {});

  /// Opens the device and compiles the stages.
  void build(Session& session);

  /// `label` starts each line of running statistics.
  void start(Sinks sinks, std::string label = {});

  /// Lines that say where it listens and sends.
  [[nodiscard]] std::string announcement() const;

  /// Waits a moment, and acts on signals. Returns true once the run has ended.
  bool poll();

  /// After a failure, whether its outputs are kept and its totals printed all the same.
  [[nodiscard]] bool worth_keeping() const;

  /// After a failure, ends the pipeline without waiting for stages or readers.
  void cut_short();

  [[nodiscard]] StreamReport report() const;

  // These follow read_flags().

  [[nodiscard]] const StreamInputs& inputs() const { return *inputs_; }
  [[nodiscard]] StreamStages& stages() { return *stages_; }

 private:
  using Clock = std::chrono::steady_clock;

  void check_progress(const stream::Statistics& totals, Clock::time_point now);
  void show_statistics(const stream::Statistics& totals, Clock::time_point now);
  void reload() const;

  std::vector<Given> given_;
  CompilerFlags compiler_;
  stream::Options options_;
  DeviceOptions executor_;
  Timeout duration_ = kForever;
  Timeout timeout_ = kForever;
  Timeout line_period_ = kForever;
  std::vector<std::string> reply_targets_;
  bool takes_rows_ = false;

  std::optional<StreamStages> stages_;
  std::optional<StreamInputs> inputs_;
  Device device_;
  std::string forwarding_;  // Where a socket pushes.
  std::optional<stream::Pipeline> pipeline_;

  Clock::time_point started_;
  std::optional<Clock::time_point> ended_;
  std::uint64_t pages_ = 0;
  Clock::time_point progressed_;    // When pages_ last rose, or none was pending.
  std::optional<StatusLine> line_;  // On a terminal.
  std::string label_;
  stream::Statistics shown_;
  Clock::time_point shown_at_;
};

}  // namespace ringlane::cli
