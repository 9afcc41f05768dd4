// What the executor's workers share. It lives in device memory, and outlasts leases.
#pragma once

#include "executor/protocol/operands.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): nvcc compiles this for the device.
namespace ringlane::protocol {

inline constexpr u32 kMaxWorkers = 63;
inline constexpr u32 kGroupLanes = 32;
inline constexpr u32 kLaneGroups = 64;
inline constexpr u32 kMaxLanes = kGroupLanes * kLaneGroups;
inline constexpr u32 kPriorities = 3;
inline constexpr u32 kStrandPriority = 1;
/// The host admits no more graphs than could ever have this many strands ready at once.
inline constexpr u64 kMaxReadyStrands = (u64{1} << 21U) - u64{2} * kMaxLanes;
inline constexpr u32 kMaxEntries = 4096;
/// On a GPU, a kernel that does nothing.
inline constexpr u32 kEmptyEntry = 0;

enum class Phase : u8 {
  vacant,
  idle,      // Nobody holds it, and it had no packet.
  blocked,   // Nobody holds it, and Lane::wait was not met.
  lent,      // Unordered. Its holder is running a task, and anyone may take the next.
  checking,  // A scan is looking at it.
  offered,   // It is among the Offers.
  running,   // Ordered. Its holder is running a task, and will read the ring afresh.
  open,      // Its holder may start packets that it read earlier.
};

/// A lane's lock, which also tells the host how far the lane has come. To withdraw a packet, the
/// host spoils its stamp and then waits for a Turn that is not open, or that is a later one. The
/// packet has started if that Turn's position is past it, and otherwise never will.
struct Turn {
  static constexpr u32 kEpochShift = 8;
  static constexpr u32 kPositionShift = 32;

  u64 bits;

  [[nodiscard]] RINGLANE_DEVICE Phase phase() const { return static_cast<Phase>(bits); }
  /// Modulo 2^32.
  [[nodiscard]] RINGLANE_DEVICE u32 position() const { return bits >> kPositionShift; }
  [[nodiscard]] RINGLANE_DEVICE Turn next(Phase new_phase, u64 new_position) const {
    const u32 epoch = (static_cast<u32>(bits) >> kEpochShift) + 1;
    return {new_position << kPositionShift | u32{epoch << kEpochShift} |
            static_cast<u8>(new_phase)};
  }
};

/// Whoever put `turn` in its present phase owns the rest, and hands it on by a release of `turn` or
/// of an offer. Anyone may replace a turn that is idle, blocked or lent.
struct alignas(128) Lane {
  u64 turn;
  u64 position;   // Of the next packet.
  u64 active_ns;  // When it last ran one.
  u64 revision;   // Control::revision when a scan last woke it.
  LaneSetup setup;
  Wait wait;
};

/// Work that is ready, first in, first out, for any worker to take. It is never full.
struct Offers {
  struct alignas(128) Ring {
    Work* entries;  // 0 where empty.
    u64 mask;
    u64 head;
    u64 tail;
  };

  alignas(128) u64 unclaimed[kPriorities];  // Signed: workers that lose a race take it below 0.
  Ring rings[kPriorities];
};

/// In pinned host memory.
struct Control {
  // The host writes these.
  alignas(128) u64 probe;  // Grows to ask whether the executor has anything left to do.
  u64 revision;            // Grows when the host has rewritten packets: blocked lanes look again.
  u64 stay;                // While not 0, a user's stream waits for a task, and leases do not end.

  // The device writes these.
  alignas(128) u64 quiet;                  // The last probe after which there was nothing to do.
  alignas(128) u32 round_ns[kMaxEntries];  // How long each kernel's blocks took when last seen.
};

/// Who is doing what. On a GPU, each lease has its own.
struct Roster {
  static constexpr u64 kClosed = u64{1} << kMaxWorkers;

  /// Workers that hold work. kClosed replaces it only when it is 0, and then everyone leaves.
  alignas(128) u64 busy;
  u64 spells;  // How many times a worker has stopped being busy.
  /// Workers that are running and not asleep.
  alignas(128) u64 present;
};

struct State {
  Control* control;
  alignas(128) u64 groups;  // How many of `occupied` were ever used, as a mask.
  u64 occupied[kLaneGroups];
  Offers offers;
  Lane lanes[kMaxLanes];
};

RINGLANE_DEVICE Work lane_work(u32 lane) { return Work{lane} << kTagBits | kLaneTag; }

RINGLANE_DEVICE Work strand_work(const Slot* first, bool poisoned) {
  return reinterpret_cast<Work>(first) | (poisoned ? kPoisonTag : 0);
}

RINGLANE_DEVICE u32 count_bits(u64 mask) {
#ifdef __CUDA_ARCH__
  return __popcll(mask);
#else
  return __builtin_popcountl(mask);
#endif
}

/// The mask must not be 0.
RINGLANE_DEVICE u32 lowest_bit(u64 mask) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(mask)) - 1;
#else
  return __builtin_ctzl(mask);
#endif
}

}  // namespace ringlane::protocol
// NOLINTEND(modernize-avoid-c-arrays)
