#include "measure.hpp"

#include <algorithm>
#include <exception>

namespace ringlane::bench {
namespace {

/// For each name, the samples with the lowest median.
std::vector<const Samples*> fastest(const std::vector<Samples>& baselines) {
  std::vector<const Samples*> best;
  for (const Samples& baseline : baselines) {
    if (baseline.total_us.empty()) {
      continue;
    }
    const auto rival = std::ranges::find(best, baseline.name, &Samples::name);
    if (rival == best.end()) {
      best.push_back(&baseline);
    } else if (median(baseline.total_us) < median((*rival)->total_us)) {
      *rival = &baseline;
    }
  }
  return best;
}

Runner checked(const Contender& contender, const Workload& workload, const Steps& steps) {
  Runner run = contender.prepare(steps);
  const auto check = [&] {
    workload.reset();
    run();
    workload.check();
  };
  check();
  if (contender.device != nullptr) {
    warm_up(*contender.device, run);
    check();
  }
  return run;
}

}  // namespace

Contender preceded_by(Contender contender, const std::function<void()>& action) {
  contender.prepare = [prepare = contender.prepare, action](const Steps& steps) -> Runner {
    return [run = prepare(steps), action] {
      action();
      return run();
    };
  };
  return contender;
}

Contenders preceded_by(Contenders contenders, const std::function<void()>& action) {
  for (Contender& contender : contenders) {
    contender = preceded_by(contender, action);
  }
  return contenders;
}

void spin_for(double time_us) {
  for (const Stopwatch stopwatch; stopwatch.elapsed_us() < time_us;) {
  }
}

Samples sample(const std::string& name, const Runner& run, std::size_t items,
               const Effort& effort) {
  // Written in advance, so that no page fault falls between two runs.
  std::vector<Timing> timings(effort.max_runs);
  for (std::size_t done = 0; done < effort.warm_up_runs; ++done) {
    run();
  }
  std::size_t runs = 0;
  double spent_us = 0;
  while (runs < effort.min_runs || (runs < effort.max_runs && spent_us < effort.budget_us)) {
    timings[runs] = run();
    spent_us += timings[runs].total_us;
    ++runs;
  }
  timings.resize(runs);

  Samples samples{.name = name};
  for (const Timing& timing : timings) {
    samples.submit_us.push_back(timing.submit_us / static_cast<double>(items));
    samples.total_us.push_back(timing.total_us / static_cast<double>(items));
  }
  return samples;
}

Samples measure(const Contender& contender, const Workload& workload, const Effort& effort) {
  const bool stands_in = !workload.stand_in.empty();
  Runner run = checked(contender, workload, stands_in ? workload.stand_in : workload.steps);
  if (stands_in) {
    run = nullptr;  // Its queues must not slow the next ones.
    run = contender.prepare(workload.steps);
  }
  const std::size_t items = workload.items != 0 ? workload.items : workload.steps.size();
  if (contender.device == nullptr) {
    return sample(contender.name, run, items, effort);
  }
  if (stands_in) {
    warm_up(*contender.device, run);
  }
  const Paths before = contender.device->report();
  Samples samples = sample(contender.name, run, items, effort);
  samples.paths = paths_since(before, contender.device->report());
  return samples;
}

Samples measure_baseline(const Device& device, const std::string& name,
                         const std::function<Samples()>& measurement) {
  try {
    wait_until_parked(device);
    Samples samples = measurement();
    require(device.parked(), "the executor woke meanwhile");
    return samples;
  } catch (const std::exception& error) {
    return {.name = name, .problem = name + ": " + error.what()};
  }
}

std::vector<Samples> measure_baselines(const Device& device,
                                       const std::vector<Contender>& contenders,
                                       const Workload& workload, const Effort& effort) {
  // Blocking fills and copies are free to wake the executor.
  Workload quiet = workload;
  quiet.check = [&] {
    workload.check();
    wait_until_parked(device);
  };
  std::vector<Samples> all;
  all.reserve(contenders.size());
  for (const Contender& contender : contenders) {
    all.push_back(measure_baseline(device, contender.name,
                                   [&] { return measure(contender, quiet, effort); }));
  }
  return all;
}

Result compare(const Samples& ringlane, const std::vector<Samples>& baselines, double fraction) {
  Result result{.ringlane = percentile(ringlane.total_us, fraction), .paths = ringlane.paths};
  for (const Samples* baseline : fastest(baselines)) {
    result.baselines.emplace_back(baseline->name, percentile(baseline->total_us, fraction));
  }
  for (const Samples& baseline : baselines) {
    if (!baseline.problem.empty()) {
      result.problems.push_back(baseline.problem);
    }
  }
  return result;
}

Result compare_rates(const Samples& ringlane, const std::vector<Samples>& baselines) {
  Result result = compare(ringlane, baselines);
  result.submit.emplace_back(ringlane.name, median(ringlane.submit_us));
  for (const Samples* baseline : fastest(baselines)) {
    // A bare echo submits nothing.
    if (const double submit_us = median(baseline->submit_us); submit_us > 0) {
      result.submit.emplace_back(baseline->name, submit_us);
    }
  }
  return result;
}

Result contest(const Device& device, const Contender& ringlane,
               const std::vector<Contender>& baselines, const Workload& workload,
               const Effort& effort) {
  const Samples samples = measure(ringlane, workload, effort);
  return compare(samples, measure_baselines(device, baselines, workload, effort));
}

}  // namespace ringlane::bench
