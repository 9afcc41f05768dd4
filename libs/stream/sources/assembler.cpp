#include "stream/sources/assembler.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kSamples = 16;
constexpr std::size_t kRememberedFrames = 1024;

// An instrument that starts again reuses its ids. It shows by a pause, or else by sending nothing
// but packets of closed frames: more of them in a row than a network delays or repeats.
constexpr std::chrono::seconds kRestartPause{5};
constexpr std::size_t kRestartFrames = 4;
constexpr std::size_t kRestartPackets = 256;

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

bool before(std::uint64_t number, std::uint64_t other) {
  return static_cast<std::int64_t>(number - other) < 0;
}

}  // namespace

Assembler::Assembler(Outlet& outlet, const PacketOptions& options, std::size_t inputs,
                     Warnings& warnings)
    : outlet_(outlet),
      producer_(outlet.producer()),
      warnings_(warnings),
      layout_(*options.frames),
      counts_missing_(!options.counter),
      part_packets_(layout_.split ? layout_.packets / inputs : layout_.packets),
      max_open_(std::min(std::max<std::size_t>(producer_.pages() / 2, 2), producer_.pages())),
      ids_(layout_.id.max()) {
  if (layout_.packet_bytes != 0) {
    payload_bytes_ = layout_.packet_bytes - layout_.header_bytes - layout_.footer_bytes;
  }
}

void Assembler::add(std::size_t input, std::span<const std::byte> packet) {
  const std::optional<std::size_t> place = place_of(input, packet);
  if (!place) {
    outlet_.drop(Drop::malformed, 1, 0);
    return;
  }
  last_packet_ = now();
  if (payload_bytes_ != 0) {
    insert(*place, packet);
    return;
  }
  samples_.push_back({*place, {packet.begin(), packet.end()}});
  if (samples_.size() >= std::min(kSamples, layout_.packets)) {
    learn_packet_size();
  }
}

void Assembler::expire() {
  const Clock::time_point time = now();
  if (time - last_packet_ >= layout_.timeout) {
    learn_packet_size();
  }
  for (std::size_t at = 0; at < open_.size();) {
    if (whole(open_[at]) || time - open_[at].touched >= layout_.timeout) {
      close(open_.begin() + static_cast<std::ptrdiff_t>(at));
    } else if (layout_.in_order) {
      break;
    } else {
      ++at;
    }
  }
  if (open_.empty() && !closed_.empty() && time - last_packet_ - kRestartPause >= layout_.timeout) {
    forget();
  }
}

void Assembler::finish() {
  learn_packet_size();
  while (!open_.empty()) {
    close(open_.begin());
  }
}

std::optional<std::size_t> Assembler::place_of(std::size_t input,
                                               std::span<const std::byte> packet) {
  const std::optional<std::uint64_t> index = layout_.index.read(packet);
  if (!index || !layout_.id.read(packet) ||
      packet.size() <= layout_.header_bytes + layout_.footer_bytes) {
    warnings_.once("a packet of {} bytes is too short for the frame's header, fields and payload",
                   packet.size());
    return std::nullopt;
  }
  const std::uint64_t steps = *index - layout_.first_index;
  if (*index < layout_.first_index || steps % layout_.index_step != 0 ||
      steps / layout_.index_step >= part_packets_) {
    warnings_.once(
        "a packet has the index {}, but a frame's {} indices start at {} and step by {}; check the "
        "field, its byte order and its step",
        *index, part_packets_, layout_.first_index, layout_.index_step);
    return std::nullopt;
  }
  return (layout_.split ? input * part_packets_ : 0) + steps / layout_.index_step;
}

std::uint64_t Assembler::number_of(std::uint64_t id) {
  current_ = current_.value_or(id);
  const std::uint64_t max = layout_.id.max();
  const std::uint64_t ahead = (id - *current_) & max;
  return ahead <= max / 2 + 1 ? *current_ + ahead : *current_ + ahead - max - 1;
}

std::size_t Assembler::frame_bytes() const {
  return std::min(payload_bytes_ * layout_.packets, producer_.shape().page_bytes);
}

