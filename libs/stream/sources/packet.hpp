#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <ringlane/stream/producer.hpp>
#include <span>

#include "io/endpoint.hpp"

namespace ringlane::stream::detail {

/// What an input gives.
struct Packet {
  std::span<const std::byte> bytes{};  ///< As much of it as was kept.
  std::size_t size = 0;                ///< As it was sent.
  std::optional<Drop> fault{};         ///< The input has found that it is to be dropped.
  std::optional<Page> page{};          ///< The claimed page at whose start it already lies.
  bool ring_was_full = false;          ///< A page was asked for, and there was none.
  io::Endpoint sender{};               ///< Of a datagram.
  std::optional<std::chrono::duration<double>> captured{};  ///< Its time in a capture.
};

}  // namespace ringlane::stream::detail
