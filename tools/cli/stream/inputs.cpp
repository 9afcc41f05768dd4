#include "cli/stream/inputs.hpp"

#include <fmt/core.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ringlane/stream/stage.hpp>
#include <utility>

#include "cli/parse.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

constexpr std::size_t kJungfrauFrameBytes = stream::kJungfrauPixels * sizeof(std::uint16_t);
constexpr std::size_t kJungfrauPayloadBytes = kJungfrauFrameBytes / stream::kJungfrauPackets;

std::string without_scheme(const std::string& name) { return name.substr(name.find(':') + 1); }

bool is_emulator(const std::string& name) { return strcasecmp(name.c_str(), "emulator") == 0; }

void check_scheme(const std::string& name, bool alone) {
  const auto has = [&](std::string_view scheme) { return has_scheme(name, scheme); };
  if (is_emulator(name) || has("shm:") || has("pci:")) {
    if (!alone) {
      refuse("--source " + name, "it has a ring of its own, so it must be the only source");
    }
  } else if (std::ranges::none_of(std::array{"file:", "pcap:", "udp://", "zmq+tcp://"}, has)) {
    refuse("--source", fmt::format("'{}' is not file:PATH, pcap:PATH[:PORT], udp://ADDRESS:PORT, "
                                   "zmq+tcp://ADDRESS:PORT, shm:NAME, emulator or pci:PATH",
                                   name));
  }
}

std::optional<stream::Field> read_field(Flags& flags, std::string_view name) {
  const std::optional<std::string> text = flags.text(name);
  try {
    return text ? std::optional(stream::Field::parse(*text)) : std::nullopt;
  } catch (const Error& error) {
    refuse(name, error.what());
  }
}

/// Calls `read` with each value of the option, and names the option in what it throws.
void for_each_value(Flags& flags, std::string_view name,
                    const std::function<void(const std::string&)>& read) {
  for (const std::string& text : flags.all(name)) {
    try {
      read(text);
    } catch (const Error& error) {
      refuse(name, error.what());
    }
  }
}

}  // namespace

bool has_scheme(const std::string& name, std::string_view scheme) {
  return strncasecmp(name.c_str(), scheme.data(), scheme.size()) == 0;
}

StreamInputs::StreamInputs(Flags& flags, bool jungfrau) : names_(flags.all("--source")) {
  for (const std::string& name : names_) {
    check_scheme(name, names_.size() == 1);
  }
  const bool board = any("pci:") || is_emulator(names_.front());
  whole_frames_ = jungfrau && (flags.has("--whole-frames") || board || any("shm:"));
  if (any("shm:")) {
    shm_name_ = without_scheme(names_.front());
    shm_wait_ = flags.time("--wait").value_or(shm_wait_);
  } else if (board) {
    read_board_flags(flags, jungfrau);
  } else {
    read_packet_flags(flags, jungfrau);
  }
}

bool StreamInputs::any(std::string_view scheme) const {
  return std::ranges::any_of(names_, [&](const auto& name) { return has_scheme(name, scheme); });
}

void StreamInputs::read_packet_flags(Flags& flags, bool jungfrau) {
  stream::PacketOptions& options = packet_options_;
  options.page_bytes = flags.number("--page-bytes", 1, stream::kMaxPageBytes)
                           .value_or(whole_frames_ ? kJungfrauFrameBytes : 0);
  options.only_bytes = flags.number("--only-bytes");
  options.counter = read_field(flags, "--counter");
  options.end_on_empty = flags.has("--end-on-empty");
  options.on_warning = warn;
  if (options.counter) {
    options.counter_step = flags.number("--counter-step", 1).value_or(1);
  } else if (flags.has("--counter-step")) {
    refuse("--counter-step", "it needs --counter");
  }
  if (any("file:")) {
    options.skip_bytes = flags.number("--skip-bytes");
  }
  read_socket_flags(flags);
  if (!whole_frames_ && (jungfrau || flags.has("--frame-id"))) {
    read_frame_flags(flags, jungfrau);
    return;
  }
  options.whole_pages = whole_frames_;
  options.header_bytes = flags.number("--header-bytes", 0, stream::kMaxHeaderBytes).value_or(0);
  if (options.header_bytes != 0 && options.page_bytes == 0 && any("file:")) {
    refuse("--header-bytes",
           "give the size of the frame that follows each header as --page-bytes, or assemble "
           "packets with --frame-id");
  }
}

void StreamInputs::read_socket_flags(Flags& flags) {
  stream::PacketOptions& options = packet_options_;
  if (any("udp://") || any("pcap:")) {
    options.senders = flags.all("--sender");
  }
  if (any("udp://")) {
    options.socket_buffer_bytes =
        flags.number("--socket-buffer", 1).value_or(options.socket_buffer_bytes);
    options.udp_threads = flags.number("--udp-threads", 1, UINT16_MAX).value_or(1);
    options.busy_poll = flags.has("--busy-poll");
    options.multicast_interface = flags.text("--interface").value_or("");
  }
  if (any("zmq+tcp://")) {
    options.subscribe = flags.text("--subscribe");
    options.part =
        flags.text("--part") == "all" ? stream::kAllParts : flags.number("--part", 0, UINT32_MAX);
  }
}

