// The formats are those of the IETF's drafts draft-ietf-opsawg-pcap and draft-ietf-opsawg-pcapng.
#include "io/capture.hpp"

#include <fmt/core.h>

#include <cmath>
#include <ringlane/error.hpp>

namespace ringlane::io {
namespace {

constexpr std::uint32_t kMicrosecondMagic = 0xA1B2C3D4;
constexpr std::uint32_t kNanosecondMagic = 0xA1B23C4D;
constexpr std::uint32_t kPatchedMagic = 0xA1B2CD34;  // Its records' headers have 24 bytes.
constexpr std::uint32_t kByteOrderMagic = 0x1A2B3C4D;

constexpr std::uint32_t kSectionBlock = 0x0A0D0D0A;
constexpr std::uint32_t kInterfaceBlock = 1;
constexpr std::uint32_t kObsoletePacketBlock = 2;
constexpr std::uint32_t kSimplePacketBlock = 3;
constexpr std::uint32_t kEnhancedPacketBlock = 6;

constexpr std::size_t kPcapHeaderBytes = 24;
constexpr std::size_t kEmptyBlockBytes = 12;  // Its type, and its length twice.
// Far above what capturing programs write, so a longer record is corrupt.
constexpr std::size_t kMaxRecordBytes = std::size_t{1} << 20U;
constexpr std::size_t kMaxBlockBytes = std::size_t{16} << 20U;

/// By tcpdump.org's LINKTYPE numbers.
std::optional<Link> link_of(std::uint32_t type) {
  switch (type) {
    case 1:
      return Link::ethernet;
    case 113:
      return Link::linux_cooked;
    case 276:
      return Link::linux_cooked_2;
    case 0:
    case 108:
      return Link::loopback;
    case 12:
    case 101:
    case 228:
    case 229:
      return Link::raw_ip;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::string describe_unread_link(std::uint32_t type) {
  const bool wireless = type == 105 || type == 127;
  return fmt::format(
      "a link of type {}{}; the links read are Ethernet, Linux cooked, loopback and raw IP", type,
      wireless ? " (802.11)" : "");
}

Capture::Capture(ByteReader& reader) : reader_(reader) {
  const Bytes start = reader_.peek(kPcapHeaderBytes);
  if (start.size() >= 2 && start[0] == std::byte{0x1F} && start[1] == std::byte{0x8B}) {
    refuse("is compressed; pipe it through zcat into pcap:-");
  }
  if (start.size() < kPcapHeaderBytes) {
    refuse("is not a pcap or pcapng capture: it is too short");
  }
  pcapng_ = number(start, 0) == kSectionBlock;
  if (!pcapng_) {
    read_pcap_header();
  }
}

void Capture::read_pcap_header() {
  const Bytes header = reader_.read(kPcapHeaderBytes);
  big_endian_ = header[0] == std::byte{0xA1};
  const std::uint32_t magic = number(header, 0);
  if (magic != kMicrosecondMagic && magic != kNanosecondMagic && magic != kPatchedMagic) {
    refuse("is not a pcap or pcapng capture: it does not start like either");
  }
  const std::uint32_t link_type = number(header, 20) & 0xFFFFU;
  if (!link_of(link_type)) {
    refuse("was captured on " + describe_unread_link(link_type));
  }
  interfaces_ = {{link_type, magic == kNanosecondMagic ? 1e-9 : 1e-6}};
  record_header_bytes_ += magic == kPatchedMagic ? 8 : 0;
}

std::optional<Datagram> Capture::next() {
  std::optional<Datagram> datagram = decoder_.next();
  while (!datagram && !ended_) {
    ended_ = !(pcapng_ ? read_pcapng_block() : read_pcap_record());
    if (ended_) {
      decoder_.finish();
    }
    datagram = decoder_.next();
  }
  return datagram;
}

bool Capture::read_pcap_record() {
  const std::optional<Bytes> header = peek_whole(record_header_bytes_);
  if (!header) {
    return false;
  }
  const std::size_t captured_bytes = number(*header, 8);
  if (captured_bytes > kMaxRecordBytes) {
    refuse_record(fmt::format("the next claims {} bytes", captured_bytes));
  }
  if (!peek_whole(record_header_bytes_ + captured_bytes)) {
    return false;
  }
  const Bytes record = reader_.read(record_header_bytes_ + captured_bytes);
  const Interface& interface = interfaces_.front();
  time_ = decltype(time_)(number(record, 0) + number(record, 4) * interface.tick_seconds);
  add_record(interface, record.last(captured_bytes));
  return true;
}

bool Capture::read_pcapng_block() {
  const std::optional<Bytes> start = peek_whole(kEmptyBlockBytes);
  if (!start) {
    return false;
  }
  const std::uint32_t type = number(*start, 0);
  if (type == kSectionBlock) {  // Each section has its own byte order and interfaces.
    big_endian_ = (*start)[8] == std::byte{0x1A};
    interfaces_.clear();
    if (number(*start, 8) != kByteOrderMagic) {
      refuse_record("a section does not give its byte order");
    }
  }
  const std::size_t size_bytes = number(*start, 4);
  if (size_bytes < kEmptyBlockBytes || size_bytes > kMaxBlockBytes || size_bytes % 4 != 0) {
    refuse_record(fmt::format("a block claims {} bytes", size_bytes));
  }
  if (!peek_whole(size_bytes)) {
    return false;
  }
  const Bytes block = reader_.read(size_bytes);
  if (number(block, size_bytes - 4) != size_bytes) {
    refuse_record("a block's two lengths differ");
  }
  const Bytes body = block.subspan(8, size_bytes - kEmptyBlockBytes);
  if (type == kInterfaceBlock) {
    add_interface(body);
  } else if (type == kEnhancedPacketBlock || type == kSimplePacketBlock ||
             type == kObsoletePacketBlock) {
    add_packet_block(type, body);
  }
  return true;
}

void Capture::add_interface(Bytes body) {
  constexpr std::uint32_t kResolutionOption = 9;
  constexpr std::uint32_t kPowerOfTwo = 0x80;
  Interface interface{.link_type = number(body, 0, 2)};
  for (std::size_t at = 8; at + 4 < body.size(); at += 4 + (number(body, at + 2, 2) + 3) / 4 * 4) {
    if (number(body, at, 2) == kResolutionOption) {
      const std::uint32_t resolution = number(body, at + 4, 1);
      const double base = (resolution & kPowerOfTwo) != 0 ? 0.5 : 0.1;
      interface.tick_seconds = std::pow(base, resolution & ~kPowerOfTwo);
    }
  }
  interfaces_.push_back(interface);
}

void Capture::add_packet_block(std::uint32_t type, Bytes body) {
  const bool simple = type == kSimplePacketBlock;
  const std::size_t index = simple ? 0 : number(body, 0, type == kEnhancedPacketBlock ? 4 : 2);
  if (index >= interfaces_.size()) {
    refuse_record(fmt::format("the next names interface {}, which was not described", index));
  }
  const Interface& interface = interfaces_[index];
  if (simple) {
    const std::size_t sent_bytes = number(body, 0);
    add_record(interface, body.subspan(4, std::min(sent_bytes, body.size() - 4)));
    return;
  }
  constexpr std::size_t kFieldBytes = 20;
  const std::size_t captured_bytes = number(body, 12);
  if (kFieldBytes + captured_bytes > body.size()) {
    refuse_record(fmt::format("the next claims {} bytes, more than its block", captured_bytes));
  }
  const std::uint64_t ticks = std::uint64_t{number(body, 4)} << 32U | number(body, 8);
  time_ = decltype(time_)(static_cast<double>(ticks) * interface.tick_seconds);
  add_record(interface, body.subspan(kFieldBytes, captured_bytes));
}

void Capture::add_record(const Interface& interface, Bytes frame) {
  ++records_;
  if (const std::optional<Link> link = link_of(interface.link_type)) {
    decoder_.add(*link, frame);
  } else {
    skipped_link_ = interface.link_type;
  }
}

std::optional<Capture::Bytes> Capture::peek_whole(std::size_t count) {
  const Bytes bytes = reader_.peek(count);
  ended_inside_record_ = !bytes.empty() && bytes.size() < count;
  return bytes.size() == count ? std::optional(bytes) : std::nullopt;
}

std::uint32_t Capture::number(Bytes bytes, std::size_t at, std::size_t width) const {
  if (at + width > bytes.size()) {
    refuse_record("a block is too short for its fields");
  }
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < width; ++i) {
    const std::byte next = bytes[at + (big_endian_ ? i : width - 1 - i)];
    value = value << 8U | std::to_integer<std::uint32_t>(next);
  }
  return value;
}

void Capture::refuse(std::string_view cause) const {
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}' {}", reader_.name(), cause));
}

void Capture::refuse_record(std::string_view cause) const {
  refuse(fmt::format("cannot be read after record {}: {}", records_, cause));
}

}  // namespace ringlane::io
