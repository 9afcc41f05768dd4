// How the crew splits into teams, calls a kernel, and asks whether it may start the next.
#pragma once

#include "backends/cuda/device/executor_cabin.cuh"

namespace ringlane::cuda {

using Entry = void (*)(u32 packet, u32 arguments, u32 thread, u32 block_x, u32 block_yz,
                       u32 barrier, u32 barrier_threads, u32 arena);

extern "C" __constant__ Entry ringlane_entries[];

/// A bool for a loop that calls kernels. No call preserves a predicate, so one that was worked out
/// before the loop would be spilled, and come back from the L2 cache after each acquire. This is
/// tested against any number that the loop changes, and so the test stays inside.
class LoopFlag {
 public:
  __device__ __forceinline__ explicit LoopFlag(bool set) : least_(set ? 0 : ~0U) {
    asm volatile("" : "+r"(least_));
  }
  __device__ __forceinline__ bool at(u32 counter) const { return counter >= least_; }

 private:
  u32 least_;
};

/// A thread's part in every task of one shape. A lone warp issues an instruction only every few
/// cycles, so whatever can be worked out once for a run of tasks is.
struct Seat {
  u32 team;
  u32 teams;
  u32 team_threads;
  u32 thread;  // Within its team.
  u32 place;   // As an adapted kernel takes it.
  u32 arena;
  LoopFlag calls{false};
};

__device__ __forceinline__ Seat seat_for(const Packet& packet, u32 warps, u32 team_bytes) {
  Seat seat{0, 1, warps_of(packet) * kWarp};
  if (warps != warps_of(packet)) {
    seat.teams = teams_in(warps, warps_of(packet), team_bytes);
    seat.team = quotient(threadIdx.x, seat.team_threads);
  }
  seat.thread = threadIdx.x - seat.team * seat.team_threads;
  seat.place = seat.thread;
  if ((packet.flags & kFlat) == 0) {
    const u32 row = quotient(seat.thread, packet.block_x);
    const u32 z = quotient(row, packet.block_y);
    seat.place =
        (seat.thread - row * packet.block_x) | (row - z * packet.block_y) << 10U | z << 20U;
  }
  const bool idle = seat.thread >= packet.threads;
  seat.place = idle ? kIdleLane : seat.place;
  seat.arena = shared_address(ringlane_arena) + seat.team * team_bytes;
  seat.calls = LoopFlag(!idle || (packet.flags & kIdleLanes) != 0);
  return seat;
}

/// Runs this thread's part of the one-block task at staged packet `at`.
__device__ __forceinline__ void run_block(const Seat& seat, Entry entry, u32 at) {
  if (seat.calls.at(at)) {
    const u32 packet = shared_address(&cabin.staged[at]);
    entry(packet, packet, seat.place, 0, 0, seat.team + 1, seat.team_threads, seat.arena);
  }
}

/// Asks to start the task that ends before staged packet `end`, and returns Cabin::gate.
__device__ __forceinline__ u32 approach_gate(u32 end) {
  tell(&cabin.started, end);
  return hear(&cabin.gate);
}

/// Whether the task from staged packet `first` to before `end` may start. All who ask get the same
/// answer: to shut the gate, the steward marks it, reads `started`, and sets the gate to that. So a
/// thread that has missed the mark was heard, and the others learn what the steward heard.
__device__ __forceinline__ bool pass_gate(u32 first, u32 end) {
  u32 gate = approach_gate(end);
  while (gate == Cabin::kShutting) [[unlikely]] {
    gate = hear(&cabin.gate);
  }
  return gate > first;
}

}  // namespace ringlane::cuda