std::span<std::byte> Assembler::bytes_at(const Page& page, std::size_t place) const {
  const std::size_t start = place * payload_bytes_;
  return page.bytes.subspan(start, std::min(payload_bytes_, frame_bytes() - start));
}

/// By vote, so that a stray packet which comes first does not decide it.
void Assembler::learn_packet_size() {
  const std::size_t page_bytes = producer_.shape().page_bytes;
  std::map<std::size_t, std::size_t> carried{{0, 0}};
  for (const Sample& sample : samples_) {
    const std::size_t bytes = sample.packet.size() - layout_.header_bytes - layout_.footer_bytes;
    if (bytes <= page_bytes && bytes * (layout_.packets - 1) < page_bytes) {
      carried[bytes] += bytes;
      payload_bytes_ = carried[bytes] > carried[payload_bytes_] ? bytes : payload_bytes_;
    }
  }
  for (const Sample& sample : std::exchange(samples_, {})) {
    if (payload_bytes_ != 0) {
      insert(sample.place, sample.packet);
      continue;
    }
    warnings_.once("{} packets of {} bytes do not fit a page of {}; make the pages larger",
                   layout_.packets, sample.packet.size(), page_bytes);
    outlet_.drop(Drop::too_large, 1, 0);
  }
}

bool Assembler::has_right_size(std::size_t place, std::size_t packet_bytes) {
  const std::size_t due = layout_.header_bytes + layout_.footer_bytes +
                          std::min(payload_bytes_, frame_bytes() - place * payload_bytes_);
  if (packet_bytes == due) {
    return true;
  }
  warnings_.once("a packet has {} bytes where the frame's have {}", packet_bytes, due);
  if (packet_bytes < due && place + 1 == layout_.packets) {
    warnings_.once("if a frame's last packet is short, make the pages as large as the frames are");
  }
  outlet_.drop(packet_bytes > due ? Drop::too_large : Drop::malformed, 1, 0);
  return false;
}

void Assembler::insert(std::size_t place, std::span<const std::byte> packet) {
  if (!has_right_size(place, packet.size())) {
    return;
  }
  const std::uint64_t number = number_of(*layout_.id.read(packet));
  auto frame = std::ranges::find(open_, number, &Frame::number);
  if (frame == open_.end()) {
    if (drop_if_closed(number, place)) {
      return;
    }
    frame = open(number);
  }
  stale_run_ = 0;
  if (!test(frame->missing, place)) {
    outlet_.drop(Drop::duplicate, 1, 0);
    return;
  }
  store(*frame, place, packet);
  if (frame->received == std::min<std::size_t>(2, layout_.packets) && before(*current_, number)) {
    current_ = number;
  }
  if (whole(*frame) && !layout_.in_order) {
    close(frame);
  }
  close_whole_frames();
}

bool Assembler::drop_if_closed(std::uint64_t number, std::size_t place) {
  const auto found = closed_.find(number);
  if (found == closed_.end()) {
    return false;
  }
  // An instrument that starts again does so with a frame's first packet.
  if (++stale_run_ > std::max(kRestartFrames * layout_.packets, kRestartPackets) &&
      place % part_packets_ == 0) {
    warnings_.once("frame {} came again; taking it that the instrument has restarted",
                   number & layout_.id.max());
    finish();
    forget();
    current_ = number;
    return false;
  }
  ClosedFrame& frame = found->second;
  const bool late = test(frame.missing, place);
  clear(frame.missing, place);
  count_missing(late && frame.counts_missing ? -1 : 0);
  outlet_.drop(late ? Drop::late : Drop::duplicate, 1, 0);
  return true;
}

Assembler::Frames::iterator Assembler::open(std::uint64_t number) {
  const Clock::time_point arrived = Clock::now();
  const bool straggler = delivered_ && before(number, *delivered_);
  // Frames of which nothing came. Frames have at most 2^20 packets, so this cannot overflow.
  const std::int64_t skipped = ids_.observe(number & layout_.id.max());
  count_missing(skipped * static_cast<std::int64_t>(layout_.packets));

  make_room(number);
  const std::optional<Page> page = producer_.claim();
  blocked_ += Clock::now() - arrived;
  const auto later =
      std::ranges::find_if(open_, [&](const Frame& frame) { return before(number, frame.number); });
  return open_.insert(later, {.number = number,
                              .page = page,
                              .missing = all_set(layout_.packets),
                              .arrived = arrived,
                              .straggler = straggler,
                              .counts_missing = !straggler || skipped < 0});
}

