#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <ringlane/stream/sources.hpp>
#include <span>
#include <unordered_map>
#include <vector>

#include "stream/sources/counter.hpp"
#include "stream/sources/outlet.hpp"
#include "stream/sources/warnings.hpp"

namespace ringlane::stream::detail {

/// Puts offered packets in their places in the ring's pages, and publishes or drops each exactly
/// once. One thread at a time.
///
/// Up to half of the ring holds open frames. A frame closes when it is whole, when it has timed
/// out, or to make room. What closed frames had is remembered, to tell late packets from
/// duplicates.
class Assembler {
 public:
  Assembler(Outlet& outlet, const PacketOptions& options, std::size_t inputs, Warnings& warnings);

  void add(std::size_t input, std::span<const std::byte> packet);

  /// Delivers the frames that have timed out. Call it when no packet is waiting.
  void expire();

  /// Delivers every open frame.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;
  using Mask = std::vector<std::uint64_t>;  // As PageInfo::missing.

  struct Frame {
    std::uint64_t number = 0;    // Its id, counted on past the field's wrap.
    std::optional<Page> page{};  // None if the ring was full.
    Mask missing{};
    std::size_t received = 0;
    std::size_t gapless = 0;  // Packets, from the first.
    std::vector<std::byte> header{};
    std::size_t header_place = 0;
    Clock::time_point arrived{};
    Clock::time_point touched{};
    bool straggler = false;  // It began after a later frame had been delivered.
    bool counts_missing = true;
  };
  using Frames = std::deque<Frame>;

  struct ClosedFrame {
    Mask missing{};
    bool counts_missing = true;
  };

  struct Sample {
    std::size_t place = 0;
    std::vector<std::byte> packet{};
  };

  [[nodiscard]] std::optional<std::size_t> place_of(std::size_t input,
                                                    std::span<const std::byte> packet);
  [[nodiscard]] std::uint64_t number_of(std::uint64_t id);
  [[nodiscard]] std::size_t frame_bytes() const;
  [[nodiscard]] std::span<std::byte> bytes_at(const Page& page, std::size_t place) const;
  [[nodiscard]] bool whole(const Frame& frame) const { return frame.received == layout_.packets; }
  [[nodiscard]] Clock::time_point now() const { return Clock::now() - blocked_; }

  void learn_packet_size();
  bool has_right_size(std::size_t place, std::size_t packet_bytes);
  void insert(std::size_t place, std::span<const std::byte> packet);
  bool drop_if_closed(std::uint64_t number, std::size_t place);
  Frames::iterator open(std::uint64_t number);
  void make_room(std::uint64_t number);
  void store(Frame& frame, std::size_t place, std::span<const std::byte> packet);
  void close(const Frames::iterator& frame);
  void close_whole_frames();
  void publish(const Frame& frame);
  void remember(Frame& frame);
  void forget();
  void count_missing(std::int64_t packets);

  Outlet& outlet_;
  Producer& producer_;
  Warnings& warnings_;
  FrameLayout layout_;
  bool counts_missing_;
  std::size_t part_packets_;  // How many places one input can name.
  std::size_t max_open_;

  std::size_t payload_bytes_ = 0;  // 0 until it has been learnt from the samples.
  std::vector<Sample> samples_;

  Frames open_;  // By number.
  std::unordered_map<std::uint64_t, ClosedFrame> closed_;
  std::deque<std::uint64_t> closing_order_;
  std::size_t stale_run_ = 0;  // Packets in a row that belonged to closed frames.

  Counter ids_;
  std::optional<std::uint64_t> current_;    // The frame near which ids are taken to lie.
  std::optional<std::uint64_t> delivered_;  // The last frame that was more than a stray packet.
  Clock::duration blocked_{};               // Spent waiting for a page, which ages no frame.
  Clock::time_point last_packet_{};
};

}  // namespace ringlane::stream::detail
