#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "stream/sources/frame_table.hpp"
#include "stream/sources/numbering.hpp"

namespace ringlane::stream::detail {

/// Follows the ids of one sender's packets, and decides which acquisition each belongs to.
///
/// A packet that moves on goes straight to the table. One that goes back may be delayed or
/// repeated, or the instrument may have started again. So it is held until later packets tell: it
/// is released to the present acquisition if the ids move on, and begins a new one if packets
/// differ from those received before. docs/sources.md gives the rules.
class Sender {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Gives the acquisition that a packet with this id begins, or joins, and leaves the last one.
  using Join = std::function<std::uint64_t(std::uint64_t id)>;

  /// The sender fills `places` places of each frame, from `first_place` on.
  Sender(FrameTable& table, const FrameLayout& layout, std::size_t first_place, std::size_t places,
         Join join);

  /// `captured` is the packet's time in a capture, which then shows the pauses.
  void add(const FramePacket& packet, std::optional<Seconds> captured);

  /// Call it when no packet is waiting.
  void expire();

  /// Decides on the packets that are held, as no more will come for now.
  void flush();

  [[nodiscard]] FrameTable::Clock::time_point last_heard() const { return last_heard_; }

 private:
  enum class Kind : std::uint8_t {
    onward,   // It moves on, or is out of order only within the newest frame.
    delayed,  // It fits a gap in an earlier frame.
    repeat,   // It is the same as one received before.
    differs,  // It is not the same as the one received for its place.
    distant,  // Its id is too far back to be a delayed packet's.
  };

  struct Position {
    std::uint64_t number = 0;
    std::size_t place = 0;

    friend auto operator<=>(const Position&, const Position&) = default;
  };

  struct Held {
    FramePacket packet;  // Its bytes are `copy`.
    std::vector<std::byte> copy;
    Position position;
    Kind kind;
  };

  /// The acquisition before a restart, while its last packets may still be on their way.
  struct Previous {
    std::uint64_t acquisition = 0;
    FrameAnchor newest{};
    std::size_t packets_left = 0;
  };

  [[nodiscard]] static bool shows_restart(Kind kind) {
    return kind == Kind::differs || kind == Kind::distant;
  }
  [[nodiscard]] Position position_of(const FramePacket& packet) const;
  [[nodiscard]] FrameKey key_of(const Position& position) const {
    return {*acquisition_, position.number};
  }
  [[nodiscard]] bool follows_newest(const FramePacket& packet, const Position& position) const;
  [[nodiscard]] Kind classify(const FramePacket& packet, const Position& position) const;
  [[nodiscard]] bool confirms_restart(const Held& held) const;
  [[nodiscard]] std::size_t first_of_new_acquisition() const;

  void pause();
  void take(const FramePacket& packet);
  void begin(const FramePacket& packet);
  bool give_to_previous(const FramePacket& packet, const Position& position);
  void hold(const FramePacket& packet, const Position& position, Kind kind);
  void accept(const FramePacket& packet, const Position& position, Kind kind);
  void advance(std::uint64_t id, const Position& position);
  void release();
  void restart();
  std::vector<Held> take_held();

  FrameTable& table_;
  Numbering numbering_;
  Timeout frame_timeout_;
  std::size_t first_place_;
  std::size_t places_;
  Join join_;

  std::optional<std::uint64_t> acquisition_;
  FrameAnchor first_;   // The acquisition's earliest frame.
  FrameAnchor newest_;  // Its latest, leaving out a lone jump.
  std::size_t newest_place_ = 0;
  std::optional<FrameAnchor> jump_;      // A frame further on, of which one packet has come.
  std::optional<std::uint64_t> sealed_;  // Frames up to this number came before a pause.
  std::optional<Previous> previous_;

  std::vector<Held> held_;
  std::size_t held_repeats_ = 0;
  std::optional<std::size_t> first_sign_;  // The first held packet that shows a restart.
  std::size_t hold_until_ = 0;  // Until this many are held, those that move on are held too.
  bool holds_up_a_frame_ = false;

  bool paused_ = false;    // Nothing has moved on since a pause.
  bool reorders_ = false;  // The network has been seen to.
  FrameTable::Clock::time_point last_heard_{};
  std::optional<Seconds> last_captured_;
  std::optional<Seconds> shortest_gap_;  // Between two captured packets.
};

}  // namespace ringlane::stream::detail
