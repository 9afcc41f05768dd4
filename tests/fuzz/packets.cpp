// Captured packets: link layers, IP, its fragments and UDP. The first byte chooses the link.
#include "io/datagrams.hpp"
#include "support.hpp"

namespace ringlane::fuzz {
namespace {

/// Returns the bytes of all their payloads.
std::size_t take_datagrams(io::DatagramDecoder& decoder) {
  std::vector<std::byte> payloads;
  while (const std::optional<io::Datagram> datagram = decoder.next()) {
    check(datagram->damaged ? datagram->payload.empty() : datagram->port.has_value(),
          "a datagram has a port, or is damaged and has no payload");
    payloads.insert(payloads.end(), datagram->payload.begin(), datagram->payload.end());
  }
  return payloads.size();
}

void decode_packets(std::string_view input) {
  constexpr std::size_t kLinks = static_cast<std::size_t>(io::Link::raw_ip) + 1;
  Cutter cutter(input);
  const auto link = static_cast<io::Link>(cutter.byte() % kLinks);
  io::DatagramDecoder decoder;
  std::size_t payload_bytes = 0;
  while (!cutter.empty()) {
    const std::vector<std::byte> frame = cutter.packet();
    decoder.add(link, frame);
    payload_bytes += take_datagrams(decoder);
  }
  decoder.finish();
  payload_bytes += take_datagrams(decoder);
  check(payload_bytes <= input.size(), "no more comes out than went in");
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::decode_packets)
