// From --source and the options of packets, frames and boards, to a pipeline's source.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <ringlane/stream/external.hpp>
#include <ringlane/stream/sources.hpp>
#include <string>
#include <vector>

#include "cli/stream/flags.hpp"

namespace ringlane::cli {

/// Whether a --source starts with `scheme`, in any letter case.
bool has_scheme(const std::string& name, std::string_view scheme);

class StreamInputs {
 public:
  /// Opens nothing. With `jungfrau`, pages are that detector's frames. Throws Error.
  StreamInputs(Flags& flags, bool jungfrau);

  /// Whether another process or a board fills the ring, so that the host never has a page.
  [[nodiscard]] bool external() const { return shm_name_ || board_; }

  [[nodiscard]] bool shared_memory() const { return shm_name_.has_value(); }

  /// Whether pages are frames.
  [[nodiscard]] bool framed() const { return packet_options_.frames || whole_frames_; }

  /// The files that it reads, as far as their names tell.
  [[nodiscard]] std::vector<std::string> paths() const;

  /// Both are as in PacketOptions. May wait for a producer. Throws Error.
  const std::shared_ptr<stream::Source>& open(std::function<bool()> finish, stream::Share share);

  // These follow open().

  [[nodiscard]] const stream::Source& source() const { return *source_; }
  [[nodiscard]] std::vector<stream::InputReport> reports() const;
  [[nodiscard]] std::uint64_t shared_packets() const {
    return packets_ ? packets_->shared_packets() : 0;
  }

  /// Lines that say where it listens.
  [[nodiscard]] std::string announcement() const;

 private:
  [[nodiscard]] bool any(std::string_view scheme) const;
  void read_packet_flags(Flags& flags, bool jungfrau);
  void read_socket_flags(Flags& flags);
  void read_frame_flags(Flags& flags, bool jungfrau);
  void read_board_flags(Flags& flags, bool jungfrau);

  std::vector<std::string> names_;
  bool whole_frames_ = false;
  stream::PacketOptions packet_options_;
  std::optional<stream::BoardOptions> board_;
  std::optional<std::string> shm_name_;
  Timeout shm_wait_ = std::chrono::seconds(10);

  std::shared_ptr<stream::Source> source_;
  std::shared_ptr<stream::PacketSource> packets_;
};

}  // namespace ringlane::cli
