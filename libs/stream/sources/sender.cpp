#include "stream/sources/sender.hpp"

#include <algorithm>
#include <utility>

namespace ringlane::stream::detail {
namespace {

using Match = FrameTable::Match;

// No network delays or repeats a packet by this long.
constexpr std::chrono::seconds kRestartPause{1};
// In a capture, a pause is also this many times the shortest gap, since some instruments are slow.
constexpr double kPauseGaps = 16;
// How long a held packet may keep an open frame waiting, if no other packet comes.
constexpr std::chrono::milliseconds kHoldTime{10};

// In steps of the id: how far a network moves a whole frame, and a packet at the very most.
constexpr std::uint64_t kNearFrames = 16;
constexpr std::uint64_t kFarFrames = 1024;

// More packets in a row than a network delays or repeats: the larger of these two.
constexpr std::size_t kRunFrames = 4;
constexpr std::size_t kRunPackets = 256;
// One sign of a restart is a corrupt packet, unless another comes within this many packets.
constexpr std::size_t kSecondSignPackets = 8;
// For this many packets after a restart, those of the last acquisition may still come.
constexpr std::size_t kOverlapPackets = 64;

}  // namespace

Sender::Sender(FrameTable& table, const FrameLayout& layout, std::size_t first_place,
               std::size_t places, Join join)
    : table_(table),
      numbering_(layout.id, layout.id_step),
      frame_timeout_(layout.timeout),
      first_place_(first_place),
      places_(places),
      join_(std::move(join)) {}

void Sender::add(const FramePacket& packet, std::optional<Seconds> captured) {
  if (captured && last_captured_) {
    const Seconds gap = *captured - *last_captured_;
    const bool stands_out = places_ == 1 || (shortest_gap_ && gap >= kPauseGaps * *shortest_gap_);
    if (stands_out && gap >= std::max<Timeout>(kRestartPause, frame_timeout_)) {
      pause();
    }
    shortest_gap_ = std::min(gap, shortest_gap_.value_or(gap));
  }
  last_captured_ = captured;
  last_heard_ = table_.last_packet();
  take(packet);
}

void Sender::expire() {
  const Timeout silence = table_.now() - last_heard_;
  if (silence >= std::max<Timeout>(kRestartPause, frame_timeout_)) {
    pause();
  } else if (silence >= kRestartPause) {
    flush();
  } else if (holds_up_a_frame_ && !first_sign_ &&
             silence >= std::min<Timeout>(kHoldTime, frame_timeout_)) {
    release();
  }
}

void Sender::flush() {
  // However short an acquisition is, one packet that differs and is followed by nothing shows it.
  while (first_sign_ && held_[*first_sign_].kind == Kind::differs &&
         std::ranges::find(std::span{held_}.subspan(*first_sign_), Kind::onward, &Held::kind) ==
             std::span{held_}.end()) {
    restart();
  }
  release();
}

/// The frames so far take no more packets: any that fit their gaps could be a new acquisition's.
void Sender::pause() {
  flush();
  if (jump_ && numbering_.steps(newest_.id, jump_->id) <= kNearFrames) {
    newest_ = *jump_;
  }
  sealed_ = newest_.number;
  paused_ = true;
  previous_.reset();
}

Sender::Position Sender::position_of(const FramePacket& packet) const {
  return {table_.number_of(packet.id, newest_), packet.place};
}

bool Sender::follows_newest(const FramePacket& packet, const Position& position) const {
  return position.number == newest_.number
             ? position.place == newest_place_ + 1
             : position.place == first_place_ && numbering_.steps(newest_.id, packet.id) == 1;
}

void Sender::take(const FramePacket& packet) {
  if (!acquisition_) {
    begin(packet);
    return;
  }
  const Position position = position_of(packet);
  if (previous_ && give_to_previous(packet, position)) {
    return;
  }
  const Kind kind = classify(packet, position);
  if (kind != Kind::onward || held_.size() < hold_until_) {
    hold(packet, position, kind);
    return;
  }
  if (!held_.empty()) {
    release();
  }
  accept(packet, position, kind);
}

void Sender::begin(const FramePacket& packet) {
  acquisition_ = join_(packet.id);
  first_ = {packet.id, table_.number_of(packet.id, table_.anchor(*acquisition_))};
  newest_ = first_;
  newest_place_ = packet.place;
  jump_.reset();
  sealed_.reset();
  paused_ = false;
  table_.insert({*acquisition_, first_.number}, packet);
}

Sender::Kind Sender::classify(const FramePacket& packet, const Position& position) const {
  const bool sealed = sealed_ && position.number <= *sealed_;
  if (!sealed && position > Position{newest_.number, newest_place_}) {
    return Kind::onward;
  }
  switch (table_.match(key_of(position), packet)) {
    case Match::same:
      return Kind::repeat;
    case Match::different:
      return Kind::differs;
    case Match::nothing:
      // A restart would come to the acquisition's first frames before it came to this one.
      return !sealed && position.number == newest_.number &&
                     numbering_.steps(first_.id, packet.id) > 1
                 ? Kind::onward
                 : Kind::delayed;
    case Match::no_frame:
      break;
  }
  const std::uint64_t back = numbering_.steps(packet.id, newest_.id);
  const bool unknown = position.number < first_.number || table_.has_forgotten(key_of(position));
  return back > kFarFrames || (unknown && (paused_ || back > kNearFrames)) ? Kind::distant
                                                                           : Kind::delayed;
}

/// For a packet of the last acquisition's last two frames that the first of this one overtook.
bool Sender::give_to_previous(const FramePacket& packet, const Position& position) {
  const Previous previous = *previous_;
  if (--previous_->packets_left == 0) {
    previous_.reset();
  }
  if (follows_newest(packet, position) || numbering_.steps(packet.id, previous.newest.id) > 1) {
    return false;
  }
  const FrameKey key{previous.acquisition, table_.number_of(packet.id, previous.newest)};
  const Match match = table_.match(key, packet);
  const bool far_ahead =
      position.number > newest_.number && numbering_.steps(newest_.id, packet.id) > 1;
  if (match == Match::same) {
    table_.insert(key, packet);
  } else if (match == Match::nothing && far_ahead) {
    table_.drop_as_late();
  } else {
    return false;
  }
  return true;
}

void Sender::hold(const FramePacket& packet, const Position& position, Kind kind) {
  Held& held =
      held_.emplace_back(Held{packet, {packet.bytes.begin(), packet.bytes.end()}, position, kind});
  held.packet.bytes = held.copy;
  held_repeats_ += kind == Kind::repeat ? 1 : 0;
  holds_up_a_frame_ |=
      kind == Kind::onward || (kind == Kind::delayed && table_.is_open(key_of(position)));
  if (shows_restart(kind) && !first_sign_) {
    first_sign_ = held_.size() - 1;
    hold_until_ = held_.size() + kSecondSignPackets;
  }
  // A restart's first packet may fit a gap, and may have overtaken the last ones before it.
  if (kind == Kind::delayed && !first_sign_ && numbering_.steps(first_.id, packet.id) <= 1) {
    hold_until_ = held_.size() + kSecondSignPackets;
  }
  const std::size_t run = std::max(kRunFrames * places_, kRunPackets);
  if (confirms_restart(held) || held_repeats_ >= run) {
    restart();
  } else if (held_.size() - held_repeats_ >= run) {
    release();
  }
}

bool Sender::confirms_restart(const Held& held) const {
  if (paused_ && (shows_restart(held.kind) || (held_repeats_ != 0 && held_.size() >= places_))) {
    return true;
  }
  if (!shows_restart(held.kind)) {
    return false;
  }
  if (held.kind == Kind::differs && held.position <= Position{first_.number, first_place_}) {
    return true;
  }
  const auto agrees = [&](const Held& other) {
    const std::uint64_t apart = std::min(numbering_.steps(other.packet.id, held.packet.id),
                                         numbering_.steps(held.packet.id, other.packet.id));
    return shows_restart(other.kind) && other.position != held.position &&
           (apart <= kNearFrames || (&other + 1 == &held && other.position < held.position));
  };
  return std::ranges::any_of(std::span{held_}.subspan(*first_sign_), agrees);
}

void Sender::accept(const FramePacket& packet, const Position& position, Kind kind) {
  if (kind == Kind::onward) {
    paused_ = false;
    advance(packet.id, position);
  } else if (kind == Kind::delayed) {
    if (sealed_ && position.number <= *sealed_ && table_.is_open(key_of(position))) {
      table_.drop_as_late();
      return;
    }
    reorders_ = true;
    first_ = position.number < first_.number ? FrameAnchor{packet.id, position.number} : first_;
  }
  table_.insert(key_of(position), packet);
}

/// A jump is believed once a second packet follows it, so a corrupt id leads nowhere.
void Sender::advance(std::uint64_t id, const Position& position) {
  if (position.number <= newest_.number) {
    reorders_ |= position < Position{newest_.number, newest_place_};
    newest_place_ =
        position.number == newest_.number ? std::max(newest_place_, position.place) : newest_place_;
    return;
  }
  const FrameAnchor frame{id, position.number};
  if (numbering_.steps(newest_.id, id) <= 1) {
    numbering_.learn(id);
    newest_ = frame;
    jump_.reset();
  } else if (const std::optional<FrameAnchor> earlier = std::exchange(jump_, frame);
             earlier && earlier->number > newest_.number) {
    newest_ = earlier->number < frame.number ? *earlier : frame;
  } else {
    return;
  }
  newest_place_ = newest_.number == position.number ? position.place : first_place_;
  table_.advance(*acquisition_, newest_);
}

std::vector<Sender::Held> Sender::take_held() {
  held_repeats_ = 0;
  first_sign_.reset();
  hold_until_ = 0;
  holds_up_a_frame_ = false;
  return std::exchange(held_, {});
}

void Sender::release() {
  for (const Held& held : take_held()) {
    accept(held.packet, held.position, held.kind);
  }
}

std::size_t Sender::first_of_new_acquisition() const {
  if (paused_) {
    return 0;
  }
  if (!first_sign_) {  // A run of repeats, which starts with its lowest id.
    return std::ranges::min_element(held_, {},
                                    [](const Held& held) { return held.position.number; }) -
           held_.begin();
  }
  // Packets that lead up to the first sign in order are the new acquisition's, unless they may be
  // the old one's out of order.
  std::size_t first = *first_sign_;
  while (first > 0 && held_[first - 1].position < held_[first].position &&
         (!reorders_ || held_[first - 1].position.number < first_.number)) {
    --first;
  }
  return first;
}

void Sender::restart() {
  const std::size_t first = first_of_new_acquisition();
  const bool may_overlap = !paused_ && first_sign_;
  const std::vector<Held> all = take_held();
  const Held& start = all[first];
  for (const Held& held : std::span{all}.first(first)) {
    const bool near_start = held.position.number <= start.position.number ||
                            numbering_.steps(start.packet.id, held.packet.id) <= 1;
    if (held.kind == Kind::delayed && near_start) {
      table_.drop_as_late();  // It could be of either acquisition, so it is safe in neither.
    } else {
      accept(held.packet, held.position, held.kind);
    }
  }
  previous_ =
      may_overlap ? std::optional(Previous{*acquisition_, newest_, kOverlapPackets}) : std::nullopt;
  acquisition_.reset();
  for (const Held& held : std::span{all}.subspan(first)) {
    take(held.packet);
  }
}

}  // namespace ringlane::stream::detail
