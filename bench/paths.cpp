#include "paths.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>

#include "harness.hpp"

namespace ringlane::bench {
namespace {

constexpr double kWarmUpLimitUs = 1'000'000;
/// Reading the report is a pause, and frequent pauses would change how tasks are placed.
constexpr double kBetweenReportsUs = 5'000;
/// How long the report must stay the same. A launched kernel may still be tried resident.
constexpr double kSteadyResidentUs = 20'000;
constexpr double kSteadyLaunchedUs = 100'000;

/// A reason may quote measured times, which vary while the decision stays the same.
using Decision = std::tuple<std::string, Path, std::string>;

Decision decision_of(const KernelReport& row) {
  std::string words = row.reason;
  std::erase_if(words, [](char c) { return (c >= '0' && c <= '9') || c == '.' || c == ','; });
  return {row.kernel, row.path, words};
}

/// As in "not adapted yet": the report will change, however long that takes.
bool is_provisional(const KernelReport& row) {
  return row.reason.find(" yet") != std::string::npos;
}

}  // namespace

Paths paths_since(const Paths& before, const Paths& now) {
  std::map<Decision, std::int64_t> by_decision;
  std::map<std::pair<std::string, Path>, std::int64_t> by_path;
  const auto add = [&](const Paths& rows, std::int64_t sign) {
    for (const KernelReport& row : rows) {
      by_decision[decision_of(row)] += sign * static_cast<std::int64_t>(row.tasks);
      by_path[{row.kernel, row.path}] += sign * static_cast<std::int64_t>(row.tasks);
    }
  };
  add(now, 1);
  add(before, -1);

  Paths gained;
  for (KernelReport row : now) {
    // A row whose reason has changed brings its earlier tasks along, so the path's count bounds it.
    const std::int64_t tasks =
        std::min(std::exchange(by_decision[decision_of(row)], 0), by_path[{row.kernel, row.path}]);
    if (tasks > 0) {
      row.tasks = tasks;
      gained.push_back(std::move(row));
    }
  }
  return gained;
}

std::string shares_of(const Paths& paths) {
  std::map<Path, double> tasks;
  double total = 0;
  for (const KernelReport& row : paths) {
    tasks[row.path] += static_cast<double>(row.tasks);
    total += static_cast<double>(row.tasks);
  }
  std::string text;
  for (const auto& [path, count] : tasks) {
    text +=
        fmt::format("{}{:.0f}% {}", text.empty() ? "" : ", ", 100 * count / total, to_string(path));
  }
  return text;
}

void warm_up(const Device& device, const std::function<void()>& run) {
  std::set<Decision> seen;
  Paths before = device.report();
  Stopwatch since_change;
  for (const Stopwatch all; all.elapsed_us() < kWarmUpLimitUs;) {
    for (const Stopwatch round; round.elapsed_us() < kBetweenReportsUs;) {
      run();
    }
    Paths now = device.report();
    double steady_us = kSteadyResidentUs;
    for (const KernelReport& row : paths_since(before, now)) {
      if (seen.insert(decision_of(row)).second || is_provisional(row)) {
        since_change = {};
      }
      if (row.path != Path::resident) {
        steady_us = kSteadyLaunchedUs;
      }
    }
    if (since_change.elapsed_us() >= steady_us) {
      return;
    }
    before = std::move(now);
  }
}

}  // namespace ringlane::bench
