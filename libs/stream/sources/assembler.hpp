#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <ringlane/stream/sources.hpp>
#include <utility>
#include <vector>

#include "stream/sources/frame_table.hpp"
#include "stream/sources/packet.hpp"
#include "stream/sources/sender.hpp"

namespace ringlane::stream::detail {

/// Makes frames of offered packets, and publishes or drops each packet exactly once. It reads a
/// packet's id and place, a Sender decides on its acquisition, and the FrameTable stores it. One
/// thread at a time.
class Assembler {
 public:
  Assembler(ShareProducer& share_producer, const PacketOptions& options, std::size_t inputs,
            Warnings& warnings);

  void add(std::size_t input, const Packet& packet);

  /// Delivers the frames that have timed out. Call it when no packet is waiting.
  void expire();

  /// Delivers every open frame.
  void finish();

  /// The latest that the input has joined, or 0.
  [[nodiscard]] std::uint64_t acquisition_of(std::size_t input) const {
    return joined_[input].value_or(0);
  }

 private:
  using Origin = std::pair<std::size_t, io::Endpoint>;  // An input, and who sends to it.

  /// A packet that waits until the size of packets is known.
  struct Sample {
    std::size_t input = 0;
    std::size_t place = 0;
    Packet packet{};  // Its bytes are `copy`.
    std::vector<std::byte> copy{};
  };

  [[nodiscard]] std::optional<std::size_t> place_of(std::size_t input,
                                                    std::span<const std::byte> packet);
  void learn_packet_size();
  bool has_right_size(std::size_t place, std::size_t packet_bytes);
  void insert(std::size_t input, std::size_t place, const Packet& packet);
  Sender& sender_at(const Origin& origin);
  void forget_quietest_sender();
  std::uint64_t join(const Origin& origin, std::uint64_t id);
  void end_unused_acquisitions();

  ShareProducer& share_producer_;
  Warnings& warnings_;
  FrameLayout layout_;
  std::size_t part_packets_;  // How many places one input can name.
  FrameTable table_;
  std::vector<Sample> samples_;
  std::map<Origin, Sender> senders_;
  std::map<Origin, std::uint64_t> acquisitions_;      // That each sender is in.
  std::vector<std::optional<std::uint64_t>> joined_;  // For each input, the latest.
};

}  // namespace ringlane::stream::detail
