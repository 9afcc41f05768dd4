// Making packets and laying them in slots, on the host.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "executor/protocol/operands.hpp"

namespace ringlane::detail {

using abi::Op;
using abi::Order;
using abi::Packet;
using abi::Slot;
using abi::u32;
using abi::u64;
using abi::u8;

/// For the packet that ends a task, unless the task asks for less.
inline constexpr u8 kEndsTask = abi::kLast | abi::kReleaseSystem;

inline Packet make_packet(Op op, u8 flags = 0) {
  Packet packet{};
  packet.op = op;
  packet.flags = flags;
  return packet;
}

template <class Operands>
Packet make_packet(Op op, const Operands& operands, u8 flags = 0) {
  static_assert(sizeof operands <= abi::kPayloadBytes);
  Packet packet = make_packet(op, flags);
  std::memcpy(packet.payload, &operands, sizeof operands);
  return packet;
}

/// Starts one strand.
inline Packet make_fork(const Slot* strand, bool poisoned = false, u8 flags = 0) {
  return make_packet(Op::fork, protocol::Fork{strand, nullptr, 1, poisoned ? 1U : 0U, {{0, 1}}},
                     flags);
}

/// Appends packets that write `size` bytes, rounded up to whole words, to the device.
inline void add_patches(std::vector<Packet>& packets, void* address, const void* bytes,
                        std::size_t size) {
  using protocol::Patch;
  for (std::size_t done = 0; done < size; done += sizeof(Patch::words)) {
    const std::size_t piece = std::min(size - done, sizeof(Patch::words));
    Patch patch{static_cast<u64*>(address) + done / sizeof(u64),
                (piece + sizeof(u64) - 1) / sizeof(u64),
                {}};
    std::memcpy(patch.words, static_cast<const std::byte*>(bytes) + done, piece);
    packets.push_back(make_packet(Op::store, patch));
  }
}

inline u32 stamp_of(u64 position) { return static_cast<u32>(position + abi::kFirstStamp); }

inline void write_sector(Slot& slot, const Packet& packet, u32 sector) {
  constexpr std::size_t kBytes = sizeof(u32) * abi::kSectorWords;
  std::memcpy(slot.sectors[sector].words, reinterpret_cast<const u8*>(&packet) + sector * kBytes,
              kBytes);
}

/// Each stamp releases its sector, and all that the submitter did before, to the executor's fetch.
[[gnu::always_inline]] inline void write_slot(Slot& slot, const Packet& packet, u64 position) {
#pragma GCC unroll 4
  for (u32 sector = 0; sector < abi::kSectors; ++sector) {
    write_sector(slot, packet, sector);
    abi::store<Order::release>(&slot.sectors[sector].stamp, stamp_of(position));
  }
}

inline Packet read_slot(const Slot& slot) {
  constexpr std::size_t kBytes = sizeof(u32) * abi::kSectorWords;
  Packet packet;
  for (u32 sector = 0; sector < abi::kSectors; ++sector) {
    std::memcpy(reinterpret_cast<u8*>(&packet) + sector * kBytes, slot.sectors[sector].words,
                kBytes);
  }
  return packet;
}

}  // namespace ringlane::detail
