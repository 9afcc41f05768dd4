#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <ringlane/stream/sources.hpp>
#include <span>
#include <vector>

#include "stream/sources/counter.hpp"
#include "stream/sources/share_producer.hpp"
#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

/// A packet that has the right size for its place.
struct FramePacket {
  std::uint64_t id = 0;
  std::size_t place = 0;
  std::uint64_t hash = 0;  ///< Of all its bytes.
  std::span<const std::byte> bytes{};
};

struct FrameKey {
  std::uint64_t acquisition = 0;
  /// The id, counted on past the field's wrap. An acquisition starts in the middle of the range.
  std::uint64_t number = 0;

  friend auto operator<=>(const FrameKey&, const FrameKey&) = default;
};

/// A frame's id and its number, from which those of its neighbours follow.
struct FrameAnchor {
  std::uint64_t id = 0;
  std::uint64_t number = std::uint64_t{1} << 63U;
};

/// The frames that are open, and what the last closed ones held. It copies packets to their places
/// in the ring's pages, and publishes or drops each exactly once.
///
/// Up to half of the ring holds open frames. A frame closes when it is whole, when it has timed
/// out, when its acquisition ends, or to make room.
class FrameTable {
 public:
  using Clock = std::chrono::steady_clock;

  /// What a frame has at a packet's place.
  enum class Match : std::uint8_t { no_frame, nothing, same, different };

  FrameTable(ShareProducer& share_producer, const PacketOptions& options, Warnings& warnings);

  /// Before the first packet.
  void set_payload_bytes(std::size_t bytes) { payload_bytes_ = bytes; }
  [[nodiscard]] std::size_t payload_bytes() const { return payload_bytes_; }
  [[nodiscard]] std::size_t frame_bytes() const;

  /// Notes when the packets that follow arrived.
  void touch() { last_packet_ = now(); }
  /// It stands still while the table waits for a page, so that waiting ages no frame.
  [[nodiscard]] Clock::time_point now() const { return Clock::now() - blocked_; }
  [[nodiscard]] Clock::time_point last_packet() const { return last_packet_; }

  [[nodiscard]] Match match(const FrameKey& key, const FramePacket& packet) const;
  [[nodiscard]] bool is_open(const FrameKey& key) const;
  /// Whether the frame is older than what is remembered of its acquisition.
  [[nodiscard]] bool has_forgotten(const FrameKey& key) const;

  /// Stores the packet, or drops it as late, as a duplicate or as malformed.
  void insert(const FrameKey& key, const FramePacket& packet);
  /// Counts a packet that may belong to either of two acquisitions, and so is in neither.
  void drop_as_late() { share_producer_.drop(Drop::late, 1, 0); }

  /// For an input's first packet, or its first after it has left acquisition `previous`. Joins one
  /// that another input has begun, or begins one.
  std::uint64_t join(std::optional<std::uint64_t> previous, std::uint64_t id);
  /// The newest frame of an acquisition.
  [[nodiscard]] FrameAnchor anchor(std::uint64_t acquisition) const;
  void advance(std::uint64_t acquisition, const FrameAnchor& newest);
  [[nodiscard]] std::uint64_t number_of(std::uint64_t id, const FrameAnchor& near) const;

  /// Those that have not ended, oldest first.
  [[nodiscard]] std::vector<std::uint64_t> acquisitions() const;
  /// Delivers its open frames. None may be opened in it afterwards.
  void end(std::uint64_t acquisition);

  /// Delivers the frames that have timed out.
  void expire();

 private:
  using Mask = std::vector<std::uint64_t>;  // As PageInfo::missing.

  /// What is remembered of a frame after it has closed.
  struct Contents {
    Mask missing{};
    std::vector<std::uint64_t> hashes{};  // By place.
    bool counts_missing = true;
  };

  struct Frame {
    FrameKey key{};
    std::uint64_t id = 0;
    std::optional<Page> page{};  // None if the ring was full.
    Contents contents{};
    std::size_t received = 0;
    std::size_t gapless = 0;  // Packets, from the first.
    std::vector<std::byte> header{};
    std::size_t header_place = 0;
    Clock::time_point arrived{};
    Clock::time_point touched{};
    std::uint64_t turn = 0;  // Of its last packet, among all that were stored.
    bool straggler = false;  // It began after a later frame had been delivered.
  };
  using Frames = std::deque<Frame>;

  struct Acquisition {
    Counter ids;
    FrameAnchor newest;
    std::uint64_t delivered = 0;  // The number of the last frame that was more than a stray packet.
    std::uint64_t forgotten = 0;  // The highest number that is no longer remembered.
  };

  [[nodiscard]] static Match match(const Contents& contents, const FramePacket& packet);
  [[nodiscard]] std::span<std::byte> bytes_at(const Page& page, std::size_t place) const;
  [[nodiscard]] bool whole(const Frame& frame) const { return frame.received == layout_.packets; }
  [[nodiscard]] Frames::iterator first_of(std::uint64_t acquisition);

  void drop_for(Match match);
  void drop_for_closed(Contents& contents, const FramePacket& packet);
  Frames::iterator open(const FrameKey& key, std::uint64_t id);
  void make_room(const FrameKey& key, std::uint64_t id);
  void store(Frame& frame, const FramePacket& packet);
  /// Returns the frame after it.
  Frames::iterator close(const Frames::iterator& frame);
  void close_whole_frames(std::uint64_t acquisition);
  void publish(const Frame& frame);
  void remember(Frame& frame);
  void count_missing(std::int64_t packets);

  ShareProducer& share_producer_;
  Producer& producer_;
  Warnings& warnings_;
  FrameLayout layout_;
  Numbering numbering_;
  bool counts_missing_;
  std::size_t max_open_;
  std::size_t max_remembered_;
  std::size_t payload_bytes_ = 0;

  Frames open_;  // By key.
  std::map<FrameKey, Contents> closed_;
  std::deque<FrameKey> closing_order_;
  std::map<std::uint64_t, Acquisition> acquisitions_;
  std::uint64_t next_acquisition_ = 0;

  std::uint64_t turn_ = 0;
  Clock::duration blocked_{};
  Clock::time_point last_packet_{};
};

}  // namespace ringlane::stream::detail
