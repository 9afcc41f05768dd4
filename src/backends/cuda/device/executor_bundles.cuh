// How the crew runs a woven lane.
#pragma once

#include "backends/cuda/device/executor_team.cuh"

namespace ringlane::cuda {

/// Returns once the waits before staged packet `at` are met, or else false once it can never start.
__device__ __forceinline__ bool await_waits(u32 at) {
  while (hear(&cabin.cleared) <= at) {
    if (const u32 gate = hear(&cabin.gate); gate != Cabin::kShutting && gate <= at) {
      return false;
    }
  }
  return true;
}

/// The last warp's part in a woven lane: it tests the waits ahead of the others.
__device__ __forceinline__ void clear_waits() {
  const u32 end = cabin.instruction.end;
  for (u32 cleared = cabin.cleared; cleared < end;) {
    const Packet& packet = cabin.staged[min(cleared + lane(), end - 1)];
    const Wait& wait = *reinterpret_cast<const Wait*>(packet.payload);
    const bool waits = packet.op == Op::wait;
    u32 passed = 0;
    while (passed == 0) {
      if (__any_sync(kAllLanes, hear(&cabin.finished) >= Cabin::kOver)) {
        return;
      }
      passed = leading_lanes(!waits || load<Order::acquire>(wait.word) >= wait.value);
    }
    __syncwarp();
    cleared += passed;
    tell(&cabin.cleared, cleared);
  }
}

/// Other workers wait for these bundles, so whichever warp first hears of one reports it at once.
/// Returns Cabin::finished, once it is over or after a while. Out of line and with no acquire, so
/// that nothing comes back from the L2 cache between two reports.
__device__ __noinline__ u32 report_bundles(u32 seen) {
  constexpr u32 kSpellCycles = 40'000;
  u64* const word = cabin.setup.device_done;
  const u64 position = cabin.instruction.position;
  const bool reports = lane() == 0 && word != nullptr;
  const u32 start = cycles();
  u32 progress = seen;
  do {
    progress = __shfl_sync(kAllLanes, hear(&cabin.finished), 0);
    if (const u32 finished = progress & ~Cabin::kOver; finished != seen) {
      seen = finished;
      if (reports && atomicMax(&cabin.reported, finished) < finished) {
        asm volatile("red.release.gpu.max.u64 [%0], %1;" ::"l"(word), "l"(position + finished)
                     : "memory");
      }
    }
  } while (__all_sync(kAllLanes, progress < Cabin::kOver && cycles() - start < kSpellCycles));
  return progress;
}

/// For the warps that no bundle needs. A release outlasts a small bundle, so one of them takes
/// turns with the steward.
__device__ __forceinline__ void attend_bundles() {
  const u32 from_last = kCrewWarps - 1 - threadIdx.x / kWarp;
  if (from_last == 0) {
    clear_waits();
  } else if (from_last == 1 && cabin.setup.device_done != nullptr) {
    for (u32 progress = cabin.instruction.first; progress < Cabin::kOver;) {
      progress = report_bundles(progress);
    }
  }
}

/// Runs the bundles from staged packet `at` that have its shape, each once its waits are met.
/// Returns whether the lane goes on. `ended` is one past the last task that has.
__device__ __forceinline__ bool run_like_bundles(u32& at, u32& ended) {
  const u32 end = cabin.instruction.end;
  const u32 span = cabin.instruction.warps * kWarp;
  const Header shape(at);
  const Seat seat =
      seat_for(cabin.staged[at], cabin.instruction.warps, team_bytes_of(cabin.staged[at]));
  const LoopFlag tells(threadIdx.x == 0);
  const auto entry_at = [&](u32 bundle) {
    return ringlane_entries[cabin.staged[min(bundle + seat.team, end - 1)].entry];
  };
  Entry entry = entry_at(at);
  Bundle bundle = shape.bundle();
  while (true) {
    ended = at + bundle.tasks;
    if (at + seat.team < ended) {
      run_block(seat, entry, at + seat.team);
    }
    at = min(ended + bundle.waits, end);
    __syncwarp();
    const Header header(at);
    const bool clear = at < min(hear(&cabin.cleared), end);
    entry = entry_at(at);
    bundle = header.bundle();
    meet_together(kSpanBarrier, span);
    if (tells.at(at)) {
      tell(&cabin.finished, ended);
    }
    const u32 gate = clear ? approach_gate(at + bundle.tasks) : Cabin::kShutting;
    if ((at < gate) & header.has_shape_of(shape)) [[likely]] {
      continue;
    }
    const bool go_on = at < end && await_waits(at) && pass_gate(at, at + bundle.tasks);
    if (!go_on || !Header(at).has_shape_of(shape)) {
      return go_on;
    }
  }
}

__device__ __forceinline__ void run_bundles() {
  if (threadIdx.x >= cabin.instruction.warps * kWarp) {
    attend_bundles();
    return;
  }
  u32 at = cabin.instruction.first;
  u32 ended = at;
  while (run_like_bundles(at, ended)) {
  }
  if (threadIdx.x == 0) {
    tell(&cabin.finished, ended | Cabin::kOver);
  }
}

}  // namespace ringlane::cuda
