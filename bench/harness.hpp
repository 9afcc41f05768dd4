// What the sub-commands of ringlane-bench share: timing, choosing cases, and the report.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <ringlane/device.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "paths.hpp"
#include "watchdog.hpp"

namespace ringlane::bench {

/// Every wait gives up after this long, so that a fault costs one case and not the whole run.
inline constexpr std::chrono::seconds kTimeout{5};
inline constexpr double kTimeoutUs = std::chrono::duration<double, std::micro>(kTimeout).count();

class Stopwatch {
 public:
  [[nodiscard]] double elapsed_us() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// The value that this fraction of `values`, which must not be empty, does not exceed.
double percentile(std::vector<double> values, double fraction);
double median(std::vector<double> values);
double geometric_mean(const std::vector<double>& values);

/// Fails the current case, with `problem` as the reason, unless `holds`.
void require(bool holds, const std::string& problem);

/// Thrown by a case that this machine cannot run. It is reported with the reason, and is no
/// failure.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Blocks until the executor has stopped, so that a baseline has the device to itself.
void wait_until_parked(const Device& device);

inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
/// With Options::checkpoint: a case has failed, so the others need a new process.
inline constexpr int kRestart = 75;

/// The exit status of a run that `error` has ended.
int status_for(const std::exception& error);

/// Times, by the name of what took them.
using Figures = std::vector<std::pair<std::string, double>>;

/// One of the measurements that a case's figure sums up.
struct Part {
  std::string name{};
  double ringlane = 0;
  double baseline = 0;
  Paths paths{};
};

/// The outcome of one case. Every figure is a time per item.
struct Result {
  std::string unit = "us";
  double ringlane = 0;
  Figures baselines{};
  /// For streams of kernels, the part that was spent submitting: "ringlane" and baselines.
  Figures submit{};
  /// Why baselines are missing. They fail the run, but the other figures are reported.
  std::vector<std::string> problems{};
  /// How the case ran, and what else it measured. Each name holds its unit.
  Figures facts{};
  /// Of the timed tasks. If this is empty, the suite gives those of the whole case.
  Paths paths{};
  std::vector<Part> parts{};
};

struct Options {
  std::string device{};  ///< For Device::open.
  bool json = false;
  std::vector<std::string> only{};  ///< Names or shell patterns of cases to run. Empty: all.
  double timeout_s = 120;           ///< A case fails if it goes this long without a line of output.
  bool silent = false;              ///< Another process prints the same.
  std::vector<std::string> skip{};  ///< Names or shell patterns of cases to leave out.
  /// A file that holds the report so far, for supervise(). The suite adds to it and prints no
  /// report.
  std::string checkpoint{};
};

class Report;

/// One run of one sub-command.
class Suite {
 public:
  /// Opens Options::device.
  Suite(std::string name, Options options);
  Suite(std::string name, Options options, Device device);
  ~Suite();

  [[nodiscard]] const Device& device() const { return device_; }

  /// The same device with an executor of its own. Let device() park before using it.
  [[nodiscard]] Device open_again(const DeviceOptions& options) const;

  /// Calls `measure` if the case was asked for, and prints its line to standard error. What it
  /// throws fails this case alone.
  void run(const std::string& name, const std::function<Result()>& measure);

  /// The same, for a case that runs only when it is asked for by its whole name.
  void run_if_named(const std::string& name, const std::function<Result()>& measure);

  /// For a case that is too large for a CPU: there it is run_if_named, and elsewhere run.
  void run_on_gpu(const std::string& name, const std::function<Result()>& measure);

  /// Prints a line to standard error, and starts the timeout again.
  void say(const std::string& line);

  [[nodiscard]] bool has_failed(const std::string& name) const;

  /// Prints the report to standard output, and returns the exit status.
  [[nodiscard]] int finish() const;

 private:
  Suite(std::string name, Options options, const std::function<Device()>& open);

  void run_case(const std::string& name, const std::function<Result()>& measure);
  void update(const std::function<void(Report&)>& change);
  void print_report() const;
  [[noreturn]] void give_up();

  std::string name_;
  Options options_;
  std::vector<std::string> offered_;
  mutable std::mutex report_mutex_;  // The watchdog's thread uses the report too.
  std::unique_ptr<Report> report_;
  Watchdog watchdog_;  // Before the device, so that it covers opening and closing it.
  Device device_;
};

// The sub-commands, which main.cpp lists.
void run_cholesky(Suite& suite);
void run_graph(Suite& suite);
void run_stream(Suite& suite);

}  // namespace ringlane::bench