void StreamInputs::read_frame_flags(Flags& flags, bool jungfrau) {
  if (!jungfrau && !(flags.has("--packet-index") && flags.has("--packets-per-frame"))) {
    refuse("--frame-id", "frames also need --packet-index and --packets-per-frame");
  }
  stream::FrameLayout& layout =
      packet_options_.frames.emplace(jungfrau ? stream::kJungfrauFrames : stream::FrameLayout{});
  layout.id = read_field(flags, "--frame-id").value_or(layout.id);
  layout.index = read_field(flags, "--packet-index").value_or(layout.index);
  layout.packets =
      flags.number("--packets-per-frame", 1, stream::kMaxPacketsPerPage).value_or(layout.packets);
  layout.header_bytes =
      flags.number("--header-bytes", 0, stream::kMaxHeaderBytes).value_or(layout.header_bytes);
  layout.footer_bytes = flags.number("--footer-bytes", 0, stream::kMaxHeaderBytes).value_or(0);
  layout.first_index = flags.number("--first-index").value_or(0);
  layout.index_step = flags.number("--index-step", 1).value_or(1);
  layout.id_step = flags.number("--id-step", 1).value_or(1);
  layout.split = flags.has("--split-frames");
  layout.mix_senders = flags.has("--mix-senders");
  layout.timeout = flags.time("--frame-timeout").value_or(layout.timeout);
  layout.in_order = !flags.has("--unordered");

  const std::size_t preset_bytes =
      jungfrau ? layout.header_bytes + kJungfrauPayloadBytes + layout.footer_bytes : 0;
  layout.packet_bytes =
      flags.number("--packet-bytes", 1, stream::kMaxPageBytes).value_or(preset_bytes);
  // A file that is cut into pages has those for its packets.
  std::size_t& page_bytes = packet_options_.page_bytes;
  const std::size_t known_bytes =
      layout.packet_bytes != 0 ? layout.packet_bytes : packet_options_.only_bytes.value_or(0);
  if (page_bytes != 0 && (known_bytes == page_bytes || (known_bytes == 0 && any("file:")))) {
    layout.packet_bytes = std::exchange(page_bytes, 0);
  }
  if (jungfrau && layout.packet_bytes != preset_bytes) {
    refuse("--packet-bytes", fmt::format("a JUNGFRAU packet holds {} bytes of pixels, so it has {}",
                                         kJungfrauPayloadBytes, preset_bytes));
  }
}

void StreamInputs::read_board_flags(Flags& flags, bool jungfrau) {
  stream::BoardOptions& board = board_.emplace();
  if (any("pci:")) {
    board.path = without_scheme(names_.front());
    if (board.path.empty()) {
      refuse("--source pci:", "name the BAR's file");
    }
  }
  if (flags.has("--emulate") || board.path.empty()) {
    board.emulation = {parse_floating<double>("--rate", flags.text("--rate").value_or("0"))};
  }
  board.page_bytes = flags.number("--page-bytes", 1, stream::kMaxPageBytes)
                         .value_or(jungfrau ? kJungfrauFrameBytes : board.page_bytes);
  board.packet_bytes = flags.number("--packet-bytes", 1, stream::kMaxPageBytes).value_or(0);
  for_each_value(flags, "--register",
                 [&](const std::string& text) { board.registers.assign(text); });
  for_each_value(flags, "--startup", [&](const std::string& text) {
    board.startup.push_back(stream::RegisterWrite::parse(text));
  });
  for_each_value(flags, "--shutdown", [&](const std::string& text) {
    board.shutdown.push_back(stream::RegisterWrite::parse(text));
  });
  board.address_flag = static_cast<std::uint32_t>(
      flags.number("--address-flag", 0, UINT32_MAX).value_or(board.address_flag));
  board.reset_pause = flags.time("--reset-pause").value_or(board.reset_pause);
  board.write_pause = flags.time("--write-pause").value_or(board.write_pause);
  board.memory_path = flags.text("--ring-file").value_or("");
  const std::optional<std::uint64_t> address = flags.number("--bus-address", 1);
  board.bar_address = flags.number("--bar-address", 1).value_or(0);
  const bool reaches = board.emulation || address || board.bar_address != 0;
  if (!reaches || (address && board.memory_path.empty())) {
    refuse("--source " + names_.front(),
           "a board needs memory that it can reach: give --ring-file and its --bus-address; for "
           "DirectGMA, --bar-address; or, on an ordinary file, --emulate");
  }
  if (address) {
    board.bus_address = [address](const Buffer&) { return *address; };
  }
}

std::vector<std::string> StreamInputs::paths() const {
  std::vector<std::string> paths;
  for (const std::string& name : names_) {
    if (has_scheme(name, "file:") || has_scheme(name, "pcap:") || has_scheme(name, "pci:")) {
      const std::string path = without_scheme(name);
      paths.push_back(path == "-" ? "/dev/stdin" : path);
      if (!has_scheme(name, "pci:") &&
          access(path.c_str(), F_OK) != 0) {  // It has a port or a dataset.
        paths.push_back(path.substr(0, path.rfind(':')));
      }
    }
  }
  return paths;
}

const std::shared_ptr<stream::Source>& StreamInputs::open(std::function<bool()> finish,
                                                          stream::Share share) {
  if (shm_name_) {
    source_ = stream::open_shm(*shm_name_, shm_wait_);
  } else if (board_) {
    source_ = stream::open_board(*board_);
  } else {
    packet_options_.finish = std::move(finish);
    packet_options_.share = share;
    source_ = packets_ = stream::open_packets(names_, packet_options_);
  }
  return source_;
}

std::vector<stream::InputReport> StreamInputs::reports() const {
  return packets_ ? packets_->inputs() : std::vector<stream::InputReport>{{.name = names_.front()}};
}

std::string StreamInputs::announcement() const {
  std::string lines;
  for (const stream::InputReport& input : reports()) {
    if (!input.listening.empty()) {
      lines += fmt::format("listening on {}\n", input.listening);
    } else if (has_scheme(input.name, "zmq+")) {
      lines += fmt::format("connecting to {}\n", input.name.substr(input.name.find("//") + 2));
    }
  }
  return lines;
}

}  // namespace ringlane::cli
