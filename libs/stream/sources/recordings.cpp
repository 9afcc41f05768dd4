// The inputs file: and pcap:.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ringlane/error.hpp>

#include "io/byte_reader.hpp"
#include "io/capture.hpp"
#include "io/file.hpp"
#include "io/npy.hpp"
#include "stream/sources/input.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kRawPacketBytes = 4096;

std::function<bool()> patience(Intake& intake) {
  return [&intake] {
    intake.idle();
    return !intake.stopping() && !intake.finishing();
  };
}

/// Before anything is read, which could wait.
io::ByteReader& shareable(io::ByteReader& reader, const std::string& path, const Intake& intake) {
  if (intake.options().share.count > 1 && (path == "-" || !reader.remaining_bytes())) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("'{}' cannot be shared, as only an ordinary file can; save it to one, "
                            "or give each process a source of its own",
                            reader.name()));
  }
  return reader;
}

bool is_npy(io::ByteReader& reader) {
  if (io::has_extension(reader.name(), ".npy")) {
    return true;
  }
  // Byte by byte, so that a pipe's short first packet is not kept waiting.
  const auto magic = std::as_bytes(std::span{std::string_view("\x93NUMPY")});
  for (std::size_t count = 1; count <= magic.size(); ++count) {
    if (!std::ranges::equal(reader.peek(count), magic.first(count))) {
      return false;
    }
  }
  return true;
}

class FileInput final : public CutFile {
 public:
  FileInput(const std::string& path, Cut cut, Intake& intake)
      : reader_(path, patience(intake)), packet_bytes_(cut.npy_bytes) {
    if (is_npy(shareable(reader_, path, intake))) {
      open_array();
    } else {
      packet_bytes_ = cut.raw_bytes != 0 ? cut.raw_bytes : kRawPacketBytes;
      warn_of_container(intake.warnings());
    }
    stored_bytes_ = array_bytes_.value_or(reader_.remaining_bytes().value_or(0));
  }

  [[nodiscard]] std::size_t packet_bytes() const override { return packet_bytes_; }
  [[nodiscard]] InputReport report() const override { return report_; }
  [[nodiscard]] bool stored() const override { return reader_.remaining_bytes().has_value(); }

  std::optional<Packet> next() override {
    const std::size_t due = std::min(packet_bytes_, array_bytes_.value_or(SIZE_MAX) - position_);
    const std::span<const std::byte> bytes =
        converted_ ? std::span{converted_->bytes}.subspan(position_, due) : reader_.read(due);
    position_ += bytes.size();
    if (array_bytes_ && (bytes.size() < due || due == 0) && !reader_.gave_up()) {
      check_size(position_ + reader_.peek(1).size());
    }
    return bytes.empty() ? std::nullopt : std::optional<Packet>({bytes, bytes.size()});
  }

  std::uint64_t count_packets(std::uint64_t most) override {
    return std::min(most, (stored_bytes_ + packet_bytes_ - 1) / packet_bytes_);
  }

  Packet skip(std::uint64_t packets, std::size_t head_bytes) override {
    const std::size_t bytes = std::min(packets * packet_bytes_, stored_bytes_ - position_);
    const std::size_t size = std::min(bytes, packet_bytes_);
    const std::span<const std::byte> head =
        converted_ ? std::span{converted_->bytes}.subspan(position_, size)
                   : reader_.skip(bytes, std::min(size, head_bytes));
    position_ += bytes;
    return {head, size};
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error(ErrorCode::invalid_argument, fmt::format("'{}' {}", reader_.name(), cause));
  }

  void warn_of_container(Warnings& warnings) const {
    const std::string& name = reader_.name();
    const auto has = [&](const char* extension) { return io::has_extension(name, extension); };
    if (std::ranges::any_of(std::array{".pcap", ".pcapng"}, has)) {
      warnings.once("'{0}' is read as raw bytes; for its datagrams, write pcap:{0}", name);
    } else if (std::ranges::any_of(std::array{".npz", ".zip", ".gz", ".bz2", ".xz", ".zst"}, has)) {
      warnings.once("'{}' is read as raw bytes; for what it holds, unpack it first", name);
    }
  }

