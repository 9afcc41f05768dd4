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

/// The steward's part: other workers wait for these bundles, so it reports each at once, in `word`.
/// Returns Cabin::finished as last reported, once it is over or after a while. Out of line and with
/// no acquire, so that nothing comes back from the L2 cache between two reports.
__device__ __noinline__ u32 report_bundles(u64* word, u64 position, u32 reported) {
  constexpr u32 kSpellCycles = 40'000;
  const u32 start = cycles();
  u32 progress = reported;
  do {
    progress = __shfl_sync(kAllLanes, hear(&cabin.finished), 0);
    if (const u32 finished = progress & ~Cabin::kOver; finished != reported) {
      reported = finished;
      if (lane() == 0) {
        asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(word), "l"(position + finished)
                     : "memory");
      }
    }
  } while (__all_sync(kAllLanes, progress < Cabin::kOver && cycles() - start < kSpellCycles));
  return progress;
}

/// Runs a woven lane's bundles one after another, each once its waits are met.
__device__ __forceinline__ void run_bundles() {
  const Instruction& order = cabin.instruction;
  const u32 span = order.warps * kWarp;
  if (threadIdx.x >= span) {
    if (threadIdx.x >= kCrewThreads - kWarp) {
      clear_waits();
    }
    return;
  }
  const u32 end = order.end;
  u32 at = order.first;
  Header header(at);
  while (true) {
    const Header shape = header;
    const Seat seat = seat_for(cabin.staged[at], order.warps, team_bytes_of(cabin.staged[at]));
    const auto entry_at = [&](u32 bundle) {
      return ringlane_entries[cabin.staged[min(bundle + seat.team, end - 1)].entry];
    };
    Entry entry = entry_at(at);
    do {
      const Bundle bundle = header.bundle();
      const u32 mine = at + seat.team;
      const u32 ended = at + bundle.tasks;
      if (mine < ended) {
        run_block(seat, entry, mine);
      }
      at = min(ended + bundle.waits, end);
      header = Header(at);
      entry = entry_at(at);
      meet(kSpanBarrier, span);
      if (threadIdx.x == 0) {
        tell(&cabin.finished, ended);
      }
      if (at == end || !await_waits(at) || !pass_gate(at, at + header.bundle().tasks)) {
        if (threadIdx.x == 0) {
          tell(&cabin.finished, ended | Cabin::kOver);
        }
        return;
      }
    } while (header.has_shape_of(shape));
  }
}

}  // namespace ringlane::cuda
