// How a worker stages packets. It acquires each one's last stamp, which the host wrote after all
// that it submitted.
#pragma once

#include "backends/cuda/device/executor_cabin.cuh"

namespace ringlane::cuda {

/// A slot is read in pieces of 16 bytes. Neighbouring lanes read the two of a sector together.
inline constexpr u32 kSlotPieces = sizeof(Slot) / sizeof(uint4);
inline constexpr u32 kWarpSlots = kWarp / kSlotPieces;
/// What the crew stages with one read each.
inline constexpr u32 kCrewSlots = kCrewWarps * kWarpSlots;
static_assert(kMaxBatch == 2 * kCrewSlots);

template <Order kOrder>
__device__ __forceinline__ uint4 read_piece(u64 position, u32 piece) {
  const Slot& slot = cabin.setup.slots[position & cabin.setup.mask];
  const u64 address = __cvta_generic_to_global(reinterpret_cast<const uint4*>(&slot) + piece);
  uint4 words;
  if constexpr (kOrder == Order::acquire) {
    asm volatile("ld.acquire.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address)
                 : "memory");
  } else {
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address)
                 : "memory");
  }
  return words;
}

/// Returns false if the piece has a stamp, and it is not that of `position`.
__device__ __forceinline__ bool place_piece(const uint4& words, u64 position, u32 packet,
                                            u32 piece) {
  // An even piece is the first half of a sector, and an odd one ends in the sector's stamp.
  const bool has_stamp = piece % 2 != 0;
  u32* target =
      reinterpret_cast<u32*>(&cabin.staged[packet]) + piece / 2 * kSectorWords + piece % 2 * 4;
  target[0] = words.x;
  target[1] = words.y;
  target[2] = words.z;
  if (!has_stamp) {
    target[3] = words.w;
  }
  return !has_stamp || words.w == static_cast<u32>(position + kFirstStamp);
}

/// The calling warp stages up to kWarpSlots packets, from `first` on, with one read. Returns how
/// many in a row were whole.
__device__ __forceinline__ u32 stage(u64 position, u32 first, u32 count) {
  const u32 packet = first + lane() / kSlotPieces;
  const u32 piece = lane() % kSlotPieces;
  const u64 at = position + packet;
  const bool whole = lane() < count * kSlotPieces &&
                     place_piece(read_piece<Order::acquire>(at, piece), at, packet, piece);
  return leading_lanes(whole) / kSlotPieces;
}

/// The same for twice kWarpSlots. Nothing passes an acquire, so only the second read is one.
__device__ __forceinline__ u32 stage_double(u64 position, u32 first) {
  constexpr u32 kHalf = kSlotPieces / 2;
  const u32 packet = first + lane() / kHalf;
  const u32 piece = lane() % kHalf;
  const u64 at = position + packet;
  const uint4 front = read_piece<Order::relaxed>(at, piece);
  const uint4 back = read_piece<Order::acquire>(at, kHalf + piece);
  const bool whole =
      place_piece(front, at, packet, piece) & place_piece(back, at, packet, kHalf + piece);
  return leading_lanes(whole) / kHalf;
}

/// A crew warp's part of Instruction::Kind::fetch.
__device__ __forceinline__ void fetch_share() {
  const Instruction& order = cabin.instruction;
  const u32 warp = threadIdx.x / kWarp;
  const u32 first = warp * kWarpSlots;
  u32 whole = 0;
  if (order.slots == kMaxBatch) {
    whole = stage_double(order.position, 2 * first);
  } else if (first < order.slots) {
    whole = stage(order.position, first, order.slots - first);
  }
  if (lane() == 0) {
    cabin.whole[warp] = whole;
  }
}

/// As stage(), for the steward. The crew reads up to kCrewSlots packets, or else kMaxBatch.
__device__ __forceinline__ u32 stage_by_crew(u64 position, u32 count) {
  cabin.instruction.kind = Instruction::Kind::fetch;
  cabin.instruction.position = position;
  cabin.instruction.slots = count;
  meet(kOrderBarrier, kWorkerThreads);
  meet(kOrderBarrier, kWorkerThreads);
  const u32 each = count == kMaxBatch ? 2 * kWarpSlots : kWarpSlots;
  const u32 whole = lane() < kCrewWarps ? cabin.whole[lane()] : 0;
  const u32 full_warps = leading_lanes(whole == each);
  return full_warps * each + __shfl_sync(kAllLanes, whole, full_warps);
}

}  // namespace ringlane::cuda
