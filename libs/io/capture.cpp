#include "io/capture.hpp"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <array>
#include <ringlane/error.hpp>

namespace ringlane::io {
namespace {

[[noreturn]] void refuse(const ByteReader& reader, std::string_view cause) {
  reader.rethrow_stream_failure();
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}' {}", reader.name(), cause));
}

pcap* open_capture(ByteReader& reader) {
  const auto start = reader.peek(2);
  if (start.size() == 2 && start[0] == std::byte{0x1F} && start[1] == std::byte{0x8B}) {
    refuse(reader, "is compressed; pipe it through zcat into pcap:-");
  }
  std::array<char, PCAP_ERRBUF_SIZE> cause{};
  std::FILE* stream = reader.open_stream(true);
  pcap* handle = pcap_fopen_offline(stream, cause.data());
  if (handle == nullptr) {
    std::fclose(stream);
    refuse(reader, fmt::format("is not a pcap or pcapng capture: {}", cause.data()));
  }
  return handle;
}

Link link_of(pcap* handle, const ByteReader& reader) {
  const int type = pcap_datalink(handle);
  switch (type) {
    case DLT_EN10MB:
      return Link::ethernet;
    case DLT_LINUX_SLL:
      return Link::linux_cooked;
    case DLT_LINUX_SLL2:
      return Link::linux_cooked_2;
    case DLT_NULL:
    case DLT_LOOP:
      return Link::loopback;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6:
      return Link::raw_ip;
    default:
      refuse(reader, fmt::format("was captured on a link of type '{}'; the links read are "
                                 "Ethernet, Linux cooked, loopback and raw IP",
                                 pcap_datalink_val_to_description_or_dlt(type)));
  }
}

}  // namespace

Capture::Capture(ByteReader& reader)
    : reader_(reader),
      handle_(open_capture(reader), pcap_close),
      decoder_(link_of(handle_.get(), reader)) {}

std::optional<Datagram> Capture::next() {
  std::optional<Datagram> datagram = decoder_.next();
  while (!datagram && !ended_) {
    read_record();
    datagram = decoder_.next();
  }
  return datagram;
}

void Capture::read_record() {
  pcap_pkthdr* header = nullptr;
  const unsigned char* data = nullptr;
  const int status = pcap_next_ex(handle_.get(), &header, &data);
  if (status == 1) {
    ++records_;
    decoder_.add(std::as_bytes(std::span{data, header->caplen}));
    return;
  }
  if (status == PCAP_ERROR && std::feof(pcap_file(handle_.get())) == 0) {
    refuse(reader_,
           fmt::format("cannot be read after record {}: {}", records_, pcap_geterr(handle_.get())));
  }
  ended_ = true;
  ended_inside_record_ = status == PCAP_ERROR;
  decoder_.finish();
}

}  // namespace ringlane::io
