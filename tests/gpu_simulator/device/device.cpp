#include "device/device.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <thread>

namespace simulator {
namespace {

// The device pauses after this many rounds in which kernels have only polled. That gives its core
// away as a yield would, but a loaded machine gives the core back much sooner.
constexpr u32 kRoundsBeforePause = 3;
constexpr std::chrono::microseconds kPause{20};

/// Operations for one thread. The shared mutex guards it.
struct Inbox {
  std::deque<OperationPtr> operations;
  std::condition_variable_any filled;

  void add(OperationPtr operation) {
    operations.push_back(std::move(operation));
    filled.notify_one();
  }
};

Inbox& for_device = *new Inbox;
Inbox& for_host = *new Inbox;

bool has_failed(const Operation& operation) { return operation.error->load() != CUDA_SUCCESS; }

void log(const Operation& operation, bool is_end) {
  if (shared.log && !operation.work.name.empty()) {
    shared.log->push_back({operation.work.name, operation.stream, is_end});
  }
  if (kPrintsLog && !operation.work.name.empty()) {
    fmt::print(stderr, "GPU simulator: {} us, stream {}: {} {}\n", host_time_ns() / 1000,
               operation.stream, operation.work.name, is_end ? "ends" : "starts");
  }
}

void release(const OperationPtr& operation) {
  (operation->work.host_function ? for_host : for_device).add(operation);
}

void finish(Operation& operation) {
  log(operation, true);
  shared.counts.running -= operation.work.launch ? 1 : 0;
  operation.has_ended = true;
  operation.ended_ns = device_time_ns();
  operation.work = {};
  for (const OperationPtr& successor : std::exchange(operation.successors, {})) {
    if (--successor->blockers == 0) {
      release(successor);
    }
  }
  shared.changed.notify_all();
}

/// A kernel whose turn has come.
struct Grid {
  OperationPtr operation;
  const Launch& launch;
  Resources block;
  u64 started_clusters = 0;
  std::optional<Mapping> workspace{};
  std::list<Cluster> clusters{};

  [[nodiscard]] u64 waiting_clusters() const {
    return volume(launch.clusters()) - started_clusters;
  }
};

class Scheduler {
 public:
  [[noreturn]] void serve() {
    prctl(PR_SET_TIMERSLACK, 1000);
    const std::lock_guard lock(shared.mutex);
    for (u32 idle_rounds = 0;;) {
      if (grids_.empty() && steps_.empty()) {
        for_device.filled.wait(shared.mutex, [] { return !for_device.operations.empty(); });
      }
      bool progressed = accept();
      {
        const Unlocked unlocked;
        progressed |= run_round();
      }
      for (const OperationPtr& operation : std::exchange(ended_, {})) {
        finish(*operation);
        progressed = true;
      }
      idle_rounds = progressed ? 0 : idle_rounds + 1;
      if (idle_rounds >= kRoundsBeforePause && for_device.operations.empty()) {
        idle_rounds = 0;
        for_device.filled.wait_for(shared.mutex, kPause);
      }
    }
  }

 private:
  bool accept() {
    const bool has_any = !for_device.operations.empty();
    for (; !for_device.operations.empty(); for_device.operations.pop_front()) {
      const OperationPtr& operation = for_device.operations.front();
      if (const Launch* launch = operation->work.launch.get()) {
        const auto place = std::ranges::find_if(grids_, [&](const Grid& grid) {
          return grid.operation->priority > operation->priority;
        });
        grids_.emplace(place, operation, *launch,
                       Resources::of_block(*launch->kernel, volume(launch->block),
                                           launch->dynamic_shared_bytes));
      } else {
        log(*operation, false);
        steps_.push_back(operation);
      }
    }
    return has_any;
  }

  bool run_round() {
    steps_.remove_if([&](const OperationPtr& operation) {
      const bool ends = has_failed(*operation) || !operation->work.step || operation->work.step();
      return ends && ended_.emplace_back(operation);
    });
    for (Grid& grid : grids_) {
      if (!start_clusters(grid)) {
        break;  // No block overtakes one that waits for room.
      }
    }
    bool progressed = false;
    grids_.remove_if([&](Grid& grid) {
      progressed |= run_clusters(grid);
      const bool ends =
          grid.clusters.empty() && (grid.waiting_clusters() == 0 || has_failed(*grid.operation));
      return ends && ended_.emplace_back(grid.operation);
    });
    dump_if_due();
    return progressed;
  }

