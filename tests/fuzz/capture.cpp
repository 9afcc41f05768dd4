// Whole pcap and pcapng files.
#include "io/capture.hpp"

#include "support.hpp"

namespace ringlane::fuzz {
namespace {

void read_capture(std::string_view input) {
  io::ByteReader reader(path_of(input), [] { return true; });
  io::Capture capture(reader);
  std::vector<std::byte> payloads;
  while (const std::optional<io::Datagram> datagram = capture.next()) {
    payloads.insert(payloads.end(), datagram->payload.begin(), datagram->payload.end());
  }
  check(payloads.size() <= input.size(), "no more comes out than went in");
}

}  // namespace
}  // namespace ringlane::fuzz

RINGLANE_FUZZ_TARGET(ringlane::fuzz::read_capture)
