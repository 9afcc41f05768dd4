// Staging packets: from a ring's slots, from device memory, and from a run's first worker.
#pragma once

#include "backends/cuda/device/worker.cuh"

namespace ringlane::executor {

/// A slot is read in pieces of 16 bytes. Neighbouring lanes read the two of a sector together.
inline constexpr u32 kSlotPieces = sizeof(abi::Slot) / sizeof(uint4);
inline constexpr u32 kWarpSlots = kWarpThreads / kSlotPieces;

/// Consecutive slots of a ring. Their pieces are numbered from the first one's.
struct SlotRange {
  const abi::Slot* slots;
  u32 mask;
  u32 position;  // Of the first, modulo 2^32 like a stamp.

  template <Order kOrder>
  __device__ __forceinline__ uint4 read(u32 piece) const {
    const abi::Slot& slot = slots[(position + piece / kSlotPieces) & mask];
    return load_piece<kOrder>(reinterpret_cast<const uint4*>(&slot) + piece % kSlotPieces);
  }

  /// Puts the piece in its staged packet. Returns false if it has a stamp, and that is wrong.
  __device__ __forceinline__ bool stage(u32 piece, const uint4& words) const {
    // An even piece is the first half of a sector, and an odd one ends in the sector's stamp.
    const u32 packet = piece / kSlotPieces;
    const bool has_stamp = piece % 2 != 0;
    u32* const target = reinterpret_cast<u32*>(&worker.staged[packet]) +
                        piece % kSlotPieces / 2 * abi::kSectorWords + piece % 2 * 4;
    target[0] = words.x;
    target[1] = words.y;
    target[2] = words.z;
    if (!has_stamp) {
      target[3] = words.w;
    }
    return !has_stamp || words.w == position + packet + abi::kFirstStamp;
  }
};

/// The first warp stages up to kWarpSlots packets with one read, which acquires what their
/// submitter wrote. Returns how many in a row are whole.
__device__ __forceinline__ u32 fetch_few(const SlotRange& range, u32 slots) {
  const bool is_whole =
      lane() < slots * kSlotPieces && range.stage(lane(), range.read<Order::acquire>(lane()));
  return leading_lanes(is_whole) / kSlotPieces;
}

/// The same for the whole worker and `count` packets, a multiple of kWarpSlots. Out of line, so
/// that its loads have the registers to themselves.
__device__ __noinline__ u32 fetch_many(const SlotRange range, u32 count) {
  constexpr u32 kLoads = 4;  // That a thread has in flight.
  if (threadIdx.x == 0) {
    worker.count = count;
  }
  sync_worker();
  const u32 pieces = count * kSlotPieces;
  for (u32 first = threadIdx.x; first < pieces; first += kLoads * blockDim.x) {
    // No load passes an acquire, so only the last is one.
    uint4 words[kLoads];
#pragma unroll
    for (u32 load = kLoads; load-- > 0;) {
      if (const u32 piece = first + load * blockDim.x; piece < pieces) {
        words[load] =
            load == 0 ? range.read<Order::acquire>(piece) : range.read<Order::relaxed>(piece);
      }
    }
#pragma unroll
    for (u32 load = 0; load < kLoads; ++load) {
      if (const u32 piece = first + load * blockDim.x; piece < pieces) {
        if (const u32 whole = leading_lanes(range.stage(piece, words[load])); whole == lane()) {
          atomicMin(&worker.count, piece / kSlotPieces);
        }
      }
    }
  }
  sync_worker();
  const u32 whole = worker.count;
  sync_worker();
  return whole;
}

/// The whole worker stages packets that are complete in device memory.
__device__ __forceinline__ void copy_in(const Packet* packets, u32 count) {
  const auto* source = reinterpret_cast<const uint4*>(packets);
  auto* const target = reinterpret_cast<uint4*>(worker.staged);
#pragma unroll 4
  for (u32 piece = threadIdx.x; piece < count * kPacketPieces; piece += blockDim.x) {
    target[piece] = __ldcg(source + piece);
  }
  sync_worker();
}

// The first worker passes each batch on through RunState. The others poll its *head*, where every
// 16 bytes hold three words of the first packets and a stamp: the batch's number and its size. So a
// short batch takes one read, and the rest of a longer one a second.
//
// The head is rewritten only after all workers have arrived at the end of the last batch. Nothing
// is released with it: what the first worker has acquired is in the L2 cache or the host's memory,
// and the acquiring poll empties the others' L1 caches.

inline constexpr u32 kHeadPackets = 2;
inline constexpr u32 kHeadLanes = (kHeadPackets * sizeof(Packet) / sizeof(u32) + 2) / 3;
inline constexpr u32 kCountBits = 9;
static_assert(kMaxBatch < 1U << kCountBits);

__device__ __forceinline__ void send_batch(RunState& state, RunState::Counters& counters,
                                           u32 number, u32 count) {
  if (count > kHeadPackets) {
    for (u32 piece = threadIdx.x; piece < count * kPacketPieces; piece += blockDim.x) {
      store_piece(reinterpret_cast<uint4*>(state.batch) + piece,
                  reinterpret_cast<const uint4*>(worker.staged)[piece]);
    }
    sync_worker();
  }
  if (threadIdx.x < kHeadLanes) {
    if (count > kHeadPackets) {
      abi::fence_before<Order::release>();
    }
    const u32* words = reinterpret_cast<const u32*>(worker.staged) + 3 * lane();
    store_piece(counters.head[lane()],
                {words[0], words[1], words[2], number << kCountBits | count});
  }
  __syncwarp();
}

/// Returns the batch's size.
__device__ __forceinline__ u32 receive_batch(const RunState& state,
                                             const RunState::Counters& counters, u32 number) {
  if (threadIdx.x < kWarpThreads) {
    const u32 piece = min(lane(), kHeadLanes - 1);
    uint4 words;
    do {
      words = load_piece<Order::acquire>(counters.head[piece]);
    } while (!__all_sync(kAllLanes, (words.w ^ number << kCountBits) >> kCountBits == 0));
    u32* const target = reinterpret_cast<u32*>(worker.staged) + 3 * piece;
    target[0] = words.x;
    target[1] = words.y;
    target[2] = words.z;
    worker.count = words.w % (1U << kCountBits);
  }
  sync_worker();
  const u32 count = worker.count;
  if (count > kHeadPackets) {
    copy_in(state.batch, count);
  }
  return count;
}

}  // namespace ringlane::executor
