// A worker's shared memory, through which its steward instructs its crew.
#pragma once

#include <cstddef>

#include "backends/cuda/device/executor_abi.hpp"
#include "executor/protocol/operands.hpp"

namespace ringlane::cuda {

using namespace protocol;

inline constexpr u32 kWarp = 32;
inline constexpr u32 kAllLanes = 0xffffffff;
inline constexpr u32 kCrewThreads = kCrewWarps * kWarp;
inline constexpr u32 kPacketPieces = sizeof(Packet) / sizeof(uint4);
inline constexpr u32 kMaxBatch = 8 * kCrewWarps;
inline constexpr u32 kBatchWords = (kMaxBatch + kWarp - 1) / kWarp;
inline constexpr u32 kMaxArgumentBytes = 4096;
static_assert(kMaxBatch <= kStrandOverrun);

inline constexpr u32 kOrderBarrier = 0;  // The whole worker, before and after each order.
inline constexpr u32 kSpanBarrier = 15;  // The warps that an order uses, between its tasks.

/// Through which a worker shares a run of tasks with others. In device memory.
struct Board {
  /// The low half counts the gang's arrivals between tasks. The high half, once it is not 0, is the
  /// number of tasks after which the gang stops.
  alignas(128) u64 arrivals;
  alignas(128) u64 departures;
  alignas(128) Packet packets[kMaxBatch];
};

struct Instruction {
  enum class Kind : u32 {
    fetch,     // Stage packets from `position`.
    post,      // Put staged packets on the board.
    copy,      // Stage the packets on a gang's board.
    lone,      // Run the first staged kernel, which is one flat block.
    sequence,  // Run staged kernels one after another, alone or as one of a gang.
    bundles,   // Run a woven lane's.
    parallel,  // Run staged one-block kernels of one size, side by side.
    leave,
  };

  Kind kind;
  u32 first;
  u32 end;
  u32 slots;       // fetch: how many.
  u32 flags;       // Of the tasks that it runs.
  u32 warps;       // sequence, bundles: how many take part.
  u32 team_bytes;  // parallel: each team's share of the arena.
  u32 rank;        // sequence: this worker's place in the gang, whose owner is 0.
  u32 gang;        // sequence: how many workers run it.
  Board* board;    // post, copy, sequence: the gang's owner's.
  u64 position;    // Of staged packet 0.
  u64 ready_ns;
};

/// A worker's shared memory.
struct Cabin {
  Packet staged[kMaxBatch + 1];  // The crew looks one ahead.
  alignas(16) u8 large_arguments[kMaxArgumentBytes];
  LaneSetup setup;
  Instruction instruction;
  u32 arena_bytes;
  u32 turnaround_cycles;  // These two: see sprint().
  u32 burst;
  u32 whole[kCrewWarps];  // fetch: how many whole packets each warp found.

