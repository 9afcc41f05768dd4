#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "io/byte_reader.hpp"
#include "io/datagrams.hpp"

struct pcap;

namespace ringlane::io {

/// The UDP datagrams of a pcap or pcapng file. Built only with libpcap.
class Capture {
 public:
  /// Reads the file's header. Throws Error if it is no capture, or one of an unknown link.
  explicit Capture(ByteReader& reader);

  /// Valid until the next call. Nothing at the end. Throws Error if a record is corrupt.
  std::optional<Datagram> next();

  [[nodiscard]] std::uint64_t records() const { return records_; }
  [[nodiscard]] bool ended_inside_record() const { return ended_inside_record_; }

 private:
  void read_record();

  ByteReader& reader_;
  std::unique_ptr<pcap, void (*)(pcap*)> handle_;
  DatagramDecoder decoder_;
  std::uint64_t records_ = 0;
  bool ended_ = false;
  bool ended_inside_record_ = false;
};

}  // namespace ringlane::io
