// ringlane-bench graph. docs/benchmarks.md describes each case.
#include <algorithm>
#include <array>
#include <memory>

#include "baselines.hpp"
#include "subject.hpp"

namespace ringlane::bench {
namespace {

/// Throws unless every task of a chain gets times, and they are in order.
void check_timestamps(const Subject& subject, const Steps& steps) {
  const Queue queue = subject.device().make_queue({.timestamps = true});
  std::vector<Task> tasks;
  tasks.reserve(steps.size());
  for (const Step& step : steps) {
    tasks.push_back(subject.bind(step).submit(queue));
  }
  queue.wait(kTimeout);
  std::int64_t previous_end_ns = 1;
  for (const Task& task : tasks) {
    const TaskTimes times = task.times();
    require(previous_end_ns <= times.started_ns && times.started_ns <= times.ended_ns,
            "the tasks' times are out of order");
    previous_end_ns = times.ended_ns;
  }
}

Result traced_chain(const Subject& subject) {
  const Workload workload = element_wise_chain(subject.device(), kChainLength, 1);
  Samples untraced = measure(subject.queues(1), workload, kBatchEffort);
  untraced.name = "untraced";
  check_timestamps(subject, workload.steps);
  return compare(measure(subject.queues(1, {.timestamps = true}), workload, kBatchEffort),
                 {untraced});
}

/// A wavefront of host functions that take 1 us each.
class HostWavefront {
 public:
  static constexpr std::uint32_t kTasks = kWavefrontSide * kWavefrontSide;

  /// Counts the paths from the first task to this one, which goes wrong if it runs too early.
  void run_task(std::uint32_t index) {
    const Stopwatch stopwatch;
    const std::uint64_t left = index % kWavefrontSide != 0 ? cells_[index - 1].paths : 0;
    const std::uint64_t above = index >= kWavefrontSide ? cells_[index - kWavefrontSide].paths : 0;
    cells_[index].paths = index == 0 ? 1 : left + above;
    while (stopwatch.elapsed_us() < 1) {
    }
  }

  Samples check_and_sample(const std::string& name, const Runner& run) {
    constexpr std::uint64_t kPathsToLastTask = 465'428'353'255'261'088;  // 62 choose 31.
    static_assert(kWavefrontSide == 32);
    std::ranges::fill(cells_, Cell{});
    run();
    require(cells_.back().paths == kPathsToLastTask,
            "wrong result: a task ran early or not at all");
    return sample(name, run, kTasks, kBatchEffort);
  }

 private:
  struct alignas(64) Cell {  // A cache line each.
    std::uint64_t paths = 0;
  };
  std::array<Cell, kTasks> cells_{};
};

Result host_wavefront(const Device& device) {
  // The tasks share it, since they go on after a timeout.
  const auto wavefront = std::make_shared<HostWavefront>();
  Graph graph = device.make_graph();
  for (std::uint32_t index = 0; index < HostWavefront::kTasks; ++index) {
    const Node node = graph.add_host([wavefront, index] { wavefront->run_task(index); });
    for (const std::uint32_t earlier : wavefront_neighbours(index)) {
      graph.add_edge({earlier}, node);
    }
  }
  const Queue queue = device.make_queue();
  const Samples ringlane =
      wavefront->check_and_sample("ringlane", [&] { return run_graph_once(queue, graph); });

  std::vector<Samples> baselines;
#ifdef RINGLANE_BENCH_TBB
  baselines.push_back(measure_baseline(device, "tbb", [&] {
    const auto task = [&](std::uint32_t index) { wavefront->run_task(index); };
    return wavefront->check_and_sample("tbb", tbb_wavefront(device.workers(), task));
  }));
#endif
  return compare(ringlane, baselines);
}

}  // namespace

void run_graph(Suite& suite) {
  const Device& device = suite.device();
  const Subject subject(device);
  const std::unique_ptr<Baselines> baselines = make_baselines(device);
  suite.run("wavefront-first-run", [&] {
    return contest(device, subject.first_run(), baselines->first_run(), wavefront(device));
  });
  suite.run("wavefront-replay", [&] {
    return contest(device, subject.replay(), baselines->replay(), wavefront(device));
  });
  suite.run("traced-chain", [&] { return traced_chain(subject); });
  suite.run("uneven-wavefront", [&] {
    return contest(device, subject.replay(), baselines->replay(), uneven_wavefront(device));
  });
  suite.run_on_gpu("wide-replay", [&] {
    return contest(device, subject.recorded(), baselines->replay() + baselines->overlapped_replay(),
                   element_wise_chain(device, kChainLength, 128));
  });
  if (device.capabilities().host_memory) {
    suite.run("host-wavefront", [&] { return host_wavefront(device); });
  }
}

}  // namespace ringlane::bench