/// The oldest frame goes. But a corrupt id can open a frame far in the future, which never becomes
/// the oldest: it goes first if it has waited longer.
void Assembler::make_room(std::uint64_t number) {
  if (open_.size() < max_open_) {
    return;
  }
  auto victim = open_.begin();
  for (auto frame = open_.begin(); frame != open_.end(); ++frame) {
    if (before(number + max_open_, frame->number) && frame->touched < victim->touched) {
      victim = frame;
    }
  }
  close(victim);
  close_whole_frames();
}

void Assembler::store(Frame& frame, std::size_t place, std::span<const std::byte> packet) {
  if (frame.received++ == 0 || place < frame.header_place) {
    const auto header = packet.first(layout_.header_bytes);
    frame.header.assign(header.begin(), header.end());
    frame.header_place = place;
  }
  clear(frame.missing, place);
  frame.touched = last_packet_;
  if (!frame.page) {
    return;
  }
  const std::span<std::byte> bytes = bytes_at(*frame.page, place);
  std::ranges::copy(packet.subspan(layout_.header_bytes, bytes.size()), bytes.begin());
  if (place == frame.gapless && !whole(frame)) {
    while (!test(frame.missing, frame.gapless)) {
      ++frame.gapless;
    }
    outlet_.settle(*frame.page, frame.gapless * payload_bytes_);
  }
}

void Assembler::close(const Frames::iterator& frame) {
  // The scraps of a frame whose turn has passed are late packets, and no frame.
  const bool scraps = frame->straggler && 2 * frame->received < layout_.packets;
  frame->counts_missing |= !scraps;
  if (!frame->page) {
    outlet_.drop(Drop::ring_full, frame->received, scraps ? 0 : 1);
  } else if (scraps) {
    producer_.release(*frame->page);
    outlet_.drop(Drop::late, frame->received, 0);
  } else {
    publish(*frame);
  }
  if (!scraps && (frame->received > 1 || whole(*frame))) {
    delivered_ = frame->number;
  }
  if (frame->counts_missing) {
    count_missing(static_cast<std::int64_t>(layout_.packets - frame->received));
  }
  // A lone packet from the future has a corrupt id, and must not make the real frame late.
  if (frame->received > 1 || !before(*current_ + 1, frame->number)) {
    remember(*frame);
  }
  open_.erase(frame);
}

void Assembler::close_whole_frames() {
  while (!open_.empty() && whole(open_.front())) {
    close(open_.begin());
  }
}

void Assembler::publish(const Frame& frame) {
  for (std::size_t place = frame.gapless; !whole(frame) && place < layout_.packets; ++place) {
    if (test(frame.missing, place)) {
      std::ranges::fill(bytes_at(*frame.page, place), std::byte{0});
    }
  }
  const std::chrono::nanoseconds arrival = frame.arrived.time_since_epoch();
  outlet_.publish(*frame.page, frame_bytes(),
                  {.frame_id = frame.number & layout_.id.max(),
                   .arrival_ns = arrival.count(),
                   .packets = frame.received,
                   .header = frame.header,
                   .missing = frame.missing});
}

void Assembler::remember(Frame& frame) {
  if (closing_order_.size() == kRememberedFrames) {
    closed_.erase(closing_order_.front());
    closing_order_.pop_front();
  }
  closed_[frame.number] = {std::move(frame.missing), frame.counts_missing};
  closing_order_.push_back(frame.number);
}

void Assembler::forget() {
  closed_.clear();
  closing_order_.clear();
  delivered_.reset();
  current_.reset();
}

void Assembler::count_missing(std::int64_t packets) {
  if (counts_missing_ && packets != 0) {
    outlet_.count_missing(packets);
  }
}

}  // namespace ringlane::stream::detail