  /// One past the last staged packet that has started. In parallel, the teams' tickets.
  u32 started;
  /// No staged packet from this one on may start.
  u32 gate;
  static constexpr u32 kOpen = ~0U;
  static constexpr u32 kShutting = 0;
  /// sequence: one past the last that has ended, with kOver once the order has.
  u32 finished;
  static constexpr u32 kOver = 1U << 31U;
  /// bundles: the waits before this staged packet are met.
  u32 cleared;
  /// bundles: some warp is reporting the staged packets before this one, or has.
  u32 reported;
  /// parallel: a bit for each that has ended.
  u32 ended[kBatchWords];
  u32 tickets[kMaxTeams];
  /// sequence, in a lane that takes times: when each task started, and so the one before ended.
  u64 starts_ns[kMaxBatch + 1];
};
static_assert(sizeof(Cabin) + kArenaAlignment <= kWorkerSharedBytes);

static __shared__ Cabin cabin;
extern __shared__ __align__(kArenaAlignment) u8 ringlane_arena[];

__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ u64 global_time() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

__device__ __forceinline__ u32 cycles() { return static_cast<u32>(clock()); }

__device__ __forceinline__ void idle_until(u32 start_cycles, u32 later_cycles) {
  while (cycles() - start_cycles < later_cycles) {
  }
}

__device__ __forceinline__ void meet(u32 barrier, u32 threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Quicker, for a warp whose lanes are known to be together.
__device__ __forceinline__ void meet_together(u32 barrier, u32 threads) {
  asm volatile("barrier.sync.aligned %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// The same, and returns whether all who met said yes.
__device__ __forceinline__ bool meet_and_agree(u32 barrier, u32 threads, bool yes) {
  u32 all = yes ? 1 : 0;
  asm volatile(
      "{ .reg .pred vote; setp.ne.u32 vote, %0, 0;"
      " barrier.red.and.aligned.pred vote, %1, %2, vote; selp.u32 %0, 1, 0, vote; }"
      : "+r"(all)
      : "r"(barrier), "r"(threads)
      : "memory");
  return all != 0;
}

__device__ __forceinline__ u32 lane() { return threadIdx.x % kWarp; }

/// For how many lanes in a row, from the first, the condition holds.
__device__ __forceinline__ u32 leading_lanes(bool condition) {
  return __clz(__brev(~__ballot_sync(kAllLanes, condition)));
}

__device__ __forceinline__ u32 warp_max(u32 value) {
  for (u32 step = kWarp / 2; step != 0; step /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

/// The crew and the steward talk through these two. Neither needs a fence: a barrier has ordered
/// what the crew wrote before it tells, and a multiprocessor performs its accesses in order from
/// there.
__device__ __forceinline__ void tell(u32* word, u32 value) {
  asm volatile("st.volatile.shared.u32 [%0], %1;" ::"r"(shared_address(word)), "r"(value)
               : "memory");
}
__device__ __forceinline__ u32 hear(const u32* word) {
  u32 value;
  asm volatile("ld.volatile.shared.u32 %0, [%1];"
               : "=r"(value)
               : "r"(shared_address(word))
               : "memory");
  return value;
}

inline constexpr u32 kExactDividends = 1U << 20U;

/// Exact below kExactDividends, and several times quicker than dividing integers.
__device__ __forceinline__ u32 quotient(u32 dividend, u32 divisor) {
  return __float2uint_rz(__fdividef(__uint2float_rn(dividend) + 0.5F, __uint2float_rn(divisor)));
}

__device__ __forceinline__ u32 warps_of(const Packet& packet) {
  return (packet.threads + kWarp - 1) / kWarp;
}
__device__ __forceinline__ u32 blocks_of(const Packet& packet) {
  return packet.grid_x * packet.grid_y * packet.grid_z;
}
__device__ __forceinline__ u32 team_bytes_of(const Packet& packet) {
  return (packet.shared_units * kSharedUnitBytes + kArenaAlignment - 1) & ~(kArenaAlignment - 1);
}

/// How many blocks fit side by side in `warps`.
__device__ __forceinline__ u32 teams_in(u32 warps, u32 team_warps, u32 team_bytes) {
  const u32 teams = min(quotient(warps, team_warps), kMaxTeams);
  return team_bytes == 0 ? teams : min(teams, quotient(cabin.arena_bytes, team_bytes));
}

/// A packet's last 16 bytes, which one load brings.
struct Header {
  uint4 words;

  __device__ __forceinline__ explicit Header(u32 packet)
      : words(reinterpret_cast<const uint4*>(&cabin.staged[packet])[kPacketPieces - 1]) {}

  __device__ __forceinline__ Op op() const { return static_cast<Op>(words.x); }
  __device__ __forceinline__ u8 flags() const { return words.x >> 8U; }
  __device__ __forceinline__ u32 threads() const { return words.z >> 16U; }
  __device__ __forceinline__ bool has(u8 flag) const { return (words.x & u32{flag} << 8U) != 0; }
  __device__ __forceinline__ u32 entry() const { return words.x >> 16U; }
  __device__ __forceinline__ bool uses_arena() const { return (words.w & 0xffffU) != 0; }
  __device__ __forceinline__ Bundle bundle() const { return Bundle::unpack(words.w >> 16U); }
  /// Whether the operation, the flags and the block's extents agree.
  __device__ __forceinline__ bool has_block_of(const Header& other) const {
    return ((words.x ^ other.words.x) << 16U | (words.y ^ other.words.y) |
            (words.z ^ other.words.z)) == 0;
  }
  /// Whether the shared memory does too.
  __device__ __forceinline__ bool has_shape_of(const Header& other) const {
    return has_block_of(other) & ((words.w ^ other.words.w) << 16U == 0);
  }
};
static_assert(offsetof(Packet, op) == sizeof(Packet) - sizeof(uint4));

/// The release that a task's flags ask for, of all that the crew has told of.
__device__ __forceinline__ void release_as(u8 flags) {
  if ((flags & kReleaseSystem) != 0) {
    fence_before<Order::release_system>();
  } else if ((flags & kReleaseDevice) != 0) {
    fence_before<Order::release>();
  }
}

__device__ __forceinline__ PacketTimes& times_of(u32 packet) {
  return cabin.setup.times[(cabin.instruction.position + packet) & cabin.setup.mask];
}

}  // namespace ringlane::cuda
