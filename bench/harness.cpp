#include "harness.hpp"

#include <fmt/core.h>
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ringlane/error.hpp>
#include <thread>

#include "report.hpp"

namespace ringlane::bench {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, name); });
}

/// A timeout's message lists every unfinished task. The JSON has it whole.
std::string abridged(const std::string& message) {
  constexpr std::size_t kMaxBytes = 600;
  return message.size() <= kMaxBytes ? message : message.substr(0, kMaxBytes) + "...";
}

std::string summarise(const std::string& name, const Result& result, double seconds) {
  std::string line = fmt::format("{}: ringlane {:.3f} {}", name, result.ringlane, result.unit);
  for (const auto& [baseline, time] : result.baselines) {
    line += fmt::format(", {} {:.3f} ({:.2f}x)", baseline, time, time / result.ringlane);
  }
  if (!result.paths.empty()) {
    line += "; " + shares_of(result.paths);
  }
  line += fmt::format("; took {:.2f} s", seconds);
  for (const std::string& problem : result.problems) {
    line += "; FAILED: " + problem;
  }
  for (const auto& [fact, value] : result.facts) {
    line += fmt::format("\n  {:<20}{:.5g}", fact, value);
  }
  return line;
}

}  // namespace

double percentile(std::vector<double> values, double fraction) {
  const double rank = std::ceil(fraction * static_cast<double>(values.size()));
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(std::max(rank, 1.0)) - 1;
  std::ranges::nth_element(values, place);
  return *place;
}

double median(std::vector<double> values) { return percentile(std::move(values), 0.5); }

double geometric_mean(const std::vector<double>& values) {
  double logarithms = 0;
  for (const double value : values) {
    logarithms += std::log(value);
  }
  return std::exp(logarithms / static_cast<double>(values.size()));
}

void require(bool holds, const std::string& problem) {
  if (!holds) {
    throw std::runtime_error(problem);
  }
}

void wait_until_parked(const Device& device) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (!device.parked()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("the executor did not park\n" + device.dump());
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

int status_for(const std::exception& error) {
  const auto* const ours = dynamic_cast<const Error*>(&error);
  const bool usage = ours != nullptr && (ours->code() == ErrorCode::invalid_argument ||
                                         ours->code() == ErrorCode::unsupported);
  return usage ? kBadUsage : kFailed;
}

Suite::Suite(std::string name, Options options)
    : Suite(std::move(name), std::move(options), [this] { return Device::open(options_.device); }) {
}

Suite::Suite(std::string name, Options options, Device device)
    : Suite(std::move(name), std::move(options), [&device] { return device; }) {}

Suite::Suite(std::string name, Options options, const std::function<Device()>& open)
    : name_(std::move(name)),
      options_(std::move(options)),
      report_(std::make_unique<Report>(
          options_.checkpoint.empty() ? Report(name_) : Report::load(options_.checkpoint))),
      watchdog_(std::chrono::duration<double>(options_.timeout_s), [this] { give_up(); }),
      device_(open()) {
  update([&](Report& report) { report.set_device(device_.info()); });
}

Suite::~Suite() = default;

Device Suite::open_again(const DeviceOptions& options) const {
  return Device::open(device_.info().id, options);
}

void Suite::run(const std::string& name, const std::function<Result()>& measure) {
  offered_.push_back(name);
  const bool chosen = options_.only.empty() || matches_any(options_.only, name);
  if (!chosen || matches_any(options_.skip, name) || report_->has_ended(name)) {
    return;
  }
  run_case(name, measure);
  // A fault ends CUDA for the whole process, and a stuck task would slow every later case.
  if (!options_.checkpoint.empty() && has_failed(name)) {
    std::_Exit(kRestart);
  }
}

void Suite::run_if_named(const std::string& name, const std::function<Result()>& measure) {
  if (std::ranges::find(options_.only, name) != options_.only.end()) {
    run(name, measure);
  }
}

void Suite::run_on_gpu(const std::string& name, const std::function<Result()>& measure) {
  if (device_.capabilities().host_memory) {
    run_if_named(name, measure);
  } else {
    run(name, measure);
  }
}

void Suite::run_case(const std::string& name, const std::function<Result()>& measure) {
  update([&](Report& report) { report.begin(name); });
  watchdog_.restart();
  try {
    const Stopwatch stopwatch;
    const Paths before = device_.report();
    Result result = measure();
    if (result.paths.empty()) {
      result.paths = paths_since(before, device_.report());
    }
    update([&](Report& report) { report.succeed(result); });
    say(summarise(name, result, stopwatch.elapsed_us() / 1e6));
  } catch (const Skipped& reason) {
    update([&](Report& report) { report.skip(reason.what()); });
    say(fmt::format("{}: skipped: {}", name, reason.what()));
  } catch (const std::exception& error) {
    update([&](Report& report) { report.fail(error.what()); });
    say(fmt::format("{}: FAILED: {}", name, abridged(error.what())));
  }
}

void Suite::say(const std::string& line) {
  watchdog_.restart();
  if (!options_.silent) {
    fmt::print(stderr, "{}\n", line);
  }
}

bool Suite::has_failed(const std::string& name) const {
  const std::lock_guard lock(report_mutex_);
  return report_->has_failed(name);
}

int Suite::finish() const {
  const std::lock_guard lock(report_mutex_);
  print_report();
  for (const std::string& pattern : options_.only) {
    if (std::ranges::none_of(offered_, [&](const auto& name) { return matches(pattern, name); })) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("{} has no case '{}' on {}; choose from {}", name_, pattern,
                              device_.info().id, fmt::join(offered_, " ")));
    }
  }
  return report_->has_failures() ? kFailed : 0;
}

void Suite::update(const std::function<void(Report&)>& change) {
  const std::lock_guard lock(report_mutex_);
  change(*report_);
  if (!options_.checkpoint.empty()) {
    report_->save(options_.checkpoint);
  }
}

void Suite::print_report() const {
  if (!options_.silent && options_.checkpoint.empty()) {
    report_->print(options_.json);
  }
}

/// On the watchdog's thread. Some waits cannot be given a timeout, such as cuStreamSynchronize.
void Suite::give_up() {
  const std::string problem =
      fmt::format("still running after {} s; see --timeout", options_.timeout_s);
  const std::lock_guard lock(report_mutex_);
  const std::string running = report_->running();
  fmt::print(stderr, "{}: FAILED: {}\n", running.empty() ? name_ : running, problem);
  if (!running.empty()) {
    report_->fail(problem);
    if (!options_.checkpoint.empty()) {
      report_->save(options_.checkpoint);
      std::_Exit(kRestart);
    }
  }
  print_report();
  std::_Exit(kFailed);
}

}  // namespace ringlane::bench
