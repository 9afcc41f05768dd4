// Checks a way of running a workload, times it, and sets it beside the baselines.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "harness.hpp"
#include "workloads.hpp"

namespace ringlane::bench {

/// One run, from its first submission.
struct Timing {
  double submit_us = 0;  ///< Until the last submission returned.
  double total_us = 0;   ///< Until the host knew that all had ended.
};

/// Does one whole run each time it is called.
using Runner = std::function<Timing()>;

/// A way of running steps. `prepare` does all that is not timed; the steps outlive its Runner.
struct Contender {
  std::string name;
  std::function<Runner(const Steps& steps)> prepare;
  const Device* device = nullptr;  ///< If the contender is ringlane, whose paths are reported.
};

using Contenders = std::vector<Contender>;

inline Contenders operator+(Contenders all, const Contenders& more) {
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

/// The same contenders, with `action` before each run and outside its time.
Contender preceded_by(Contender contender, const std::function<void()>& action);
Contenders preceded_by(Contenders contenders, const std::function<void()>& action);

/// Keeps this thread busy, so that its core does not go to sleep.
void spin_for(double time_us);

/// How long to sample: until the time is up, but within these counts.
struct Effort {
  std::size_t warm_up_runs;
  std::size_t min_runs;
  std::size_t max_runs;
  double budget_us;
};

inline constexpr Effort kBatchEffort{
    .warm_up_runs = 1, .min_runs = 5, .max_runs = 101, .budget_us = 20'000};
/// Leaves 10 to 20 samples beyond the 99.9th percentile.
inline constexpr Effort kLatencyEffort{
    .warm_up_runs = 1'000, .min_runs = 10'000, .max_runs = 20'000, .budget_us = 250'000};
/// For the median of a round trip.
inline constexpr Effort kRoundTripEffort{
    .warm_up_runs = 200, .min_runs = 1'001, .max_runs = 3'001, .budget_us = 20'000};

/// The time for each item in every run of one contender.
struct Samples {
  std::string name{};
  std::vector<double> submit_us{};
  std::vector<double> total_us{};
  std::string problem{};  ///< Why a baseline has no samples.
  Paths paths{};
};

Samples sample(const std::string& name, const Runner& run, std::size_t items, const Effort& effort);

/// Throws unless the contender gets the workload right, and then samples it. ringlane is checked
/// again once it has warmed up, since its tasks may then take another path.
Samples measure(const Contender& contender, const Workload& workload, const Effort& effort);

/// Calls `measurement` once `device` has parked. What it throws becomes Samples::problem.
Samples measure_baseline(const Device& device, const std::string& name,
                         const std::function<Samples()>& measurement);
std::vector<Samples> measure_baselines(const Device& device,
                                       const std::vector<Contender>& contenders,
                                       const Workload& workload, const Effort& effort);

/// One percentile of every contender. Of baselines with the same name, the fastest counts.
Result compare(const Samples& ringlane, const std::vector<Samples>& baselines,
               double fraction = 0.5);

/// The medians, with the times for submitting too.
Result compare_rates(const Samples& ringlane, const std::vector<Samples>& baselines);

/// Measures ringlane, then the baselines, and compares the medians.
Result contest(const Device& device, const Contender& ringlane,
               const std::vector<Contender>& baselines, const Workload& workload,
               const Effort& effort = kBatchEffort);

}  // namespace ringlane::bench
