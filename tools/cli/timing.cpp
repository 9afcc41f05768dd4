#include "cli/timing.hpp"

#include <algorithm>
#include <ringlane/stream/statistics.hpp>

#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

// About 150 MB of JSON, which is as much as trace viewers open with ease.
constexpr std::uint64_t kMaxTracedTasks = 1'000'000;

KernelReport main_path(const Device& device, const Kernel& kernel) {
  KernelReport most;
  for (const KernelReport& report : device.report()) {
    if (report.kernel == kernel.info().name && report.tasks > most.tasks) {
      most = report;
    }
  }
  return most;
}

DeviceOptions options_for(const Session& session, std::uint64_t tasks) {
  DeviceOptions options;
  if (session.tracing()) {
    options.trace_capacity = std::clamp(tasks, options.trace_capacity, kMaxTracedTasks);
  }
  return options;
}

}  // namespace

KernelTimer::KernelTimer(Session& session, std::uint64_t tasks)
    : device_(session.open(options_for(session, tasks))),
      queue_(device_.make_queue({.name = "run", .timestamps = session.tracing()})),
      wake_queue_(device_.make_queue({.name = "wake"})) {}

Timing KernelTimer::time(const Runs& runs) const {
  stream::Histogram histogram;
  Progress progress("tasks", runs.count);
  for (std::uint64_t done = 0; done < runs.count; ++done) {
    if (done > 0) {
      runs.restore();
    }
    // The executor may have parked meanwhile. An empty task wakes it; a trial run of the kernel
    // would print, and change __device__ variables, once more than was asked for.
    wake_queue_.barrier().wait(std::max<Timeout>(runs.timeout, kDefaultTimeout));
    const auto start = std::chrono::steady_clock::now();
    queue_.submit(runs.kernel, runs.launch, runs.arguments).wait(runs.timeout);
    histogram.add(std::chrono::steady_clock::now() - start);
    progress.update(done + 1);
  }
  return {main_path(device_, runs.kernel),
          {histogram.percentile(50), histogram.percentile(99), histogram.max()}};
}

Json latency_as_json(const Latency& latency) {
  const auto microseconds = [](std::chrono::duration<double, std::micro> duration) {
    return duration.count();
  };
  return Json::object({{"p50", microseconds(latency.p50)},
                       {"p99", microseconds(latency.p99)},
                       {"max", microseconds(latency.max)}});
}

}  // namespace ringlane::cli
