#pragma once

#include <array>
#include <atomic>
#include <ringlane/stream/statistics.hpp>

namespace ringlane::stream::detail {

/// What a pipeline's producers count. Any thread may read and add.
struct alignas(64) PacketCounts {
  void drop(Drop cause, std::uint64_t packets) {
    drops.at(static_cast<std::size_t>(cause)) += packets;
  }

  std::atomic<std::uint64_t> offered{0};
  std::atomic<std::uint64_t> passed_over{0};  ///< Of those offered.
  std::atomic<std::uint64_t> missing{0};
  std::array<std::atomic<std::uint64_t>, kDrops.size()> drops{};
};

}  // namespace ringlane::stream::detail
