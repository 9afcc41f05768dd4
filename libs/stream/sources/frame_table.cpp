#include "stream/sources/frame_table.hpp"

#include <algorithm>
#include <utility>

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kRememberedFrames = 1024;
// Large frames are remembered for less long, so that their hashes take at most 32 MiB.
constexpr std::size_t kRememberedPackets = std::size_t{1} << 22U;

bool test(const std::vector<std::uint64_t>& mask, std::size_t bit) {
  return (mask[bit / 64] >> (bit % 64) & 1U) != 0;
}

void clear(std::vector<std::uint64_t>& mask, std::size_t bit) {
  mask[bit / 64] &= ~(std::uint64_t{1} << (bit % 64));
}

std::vector<std::uint64_t> all_set(std::size_t bits) {
  std::vector<std::uint64_t> mask((bits + 63) / 64, ~std::uint64_t{0});
  mask.back() >>= 64 * mask.size() - bits;
  return mask;
}

}  // namespace

FrameTable::FrameTable(ShareProducer& share_producer, const PacketOptions& options,
                       Warnings& warnings)
    : share_producer_(share_producer),
      producer_(share_producer.producer()),
      warnings_(warnings),
      layout_(*options.frames),
      numbering_(layout_.id, layout_.id_step),
      counts_missing_(!options.counter),
      max_open_(std::min(std::max<std::size_t>(producer_.pages() / 2, 2), producer_.pages())),
      max_remembered_(std::min(kRememberedFrames, kRememberedPackets / layout_.packets)) {}

std::size_t FrameTable::frame_bytes() const {
  return std::min(payload_bytes_ * layout_.packets, producer_.shape().page_bytes);
}

std::span<std::byte> FrameTable::bytes_at(const Page& page, std::size_t place) const {
  const std::size_t start = place * payload_bytes_;
  return page.bytes.subspan(start, std::min(payload_bytes_, frame_bytes() - start));
}

FrameTable::Frames::iterator FrameTable::first_of(std::uint64_t acquisition) {
  return std::ranges::lower_bound(open_, FrameKey{acquisition, 0}, {}, &Frame::key);
}

FrameTable::Match FrameTable::match(const Contents& contents, const FramePacket& packet) {
  if (test(contents.missing, packet.place)) {
    return Match::nothing;
  }
  return contents.hashes[packet.place] == packet.hash ? Match::same : Match::different;
}

FrameTable::Match FrameTable::match(const FrameKey& key, const FramePacket& packet) const {
  const auto frame = std::ranges::lower_bound(open_, key, {}, &Frame::key);
  if (frame != open_.end() && frame->key == key) {
    return match(frame->contents, packet);
  }
  const auto closed = closed_.find(key);
  return closed == closed_.end() ? Match::no_frame : match(closed->second, packet);
}

bool FrameTable::is_open(const FrameKey& key) const {
  return std::ranges::binary_search(open_, key, {}, &Frame::key);
}

bool FrameTable::has_forgotten(const FrameKey& key) const {
  return key.number <= acquisitions_.at(key.acquisition).forgotten;
}

std::uint64_t FrameTable::join(std::optional<std::uint64_t> previous, std::uint64_t id) {
  if (!previous && !acquisitions_.empty()) {
    return acquisitions_.rbegin()->first;
  }
  // If the frame has closed in a later acquisition, this input was silent throughout that one.
  for (auto later = acquisitions_.upper_bound(previous.value_or(0)); later != acquisitions_.end();
       ++later) {
    const FrameKey key{later->first, number_of(id, later->second.newest)};
    if (!closed_.contains(key) && !has_forgotten(key)) {
      return later->first;
    }
  }
  acquisitions_.emplace(next_acquisition_, Acquisition{Counter(numbering_), {.id = id}});
  return next_acquisition_++;
}

FrameAnchor FrameTable::anchor(std::uint64_t acquisition) const {
  return acquisitions_.at(acquisition).newest;
}

void FrameTable::advance(std::uint64_t acquisition, const FrameAnchor& newest) {
  FrameAnchor& known = acquisitions_.at(acquisition).newest;
  known = newest.number > known.number ? newest : known;
}