  /// False if some must wait.
  bool start_clusters(Grid& grid) {
    const u32 blocks = volume(grid.launch.cluster_shape());
    const auto room_in = [&](const Resources& left) { return left.fit(grid.block); };
    while (grid.waiting_clusters() > 0 && !has_failed(*grid.operation)) {
      u64 room = 0;
      std::ranges::for_each(free_, [&](const Resources& left) { room += room_in(left); });
      if (room < blocks * (grid.launch.is_cooperative ? grid.waiting_clusters() : 1)) {
        return false;
      }
      if (grid.started_clusters == 0) {
        start(grid);
      }
      std::vector<u32> places(blocks);
      for (u32& place : places) {
        place = std::ranges::max_element(free_, {}, room_in) - free_.begin();
        free_[place].add(grid.block, -1);
      }
      grid.clusters.emplace_back(grid.launch, grid.started_clusters++, places,
                                 grid.workspace ? grid.workspace->range.address : 0);
    }
    return true;
  }

  static void start(Grid& grid) {
    if (grid.launch.is_cooperative) {
      const Range& range = grid.workspace.emplace(Range::Kind::device, 64).range;
      std::memset(range.bytes, 0, range.size_bytes);
    }
    const std::lock_guard lock(shared.mutex);
    log(*grid.operation, false);
  }

  bool run_clusters(Grid& grid) {
    bool progressed = false;
    grid.clusters.remove_if([&](Cluster& cluster) {
      try {
        progressed |= has_failed(*grid.operation) || cluster.run();
      } catch (const Failure& fault) {
        fmt::print(stderr, "GPU simulator: {}", fault.message);
        grid.operation->error->store(fault.code);
      }
      if (!cluster.has_ended() && !has_failed(*grid.operation)) {
        return false;
      }
      for (const Block& block : cluster.blocks) {
        free_[block.multiprocessor].add(grid.block, 1);
      }
      progressed = true;
      return true;
    });
    return progressed;
  }

  void dump_if_due() {
    if (kDumpPeriodNs == 0 || host_time_ns() - dumped_ns_ < kDumpPeriodNs) {
      return;
    }
    dumped_ns_ = host_time_ns();
    for (const OperationPtr& step : steps_) {
      fmt::print(stderr, "GPU simulator: stream {} is at {}\n", step->stream, step->work.name);
    }
    for (const Grid& grid : grids_) {
      fmt::print(stderr, "GPU simulator: stream {} is at {}; {} clusters or blocks wait\n",
                 grid.operation->stream, grid.launch.kernel->name, grid.waiting_clusters());
      for (const Cluster& cluster : grid.clusters) {
        fmt::print(stderr, "{}", cluster.describe());
      }
    }
  }

  std::vector<Resources> free_ = std::vector(kMultiprocessors, kMultiprocessor);
  std::list<Grid> grids_;  // By priority, and then by age.
  std::list<OperationPtr> steps_;
  std::vector<OperationPtr> ended_;
  u64 dumped_ns_ = host_time_ns();
};

// As in CUDA, one thread calls all host functions, so one that blocks holds up the rest.
[[noreturn]] void call_host_functions() {
  const std::lock_guard lock(shared.mutex);
  for (;; for_host.operations.pop_front()) {
    for_host.filled.wait(shared.mutex, [] { return !for_host.operations.empty(); });
    const OperationPtr operation = for_host.operations.front();
    log(*operation, false);
    if (!has_failed(*operation)) {
      const Unlocked unlocked;
      operation->work.host_function();
    }
    finish(*operation);
  }
}

bool start_thread(const char* name, void (*body)()) {
  std::thread thread(body);
  pthread_setname_np(thread.native_handle(), name);
  thread.detach();
  return true;
}

}  // namespace

Resources Resources::of_block(const Function& kernel, u32 threads, u64 dynamic_shared_bytes) {
  const s64 warps = round_up(threads, kWarpSize) / kWarpSize;
  return {1, warps, s64(warps * kWarpSize * round_up(kernel.registers, 8)),
          s64(round_up(kReservedSharedBytes + kernel.shared_bytes + dynamic_shared_bytes, 128))};
}

u32 Resources::fit(const Resources& block) const {
  return std::min({blocks, warps / block.warps, registers / block.registers,
                   shared_bytes / block.shared_bytes});
}

void Resources::add(const Resources& block, int count) {
  blocks += count;
  warps += count * block.warps;
  registers += count * block.registers;
  shared_bytes += count * block.shared_bytes;
}

OperationPtr submit(Operation operation, const std::vector<OperationPtr>& after) {
  [[maybe_unused]] static const bool has_threads =
      start_thread("simulated-gpu", [] { Scheduler().serve(); }) &&
      start_thread("host-functions", call_host_functions);
  auto added = std::make_shared<Operation>(std::move(operation));
  shared.counts.running += added->work.launch ? 1 : 0;
  for (const OperationPtr& earlier : after) {
    if (earlier && !earlier->has_ended) {
      earlier->successors.push_back(added);
      ++added->blockers;
    }
  }
  if (added->blockers == 0) {
    release(added);
  }
  return added;
}

}  // namespace simulator
