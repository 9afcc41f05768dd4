// The input pcap:.
#include <unistd.h>

#include "io/capture.hpp"
#include "stream/sources/input.hpp"

namespace ringlane::stream::detail {
namespace {

class PcapInput final : public Recording {
 public:
  PcapInput(const std::string& path, std::optional<std::uint16_t> port, Intake& intake)
      : reader_(open_reader(path, intake)), capture_(*reader_), port_(port), intake_(intake) {}

  [[nodiscard]] std::size_t packet_bytes() const override { return kDatagramBytes; }
  [[nodiscard]] bool stored() const override { return reader_->remaining_bytes().has_value(); }
  [[nodiscard]] bool live() const override { return !stored(); }

  std::optional<Packet> next() override {
    while (const std::optional<io::Datagram> datagram = capture_.next()) {
      if (port_ && datagram->port && datagram->port != port_) {
        other_port_ = datagram->port;
        if (intake_.stopping() || intake_.finishing()) {
          return std::nullopt;
        }
        continue;
      }
      if (datagram->damaged) {
        intake_.warnings().once(
            "'{}' holds datagrams that are cut short or lack fragments; capture with tcpdump -s 0, "
            "and with no filter on the port, which only a first fragment has",
            reader_->name());
      }
      found_ = true;
      return Packet{.bytes = datagram->payload,
                    .size = datagram->payload.size(),
                    .fault = datagram->damaged ? std::optional(Drop::malformed) : std::nullopt,
                    .sender = datagram->sender,
                    .captured = capture_.time()};
    }
    if (!reader_->gave_up()) {
      warn_at_end();
    }
    return std::nullopt;
  }

  /// A capture has no index, so this reads it through.
  std::uint64_t count_packets(std::uint64_t most) override {
    PcapInput again(reader_->name(), port_, intake_);
    std::uint64_t packets = 0;
    while (packets < most && !intake_.stopping() && !intake_.finishing() && again.next()) {
      ++packets;
    }
    return packets;
  }

 private:
  void warn_at_end() const {
    Warnings& warnings = intake_.warnings();
    const std::string& name = reader_->name();
    if (capture_.ended_inside_record()) {
      warnings.once("'{}' is truncated: it is cut off inside a record, after {} whole ones", name,
                    capture_.records());
    }
    if (const std::optional<std::uint32_t> link = capture_.skipped_link()) {
      warnings.once("'{}' has records that were skipped, from {}", name,
                    io::describe_unread_link(*link));
    }
    if (!found_ && other_port_) {
      warnings.once("'{}' has no datagram for port {}, but has some for port {}", name, *port_,
                    *other_port_);
    } else if (!found_) {
      warnings.once("'{}' has no UDP datagram", name);
    }
  }

  std::unique_ptr<io::ByteReader> reader_;
  io::Capture capture_;
  std::optional<std::uint16_t> port_;
  std::optional<std::uint16_t> other_port_;
  bool found_ = false;
  Intake& intake_;
};

}  // namespace

std::unique_ptr<Recording> open_pcap(const std::string& path_and_port, Intake& intake) {
  // A file's own name may end in a colon and digits, as a time of day does.
  const std::size_t colon = path_and_port.rfind(':');
  std::optional<std::uint16_t> port;
  if (colon != std::string::npos && access(path_and_port.c_str(), F_OK) != 0) {
    port = io::parse_port(path_and_port.substr(colon + 1));
  }
  return std::make_unique<PcapInput>(port ? path_and_port.substr(0, colon) : path_and_port, port,
                                     intake);
}

}  // namespace ringlane::stream::detail
