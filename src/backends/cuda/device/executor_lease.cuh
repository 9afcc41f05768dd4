// When a lease ends. cudaFree and module loads wait for every running kernel, so the executor must.
#pragma once

#include "backends/cuda/device/executor_cabin.cuh"
#include "executor/protocol/state.hpp"

namespace ringlane::cuda {

/// What one lease's workers share.
struct Term {
  Roster roster;
  alignas(128) u64 deadline_ns;  // 0 until the first worker arrives.
  u64 longest_ns;                // The longest batch that has ended.
  u64 departed;
};

/// LeaseArguments::scratch.
struct Scratch {
  struct alignas(128) Mailbox {
    u64 letter;
  };

  Term terms[2];  // Each lease uses one, and clears the other for the next.
  Mailbox mailboxes[kMaxWorkers];
  Board boards[kMaxWorkers];
};
static_assert(sizeof(Scratch) <= kScratchBytes);

/// Past its deadline, a lease starts nothing but one more turn of a sprint, and the roster closes
/// as soon as no worker is busy. If a task runs on, the others go back to work, since it may be
/// waiting for one of theirs, and pause again later. The pauses grow until tasks like those that
/// have ended, however out of step, all end within one. A task that never ends does not make them
/// grow past a millisecond.
__device__ __forceinline__ bool in_pause(u64 overtime_ns, u64 longest_ns) {
  constexpr u32 kFirstPauseLog2 = 16;  // 66 us.
  constexpr u32 kUsualPauseLog2 = 20;  // 1 ms.
  constexpr u32 kPeriodsLog2 = 2;      // A pause takes a quarter of its period.
  const auto log2 = [](u64 value) { return 63U - __clzll(static_cast<long long>(value | 1U)); };
  const u32 longest_log2 = max(kUsualPauseLog2, log2(longest_ns) + 1) + kPeriodsLog2;
  // Periods of 4, 4, 8, 16, ... first pauses, so that each but the first starts at a power of two.
  const u32 period_log2 = min(max(log2(overtime_ns), kFirstPauseLog2 + kPeriodsLog2), longest_log2);
  return (overtime_ns & ((u64{1} << period_log2) - 1)) >> (period_log2 - kPeriodsLog2) == 0;
}

}  // namespace ringlane::cuda