  void open_array() {
    reader_.peek(1);
    io::InputFile start(reader_.name(), reader_.open_stream(false));
    const io::NpyHeader header = io::read_npy_header(start);
    report_.dtype = to_string(header.dtype);
    report_.step_shape.assign(header.shape.begin() + (header.shape.empty() ? 0 : 1),
                              header.shape.end());
    const std::size_t step_bytes = size_of(header.dtype, report_.step_shape);
    array_bytes_ = size_of(header.dtype, header.shape);
    if (array_bytes_ == SIZE_MAX) {
      refuse("claims to hold more than any file can");
    }
    if (const std::optional<std::size_t> found_bytes = reader_.remaining_bytes()) {
      check_size(*found_bytes);
    }
    if (packet_bytes_ == 0) {
      packet_bytes_ = std::max<std::size_t>(step_bytes, 1);
    }
    if (packet_bytes_ > kMaxPageBytes) {
      refuse(fmt::format("has steps of {} bytes, and a page holds at most {}; give a page's size",
                         step_bytes, kMaxPageBytes));
    }
    if (header.swapped || header.fortran_order) {
      io::InputFile rest(reader_.name(), reader_.open_stream(true));
      converted_ = io::read_npy_array(rest, header);
    }
  }

  void check_size(std::size_t found_bytes) const {
    if (found_bytes < *array_bytes_) {
      refuse(fmt::format("is truncated: its array takes {} bytes, and it has {}", *array_bytes_,
                         found_bytes));
    }
    if (found_bytes > *array_bytes_) {
      refuse("goes on after its array; it is damaged, or several arrays were saved to one file");
    }
  }

  io::ByteReader reader_;
  std::size_t packet_bytes_;
  std::size_t position_ = 0;
  std::size_t stored_bytes_ = 0;
  InputReport report_;
  std::optional<std::size_t> array_bytes_;
  std::optional<io::Array> converted_;  // All of an array that is not in C order and the host's.
};

#ifdef RINGLANE_PCAP

class PcapInput final : public Recording {
 public:
  PcapInput(const std::string& path, std::optional<std::uint16_t> port, Intake& intake)
      : reader_(path, patience(intake)),
        capture_(shareable(reader_, path, intake)),
        port_(port),
        intake_(intake) {}

  [[nodiscard]] std::size_t packet_bytes() const override { return kDatagramBytes; }
  [[nodiscard]] bool stored() const override { return reader_.remaining_bytes().has_value(); }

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
            reader_.name());
      }
      found_ = true;
      return Packet{datagram->payload, datagram->payload.size(), datagram->damaged};
    }
    if (!reader_.gave_up()) {
      warn_at_end();
    }
    return std::nullopt;
  }

  /// A capture has no index, so this reads it through.
  std::uint64_t count_packets(std::uint64_t most) override {
    PcapInput again(reader_.name(), port_, intake_);
    std::uint64_t packets = 0;
    while (packets < most && !intake_.stopping() && !intake_.finishing() && again.next()) {
      ++packets;
    }
    return packets;
  }

 private:
  void warn_at_end() const {
    Warnings& warnings = intake_.warnings();
    if (capture_.ended_inside_record()) {
      warnings.once("'{}' is truncated: it is cut off inside a record, after {} whole ones",
                    reader_.name(), capture_.records());
    }
    if (!found_ && other_port_) {
      warnings.once("'{}' has no datagram for port {}, but has some for port {}", reader_.name(),
                    *port_, *other_port_);
    } else if (!found_) {
      warnings.once("'{}' has no UDP datagram", reader_.name());
    }
  }

  io::ByteReader reader_;
  io::Capture capture_;
  std::optional<std::uint16_t> port_;
  std::optional<std::uint16_t> other_port_;
  bool found_ = false;
  Intake& intake_;
};

#endif

}  // namespace

std::unique_ptr<Recording> open_file(const std::string& path, Cut cut, Intake& intake) {
  return std::make_unique<FileInput>(path, cut, intake);
}

std::unique_ptr<Recording> open_pcap(const std::string& path_and_port,
                                     [[maybe_unused]] Intake& intake) {
#ifdef RINGLANE_PCAP
  // A file's own name may end in a colon and digits, as a time of day does.
  const std::size_t colon = path_and_port.rfind(':');
  std::optional<std::uint16_t> port;
  if (colon != std::string::npos && access(path_and_port.c_str(), F_OK) != 0) {
    port = parse_port(path_and_port.substr(colon + 1));
  }
  return std::make_unique<PcapInput>(port ? path_and_port.substr(0, colon) : path_and_port, port,
                                     intake);
#else
  throw Error(ErrorCode::unsupported,
              fmt::format("'pcap:{}': this build reads no captures; install libpcap-dev, and "
                          "build again",
                          path_and_port));
#endif
}

}  // namespace ringlane::stream::detail
