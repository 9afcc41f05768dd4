// Laying packets in a ring's slots, and reading them back, on the host.
#pragma once

#include <cstddef>
#include <cstring>
#include <ringlane/device/atomic.hpp>

namespace ringlane::executor {

inline constexpr std::size_t kSectorBytes = sizeof(abi::u32) * abi::kSectorWords;

constexpr abi::u32 stamp_of(abi::u64 position) {
  return static_cast<abi::u32>(position + abi::kFirstStamp);
}

/// `bytes` are a packet's. Each stamp releases its sector, and all that the submitter did before,
/// to the executor's fetch. The last is stored with `kLastOrder`.
template <abi::Order kLastOrder = abi::Order::release>
[[gnu::always_inline]] inline void write_slot(abi::Slot& slot, const void* bytes,
                                              abi::u64 position) {
#pragma GCC unroll 4
  for (abi::u32 sector = 0; sector < abi::kSectors; ++sector) {
    std::memcpy(slot.sectors[sector].words,
                static_cast<const std::byte*>(bytes) + sector * kSectorBytes, kSectorBytes);
    if (sector + 1 < abi::kSectors) {
      abi::store<abi::Order::release>(&slot.sectors[sector].stamp, stamp_of(position));
    } else {
      abi::store<kLastOrder>(&slot.sectors[sector].stamp, stamp_of(position));
    }
  }
}

/// Returns false unless the slot holds the whole packet of this position.
inline bool read_slot(const abi::Slot& slot, abi::u64 position, abi::Packet& packet) {
  for (const abi::Slot::Sector& sector : slot.sectors) {
    if (abi::load<abi::Order::acquire>(&sector.stamp) != stamp_of(position)) {
      return false;
    }
  }
  for (abi::u32 sector = 0; sector < abi::kSectors; ++sector) {
    std::memcpy(reinterpret_cast<std::byte*>(&packet) + sector * kSectorBytes,
                slot.sectors[sector].words, kSectorBytes);
  }
  return true;
}

}  // namespace ringlane::executor
