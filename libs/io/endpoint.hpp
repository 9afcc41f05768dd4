// The address and port at one end of a datagram.
#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ringlane::io {

struct Endpoint {
  std::array<std::byte, 16> address{};  ///< IPv6, or IPv4 in its mapped form.
  std::uint16_t port = 0;

  /// `address` has 4 or 16 bytes, in the network's order.
  static Endpoint of(std::span<const std::byte> address, std::uint16_t port = 0);
  /// For AF_INET or AF_INET6.
  static Endpoint of(const sockaddr* address);
  /// "ADDRESS", "ADDRESS:PORT" or "[IPV6]:PORT", in numbers. Without a port, that is 0.
  static std::optional<Endpoint> parse(const std::string& text);

  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;
};

/// "127.0.0.1:5000" or "[::1]:5000".
std::string to_string(const Endpoint& endpoint);

/// Digits only. Nothing for other text; throws Error for a number above 65,535.
std::optional<std::uint16_t> parse_port(std::string_view text);

}  // namespace ringlane::io
