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

/// Thousands of runs would be over before the kernel had been adapted in the background. Asking for
/// Path::resident waits for that. A graph that is never run does so with no trial run, which would
/// print, and change __device__ variables, once more than was asked for.
void adapt(const Device& device, const Runs& runs) {
  constexpr std::uint64_t kAlwaysLaunched = 100;  // While they are measured.
  if (runs.count <= kAlwaysLaunched || runs.launch.path != Path::automatic) {
    return;
  }
  Launch resident = runs.launch;
  resident.path = Path::resident;
  try {
    device.make_graph().add(runs.kernel, resident, runs.arguments);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) {  // If it is, the report will say why.
      throw;
    }
  }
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
      queue_(device_.make_queue({.name = "run", .timestamps = session.tracing()})) {}

Timing KernelTimer::time(const Runs& runs) const {
  adapt(device_, runs);
  stream::Histogram histogram;
  Progress progress("tasks", runs.count);
  for (std::uint64_t done = 0; done < runs.count; ++done) {
    if (done > 0) {
      runs.restore();
    }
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
