#include "stream/sources/assembler.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <set>

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kSamples = 16;
constexpr std::size_t kMaxSenders = 512;
// An acquisition stays open for an input that lags, but not for one that has died.
constexpr std::uint64_t kMaxLagAcquisitions = 64;

}  // namespace

Assembler::Assembler(ShareProducer& share_producer, const PacketOptions& options,
                     std::size_t inputs, Warnings& warnings)
    : share_producer_(share_producer),
      warnings_(warnings),
      layout_(*options.frames),
      part_packets_(layout_.split ? layout_.packets / inputs : layout_.packets),
      table_(share_producer, options, warnings),
      joined_(inputs) {
  if (layout_.packet_bytes != 0) {
    table_.set_payload_bytes(layout_.packet_bytes - layout_.header_bytes - layout_.footer_bytes);
  }
}

void Assembler::add(std::size_t input, const Packet& packet) {
  const std::optional<std::size_t> place = place_of(input, packet.bytes);
  if (!place) {
    share_producer_.drop(Drop::malformed, 1, 0);
    return;
  }
  table_.touch();
  if (table_.payload_bytes() != 0) {
    insert(input, *place, packet);
    return;
  }
  Sample& sample = samples_.emplace_back(
      Sample{input, *place, packet, {packet.bytes.begin(), packet.bytes.end()}});
  sample.packet.bytes = sample.copy;
  if (samples_.size() >= std::min(kSamples, layout_.packets)) {
    learn_packet_size();
  }
}

void Assembler::expire() {
  if (!samples_.empty() && table_.now() - table_.last_packet() >= layout_.timeout) {
    learn_packet_size();
  }
  for (auto& [origin, sender] : senders_) {
    sender.expire();
  }
  table_.expire();
}

void Assembler::finish() {
  learn_packet_size();
  for (auto& [origin, sender] : senders_) {
    sender.flush();
  }
  for (const std::uint64_t acquisition : table_.acquisitions()) {
    table_.end(acquisition);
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

/// By vote, so that a stray packet which comes first does not decide it.
void Assembler::learn_packet_size() {
  const std::size_t page_bytes = share_producer_.producer().shape().page_bytes;
  std::map<std::size_t, std::size_t> carried{{0, 0}};
  for (const Sample& sample : samples_) {
    const std::size_t bytes = sample.copy.size() - layout_.header_bytes - layout_.footer_bytes;
    if (bytes <= page_bytes && bytes * (layout_.packets - 1) < page_bytes) {
      carried[bytes] += bytes;
      if (carried[bytes] > carried[table_.payload_bytes()]) {
        table_.set_payload_bytes(bytes);
      }
    }
  }
  for (const Sample& sample : std::exchange(samples_, {})) {
    if (table_.payload_bytes() != 0) {
      insert(sample.input, sample.place, sample.packet);
      continue;
    }
    warnings_.once("{} packets of {} bytes do not fit a page of {}; make the pages larger",
                   layout_.packets, sample.copy.size(), page_bytes);
    share_producer_.drop(Drop::too_large, 1, 0);
  }
}

bool Assembler::has_right_size(std::size_t place, std::size_t packet_bytes) {
  const std::size_t payload_bytes = table_.payload_bytes();
  const std::size_t due = layout_.header_bytes + layout_.footer_bytes +
                          std::min(payload_bytes, table_.frame_bytes() - place * payload_bytes);
  if (packet_bytes == due) {
    return true;
  }
  warnings_.once("a packet has {} bytes where the frame's have {}", packet_bytes, due);
  if (packet_bytes < due && place + 1 == layout_.packets) {
    warnings_.once("if a frame's last packet is short, make the pages as large as the frames are");
  }
  share_producer_.drop(packet_bytes > due ? Drop::too_large : Drop::malformed, 1, 0);
  return false;
}

void Assembler::insert(std::size_t input, std::size_t place, const Packet& packet) {
  if (has_right_size(place, packet.bytes.size())) {
    sender_at({input, layout_.mix_senders ? io::Endpoint{} : packet.sender})
        .add({.id = *layout_.id.read(packet.bytes),
              .place = place,
              .hash = XXH3_64bits(packet.bytes.data(), packet.bytes.size()),
              .bytes = packet.bytes},
             packet.captured);
  }
}

Sender& Assembler::sender_at(const Origin& origin) {
  if (const auto known = senders_.find(origin); known != senders_.end()) {
    return known->second;
  }
  const auto other = senders_.lower_bound({origin.first, {}});
  if (other != senders_.end() && other->first.first == origin.first) {
    warnings_.once(
        "packets come from both {} and {}; each sender's make frames of their own, in an "
        "acquisition of their own. Pick one (--sender), or mix them if they fill the same frames "
        "(--mix-senders)",
        to_string(other->first.second), to_string(origin.second));
  }
  if (senders_.size() == kMaxSenders) {
    forget_quietest_sender();
  }
  return senders_
      .try_emplace(origin, table_, layout_, layout_.split ? origin.first * part_packets_ : 0,
                   part_packets_, [this, origin](std::uint64_t id) { return join(origin, id); })
      .first->second;
}

void Assembler::forget_quietest_sender() {
  const auto quietest = std::ranges::min_element(
      senders_, {}, [](const auto& entry) { return entry.second.last_heard(); });
  quietest->second.flush();
  acquisitions_.erase(quietest->first);
  senders_.erase(quietest);
}

std::uint64_t Assembler::join(const Origin& origin, std::uint64_t id) {
  std::optional<std::uint64_t>& latest = joined_[origin.first];
  latest = table_.join(latest, id);
  acquisitions_[origin] = *latest;
  end_unused_acquisitions();
  return *latest;
}

/// An acquisition ends once no sender is in it, and no input may still come to it.
void Assembler::end_unused_acquisitions() {
  std::set<std::uint64_t> used;
  std::uint64_t slowest = ~std::uint64_t{0};
  for (const auto& [origin, acquisition] : acquisitions_) {
    used.insert(acquisition);
    slowest = std::min(slowest, *joined_[origin.first]);
  }
  for (const std::uint64_t acquisition : table_.acquisitions()) {
    const bool awaited =
        acquisition > slowest && acquisition + kMaxLagAcquisitions > *used.rbegin();
    if (!used.contains(acquisition) && !awaited) {
      table_.end(acquisition);
    }
  }
}

}  // namespace ringlane::stream::detail