std::uint64_t FrameTable::number_of(std::uint64_t id, const FrameAnchor& near) const {
  // A long jump across the wrap is hardly a loss if it ends on one of the first few ids. The
  // instrument has started again, from more than half way through the range.
  constexpr std::uint64_t kUnlikely = 64;
  const bool starts_again =
      id < near.id && numbering_.steps(near.id, id) / kUnlikely > id / numbering_.step();
  return numbering_.is_ahead(near.id, id) && !starts_again
             ? near.number + ((id - near.id) & numbering_.max())
             : near.number - ((near.id - id) & numbering_.max());
}

std::vector<std::uint64_t> FrameTable::acquisitions() const {
  std::vector<std::uint64_t> numbers;
  numbers.reserve(acquisitions_.size());
  for (const auto& entry : acquisitions_) {
    numbers.push_back(entry.first);
  }
  return numbers;
}

void FrameTable::end(std::uint64_t acquisition) {
  for (auto frame = first_of(acquisition);
       frame != open_.end() && frame->key.acquisition == acquisition;) {
    frame = close(frame);
  }
  acquisitions_.erase(acquisition);
}

void FrameTable::expire() {
  const Clock::time_point time = now();
  for (auto frame = open_.begin(); frame != open_.end();) {
    if (whole(*frame) || time - frame->touched >= layout_.timeout) {
      frame = close(frame);
    } else {
      frame = layout_.in_order ? first_of(frame->key.acquisition + 1) : frame + 1;
    }
  }
}

void FrameTable::insert(const FrameKey& key, const FramePacket& packet) {
  auto frame = std::ranges::lower_bound(open_, key, {}, &Frame::key);
  if (frame == open_.end() || frame->key != key) {
    if (const auto closed = closed_.find(key); closed != closed_.end()) {
      drop_for_closed(closed->second, packet);
      return;
    }
    frame = open(key, packet.id);
  }
  if (const Match found = match(frame->contents, packet); found != Match::nothing) {
    drop_for(found);
    return;
  }
  store(*frame, packet);
  if (!whole(*frame)) {
    return;
  }
  if (!layout_.in_order) {
    close(frame);
  }
  close_whole_frames(key.acquisition);
}

void FrameTable::drop_for(Match match) {
  if (match == Match::different) {
    warnings_.once(
        "a packet differs from one that came before for the same place of its frame, and is "
        "dropped as malformed; if each input holds a part of the frame, split the frames "
        "(--split-frames)");
  }
  share_producer_.drop(match == Match::same ? Drop::duplicate : Drop::malformed, 1, 0);
}

void FrameTable::drop_for_closed(Contents& contents, const FramePacket& packet) {
  if (const Match found = match(contents, packet); found != Match::nothing) {
    drop_for(found);
    return;
  }
  clear(contents.missing, packet.place);
  contents.hashes[packet.place] = packet.hash;
  count_missing(contents.counts_missing ? -1 : 0);
  drop_as_late();
}

FrameTable::Frames::iterator FrameTable::open(const FrameKey& key, std::uint64_t id) {
  const Clock::time_point arrived = Clock::now();
  Acquisition& acquisition = acquisitions_.at(key.acquisition);
  const bool straggler = key.number < acquisition.delivered;
  // Frames of which nothing came. Frames have at most 2^20 packets, so this cannot overflow.
  const std::int64_t skipped = acquisition.ids.observe(id);
  count_missing(skipped * static_cast<std::int64_t>(layout_.packets));
  if (const std::optional<std::uint64_t> step = acquisition.ids.other_step()) {
    warnings_.once(
        "the frames' ids rise by {}, not by {}; if nothing is lost, give that as their "
        "step (--id-step), or give the id as two fields",
        *step, layout_.id_step);
  }

  make_room(key, id);
  const std::optional<Page> page = producer_.claim();
  blocked_ += Clock::now() - arrived;
  return open_.insert(std::ranges::lower_bound(open_, key, {}, &Frame::key),
                      {.key = key,
                       .id = id,
                       .page = page,
                       .contents = {.missing = all_set(layout_.packets),
                                    .hashes = std::vector<std::uint64_t>(layout_.packets),
                                    .counts_missing = !straggler || skipped < 0},
                       .arrived = arrived,
                       .straggler = straggler});
}

