#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "io/byte_reader.hpp"
#include "io/datagrams.hpp"

namespace ringlane::io {

/// The UDP datagrams of a pcap or pcapng file. libpcap is of no use here: it refuses a pcapng whose
/// interfaces differ in their link or their snapshot length.
class Capture {
 public:
  /// Reads the file's header. Throws Error if it is no capture, or a pcap of an unknown link.
  explicit Capture(ByteReader& reader);

  /// Valid until the next call. Nothing at the end. Throws Error if a record is corrupt.
  std::optional<Datagram> next();

  /// Of the last record that was read, by the capturing machine's clock.
  [[nodiscard]] std::chrono::duration<double> time() const { return time_; }
  [[nodiscard]] std::uint64_t records() const { return records_; }
  [[nodiscard]] bool ended_inside_record() const { return ended_inside_record_; }
  /// The type of a link that is not read, if a pcapng's records on it were skipped.
  [[nodiscard]] std::optional<std::uint32_t> skipped_link() const { return skipped_link_; }

 private:
  using Bytes = std::span<const std::byte>;

  struct Interface {
    std::uint32_t link_type = 0;
    double tick_seconds = 1e-6;
  };

  void read_pcap_header();
  /// These two return false at the end of the file.
  bool read_pcap_record();
  bool read_pcapng_block();
  void add_interface(Bytes body);
  void add_packet_block(std::uint32_t type, Bytes body);
  void add_record(const Interface& interface, Bytes frame);

  /// The next `count` bytes, or nothing if the file ends first.
  std::optional<Bytes> peek_whole(std::size_t count);
  /// In the file's byte order. Throws Error if `bytes` ends first.
  [[nodiscard]] std::uint32_t number(Bytes bytes, std::size_t at, std::size_t width = 4) const;
  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuse_record(std::string_view cause) const;

  ByteReader& reader_;
  DatagramDecoder decoder_;
  bool pcapng_ = false;
  bool big_endian_ = false;
  std::size_t record_header_bytes_ = 16;  // Of a pcap.
  std::vector<Interface> interfaces_;
  std::chrono::duration<double> time_{};
  std::uint64_t records_ = 0;
  std::optional<std::uint32_t> skipped_link_;
  bool ended_ = false;
  bool ended_inside_record_ = false;
};

/// Names the type of link, and those that are read.
std::string describe_unread_link(std::uint32_t type);

}  // namespace ringlane::io
