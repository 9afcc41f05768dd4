// Finds the UDP datagrams in captured link-layer frames. It trusts no byte of them.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "io/endpoint.hpp"

namespace ringlane::io {

enum class Link : std::uint8_t { ethernet, linux_cooked, linux_cooked_2, loopback, raw_ip };

struct Datagram {
  std::optional<std::uint16_t> port{};  ///< The destination. A damaged datagram may not tell.
  Endpoint sender{};
  std::span<const std::byte> payload{};
  bool damaged = false;  ///< Cut short, inconsistent, or short of a fragment. It has no payload.
};

/// Takes IPv4 and IPv6, reassembles fragments, and ignores what is not UDP. It does not verify
/// checksums, which a capture on the sending machine lacks.
class DatagramDecoder {
 public:
  /// A datagram is given up once this many other fragmented ones have begun after it. That bounds
  /// the memory at 16 MiB, and keeps a reused identification from joining an old fragment.
  static constexpr std::size_t kMaxPending = 256;

  /// Call next() until it gives nothing before adding another; `frame` must last until then.
  void add(Link link, std::span<const std::byte> frame);

  /// Gives up the datagrams that still lack fragments.
  void finish();

  std::optional<Datagram> next();

 private:
  using Bytes = std::span<const std::byte>;
  static constexpr std::size_t kMaxBytes = 65'535;
  static constexpr std::size_t kUnitBytes = 8;  // Fragments start at multiples of it.

  /// What the fragments of one datagram have in common. The ports are 0.
  struct Key {
    Endpoint from{};
    Endpoint to{};
    std::size_t identification = 0;

    bool operator==(const Key&) const = default;
  };

  struct Fragment {
    Key key{};
    std::size_t offset = 0;
    bool last = true;
    bool cut = false;  // The capture holds less than the IP header promises.
    Bytes bytes{};
  };

  struct Pending {
    Key key{};
    std::uint64_t serial = 0;
    std::vector<std::byte> bytes{};
    std::bitset<(kMaxBytes + 1) / kUnitBytes> units{};  // Those that have come.
    std::optional<std::size_t> total_bytes{};
    bool damaged = false;

    void merge(const Fragment& fragment);
    [[nodiscard]] bool whole() const;
  };

  void add_ipv4(Bytes packet);
  void add_ipv6(Bytes packet);
  void add_fragment(const Fragment& fragment);
  void add_udp(const Key& key, Bytes segment, bool damaged);
  void give_up_oldest();

  std::list<Pending> pending_;
  std::uint64_t begun_ = 0;
  std::vector<std::byte> reassembled_;
  std::deque<Datagram> ready_;
};

}  // namespace ringlane::io
