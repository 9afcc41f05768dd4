// The steward's loop for tasks that come singly or in bursts. A lone warp issues an instruction
// only every five cycles or so, and the scheduler's way round takes a thousand: longer than PCIe
// does.
#pragma once

#include "backends/cuda/device/executor_fetch.cuh"
#include "backends/cuda/device/executor_lease.cuh"
#include "backends/cuda/device/executor_plan.cuh"

namespace ringlane::cuda {

/// This many packets at once are no burst, but the start of a backlog.
inline constexpr u32 kBurstSlots = 32;

/// A sprint looks around after this long without a task,
inline constexpr u32 kIdleLapNs = 20'000;
/// and this often however many come.
inline constexpr u32 kLapNs = 100'000;

struct Sprint {
  u32 ran;       // Tasks that have ended and are reported.
  u16 staged;    // The packets after those, which are for the scheduler.
  bool running;  // The crew is at work on them.
};

/// Has the crew start staged packet 0, if one worker can run it with no preparation.
__device__ __forceinline__ bool start_lone(const Header& header) {
  if (header.op() != Op::kernel || header.has(kSpread | kLargeArguments) ||
      header.threads() > kCrewThreads) {
    return false;
  }
  const bool one_block = header.has(kFlat) && cabin.staged[0].grid_x == 1;
  cabin.instruction.kind = one_block ? Instruction::Kind::lone : Instruction::Kind::sequence;
  if (!one_block) {
    cabin.instruction.end = 1;
    cabin.instruction.warps = span_of(cabin.staged[0]);
  }
  cabin.finished = 0;
  meet(kOrderBarrier, kWorkerThreads);
  return true;
}

/// The same for several packets, if they make one sequence. Returns whether they did.
__device__ __noinline__ bool start_burst(u32 count) {
  const Style style = style_of(cabin.staged[0]);
  if (cabin.setup.kind != LaneKind::ordered ||
      (style != Style::one_block && style != Style::few_blocks)) {
    return false;
  }
  const Plan plan = plan_run(0, count, true);
  if (plan.end != count) {
    return false;
  }
  cabin.instruction.kind = Instruction::Kind::sequence;
  cabin.instruction.end = count;
  cabin.instruction.flags = plan.flags;
  cabin.instruction.warps = plan.warps;
  cabin.started = 1;
  cabin.finished = 0;
  meet(kOrderBarrier, kWorkerThreads);
  return true;
}

/// Returns false if the tasks take so long that the scheduler should watch them.
__device__ __forceinline__ bool await_tasks(u32 count) {
  constexpr u32 kPolls = 400;  // About 16 us.
#pragma unroll 1
  for (u32 poll = 0; poll < kPolls; ++poll) {
    if (__any_sync(kAllLanes, hear(&cabin.finished) >= count)) {
      return true;
    }
  }
  return false;
}

/// A host that waits for each task needs a moment to submit the next. A poll that leaves sooner
/// just misses it, and costs a whole round trip, so the steward learns how long to hold the first
/// back.
__device__ __forceinline__ u32 learn_turnaround(u32 wait_cycles, u32 misses) {
  constexpr u32 kLongestCycles = 2'400;  // About a round trip.
  constexpr u32 kGrowthCycles = 256;
  constexpr u32 kDecayCycles = 1;  // So about one poll in 256 misses.
  if (misses == 0) {
    return max(wait_cycles, kDecayCycles) - kDecayCycles;
  }
  if (misses == 1) {
    return wait_cycles < kLongestCycles ? wait_cycles + kGrowthCycles : 0;
  }
  return wait_cycles;
}

__device__ __forceinline__ u32 lap_before(u64 deadline_ns, u64 now_ns) {
  return min(deadline_ns - min(now_ns, deadline_ns), u64{kLapNs});
}

/// How long the next lap may take. 0 if the lease is over, or if workers are too scarce for the
/// scheduler to be sure of keeping the lane.
__device__ __forceinline__ u32 next_lap_ns(const Term& term) {
  const u64 busy = load<Order::relaxed>(&term.roster.busy);
  const u64 idle = load<Order::relaxed>(&term.roster.present) & ~busy;
  const u32 lap_ns = lap_before(load<Order::relaxed>(&term.deadline_ns), global_time());
  return __shfl_sync(kAllLanes, idle != 0 && 2 * count_bits(busy) <= gridDim.x ? lap_ns : 0, 0);
}

/// Polls a queue's ring from `position`, and runs and reports its lone tasks and its bursts.
/// Returns with anything else that comes, or when a lap ends after `total_ns` or there can be no
/// other. Out of line, so that it has the registers to itself.
///
/// It expects each burst to be as long as the last, and reads one slot more to see that it is.
__device__ __noinline__ Sprint sprint(u64 position, const Term& term, u32 lap_ns, u32 total_ns) {
  const u32 start_ns = global_time();
  const auto elapsed_ns = [&] { return static_cast<u32>(global_time()) - start_ns; };
  u32 lap_end_ns = lap_ns;
  u32 until_ns = min(kIdleLapNs, lap_end_ns);
  const auto goes_on = [&] {
    if (__all_sync(kAllLanes, elapsed_ns() < until_ns)) [[likely]] {
      return true;
    }
    lap_ns = next_lap_ns(term);
    const u32 now_ns = __shfl_sync(kAllLanes, elapsed_ns(), 0);
    lap_end_ns = now_ns + lap_ns;
    until_ns = min(now_ns + kIdleLapNs, lap_end_ns);
    return lap_ns != 0 && now_ns < total_ns;
  };
  u32 wait_cycles = cabin.turnaround_cycles;
  u32 misses = ~0U / 2;  // Since the last task.
  u32 burst = cabin.burst;
  cabin.instruction = {.first = 0, .rank = 0, .gang = 1};
  cabin.started = 1;
  cabin.gate = Cabin::kOpen;
  Sprint sprint{};
  do {
    sprint.staged =
        burst < kWarpSlots ? stage(position, 0, burst + 1) : stage_by_crew(position, burst + 1);
    if (sprint.staged != burst) {
      misses += sprint.staged < burst ? 1 : 0;
      if (sprint.staged == 0) {
        continue;
      }
      // The host may be half way through, and one more read costs less than a second round.
      sprint.staged = stage_by_crew(position, kBurstSlots);
      burst = max(sprint.staged % kBurstSlots, 1U);
      if (sprint.staged != burst) {
        break;
      }
    }
    __syncwarp();
    const Header header(0);
    if (!(burst == 1 ? start_lone(header) : start_burst(burst))) {
      break;
    }
    const u8 flags = burst == 1 ? header.flags() : cabin.instruction.flags;
    const LaneSetup& setup = cabin.setup;
    const u64 word = setup.kind == LaneKind::ordered ? 0 : position & setup.mask;
    u64* const device_done = &setup.device_done[word];
    u64* const host_done = &setup.host_done[word];
    u64* const host_taken = setup.host_taken;
    wait_cycles = learn_turnaround(wait_cycles, misses);
    misses = 0;
    if (!await_tasks(burst)) {
      cabin.instruction.end = burst;
      cabin.instruction.flags = flags;
      sprint.running = true;
      break;
    }
    release_as(flags);
    position += burst;
    if (lane() == 0) {  // As Course::report and Course::taken do.
      store<Order::relaxed>(device_done, position);
      store<Order::relaxed>(host_done, position);
      if (host_taken != nullptr) {
        store<Order::relaxed>(host_taken, position);
      }
    }
    const u32 reported_at = cycles();
    meet(kOrderBarrier, kWorkerThreads);
    sprint = {.ran = sprint.ran + burst};
    // Paced tasks are furthest off just after one, so a lap, and a lease, go on until then.
    const u32 now_ns = elapsed_ns();
    until_ns = now_ns < lap_end_ns ? now_ns + kIdleLapNs : 0;
    idle_until(reported_at, wait_cycles);
  } while (goes_on());
  cabin.turnaround_cycles = wait_cycles;
  cabin.burst = burst;
  __syncwarp();
  return sprint;
}

}  // namespace ringlane::cuda