/// Of the oldest frame of each acquisition, the one that has waited longest goes. A corrupt id can
/// open a frame far in the future, which never becomes the oldest, so that is a candidate too.
void FrameTable::make_room(const FrameKey& key, std::uint64_t id) {
  if (open_.size() < max_open_) {
    return;
  }
  auto victim = open_.begin();
  for (auto frame = victim + 1; frame != open_.end(); ++frame) {
    const bool oldest = (frame - 1)->key.acquisition != frame->key.acquisition;
    if (frame->turn < victim->turn &&
        (oldest || (frame->key.acquisition == key.acquisition && frame->key > key &&
                    numbering_.steps(id, frame->id) > max_open_))) {
      victim = frame;
    }
  }
  const std::uint64_t acquisition = victim->key.acquisition;
  close(victim);
  close_whole_frames(acquisition);
}

void FrameTable::store(Frame& frame, const FramePacket& packet) {
  const std::size_t place = packet.place;
  if (frame.received++ == 0 || place < frame.header_place) {
    const auto header = packet.bytes.first(layout_.header_bytes);
    frame.header.assign(header.begin(), header.end());
    frame.header_place = place;
  }
  clear(frame.contents.missing, place);
  frame.contents.hashes[place] = packet.hash;
  frame.touched = last_packet_;
  frame.turn = ++turn_;
  if (!frame.page) {
    return;
  }
  const std::span<std::byte> bytes = bytes_at(*frame.page, place);
  std::ranges::copy(packet.bytes.subspan(layout_.header_bytes, bytes.size()), bytes.begin());
  if (place == frame.gapless && !whole(frame)) {
    while (!test(frame.contents.missing, frame.gapless)) {
      ++frame.gapless;
    }
    share_producer_.settle(*frame.page, frame.gapless * payload_bytes_);
  }
}

FrameTable::Frames::iterator FrameTable::close(const Frames::iterator& frame) {
  Acquisition& acquisition = acquisitions_.at(frame->key.acquisition);
  // If a later frame was delivered first, less than half of a frame counts as late packets.
  const bool late = frame->straggler && 2 * frame->received < layout_.packets;
  frame->contents.counts_missing |= !late;
  if (!frame->page) {
    share_producer_.drop(Drop::ring_full, frame->received, late ? 0 : 1);
  } else if (late) {
    producer_.release(*frame->page);
    share_producer_.drop(Drop::late, frame->received, 0);
  } else {
    publish(*frame);
  }
  if (!late && (frame->received > 1 || whole(*frame))) {
    acquisition.delivered = frame->key.number;
  }
  if (frame->contents.counts_missing) {
    count_missing(static_cast<std::int64_t>(layout_.packets - frame->received));
  }
  // A lone packet from the future has a corrupt id, and must not make the real frame late.
  if (frame->received > 1 || whole(*frame) || frame->key.number <= acquisition.newest.number ||
      numbering_.steps(acquisition.newest.id, frame->id) <= 1) {
    remember(*frame);
  }
  return open_.erase(frame);
}

void FrameTable::close_whole_frames(std::uint64_t acquisition) {
  for (auto frame = first_of(acquisition);
       frame != open_.end() && frame->key.acquisition == acquisition && whole(*frame);) {
    frame = close(frame);
  }
}

void FrameTable::publish(const Frame& frame) {
  for (std::size_t place = frame.gapless; !whole(frame) && place < layout_.packets; ++place) {
    if (test(frame.contents.missing, place)) {
      std::ranges::fill(bytes_at(*frame.page, place), std::byte{0});
    }
  }
  const std::chrono::nanoseconds arrival = frame.arrived.time_since_epoch();
  share_producer_.publish(*frame.page, frame_bytes(),
                          {.frame_id = frame.id,
                           .arrival_ns = arrival.count(),
                           .packets = frame.received,
                           .header = frame.header,
                           .missing = frame.contents.missing,
                           .acquisition = frame.key.acquisition});
}

void FrameTable::remember(Frame& frame) {
  if (closing_order_.size() == max_remembered_) {
    const FrameKey oldest = closing_order_.front();
    closing_order_.pop_front();
    closed_.erase(oldest);
    if (const auto found = acquisitions_.find(oldest.acquisition); found != acquisitions_.end()) {
      Acquisition& its = found->second;
      its.forgotten = std::max(its.forgotten, std::min(oldest.number, its.newest.number));
    }
  }
  closed_[frame.key] = std::move(frame.contents);
  closing_order_.push_back(frame.key);
}

void FrameTable::count_missing(std::int64_t packets) {
  if (counts_missing_ && packets != 0) {
    share_producer_.count_missing(packets);
  }
}

}  // namespace ringlane::stream::detail
