#include "io/endpoint.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <ringlane/error.hpp>

namespace ringlane::io {
namespace {

constexpr std::size_t kIpv4Bytes = 4;
constexpr std::array<std::byte, 12> kMappedPrefix{
    {{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, std::byte{0xFF}, std::byte{0xFF}}};

std::optional<Endpoint> parse_address(std::string text, std::uint16_t port) {
  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  }
  std::array<std::byte, sizeof(in6_addr)> bytes{};
  if (inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) {
    return Endpoint::of(std::span{bytes}.first(kIpv4Bytes), port);
  }
  if (inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) {
    return Endpoint::of(bytes, port);
  }
  return std::nullopt;
}

}  // namespace

Endpoint Endpoint::of(std::span<const std::byte> address, std::uint16_t port) {
  Endpoint endpoint{.port = port};
  std::ranges::copy(kMappedPrefix, endpoint.address.begin());
  std::ranges::copy_backward(address, endpoint.address.end());
  return endpoint;
}

Endpoint Endpoint::of(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    const auto* six = reinterpret_cast<const sockaddr_in6*>(address);
    return of(std::as_bytes(std::span(&six->sin6_addr, 1)), ntohs(six->sin6_port));
  }
  const auto* four = reinterpret_cast<const sockaddr_in*>(address);
  return of(std::as_bytes(std::span(&four->sin_addr, 1)), ntohs(four->sin_port));
}

std::optional<Endpoint> Endpoint::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (const auto whole = parse_address(text, 0); whole || colon == std::string::npos) {
    return whole;
  }
  const std::optional<std::uint16_t> port = parse_port(text.substr(colon + 1));
  return port ? parse_address(text.substr(0, colon), *port) : std::nullopt;
}

std::string to_string(const Endpoint& endpoint) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), endpoint.address.begin())) {
    inet_ntop(AF_INET, &endpoint.address[kMappedPrefix.size()], text.data(), text.size());
    return fmt::format("{}:{}", text.data(), endpoint.port);
  }
  inet_ntop(AF_INET6, endpoint.address.data(), text.data(), text.size());
  return fmt::format("[{}]:{}", text.data(), endpoint.port);
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  std::uint16_t port = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), port).ec != std::errc{}) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{} is not a port: they go up to 65535", text));
  }
  return port;
}

}  // namespace ringlane::io
