#include "stream/sources/intake.hpp"

#include <algorithm>

#include "stream/support.hpp"

namespace ringlane::stream::detail {

Intake::Intake(const PacketOptions& options, std::size_t inputs, Warnings& warnings)
    : options_(options), inputs_(inputs), warnings_(warnings) {
  if (options.counter) {
    counters_.assign(inputs, Counter(Numbering(*options.counter, options.counter_step)));
    counted_senders_.resize(inputs);
  }
  for (const std::string& text : options.senders) {
    const std::optional<io::Endpoint> sender = io::Endpoint::parse(text);
    if (!sender) {
      refuse("the sender '{}' is not ADDRESS[:PORT] in numbers, such as 10.0.0.2 or [::1]:4000",
             text);
    }
    senders_.push_back(*sender);
  }
}

void Intake::start(Producer& producer) {
  share_producer_.emplace(producer, options_.share);
  if (options_.frames) {
    assembler_.emplace(*share_producer_, options_, inputs_, warnings_);
  }
}

bool Intake::take(std::size_t input, std::span<const Packet> packets) {
  std::unique_lock lock(frames_mutex_, std::defer_lock);
  if (assembler_) {
    lock.lock();
  }
  bool open = true;
  for (const Packet& packet : packets) {
    const bool ends =
        options_.end_on_empty && packet.size == 0 && !packet.fault && is_wanted(packet.sender);
    open = open && !ends && share_producer_->offer();
    std::optional<Drop> cause = open ? admit(input, packet) : std::nullopt;
    if (open && !cause) {
      if (assembler_) {
        assembler_->add(input, packet);
      } else {
        cause = publish(packet);
      }
    }
    if (cause) {
      share_producer_->drop(*cause, 1, assembler_ ? 0 : 1);
    }
    if (packet.page && (cause || !open)) {
      producer().release(*packet.page);
    }
  }
  return open && !stopping();
}

bool Intake::is_wanted(const io::Endpoint& sender) const {
  const auto matches = [&](const io::Endpoint& wanted) {
    return wanted.address == sender.address && (wanted.port == 0 || wanted.port == sender.port);
  };
  return senders_.empty() || sender == io::Endpoint{} || std::ranges::any_of(senders_, matches);
}

bool Intake::filters(const Packet& packet) const {
  return options_.only_bytes.value_or(packet.size) != packet.size || !is_wanted(packet.sender);
}

void Intake::follow(std::size_t input, const Packet& packet) {
  if (!options_.counter || filters(packet)) {
    return;
  }
  if (const std::optional<std::uint64_t> value = options_.counter->read(packet.bytes)) {
    const std::scoped_lock lock(counters_mutex_);
    share_producer_->count_missing(counters_[input].observe(*value));
    if (const std::optional<std::uint64_t> step = counters_[input].other_step()) {
      warnings_.once(
          "the counter rises by {}, not by {}; if nothing is lost, give that as its step "
          "(--counter-step)",
          *step, options_.counter_step);
    }
    std::optional<io::Endpoint>& first = counted_senders_[input];
    first = first.value_or(packet.sender);
    if (*first != packet.sender) {
      warnings_.once(
          "one counter follows packets from both {} and {}; if each sender counts its own, pick "
          "one (--sender)",
          to_string(*first), to_string(packet.sender));
    }
  } else if (packet.size > 0) {
    warnings_.once("a packet of {} bytes is too short to hold the counter", packet.size);
  }
}

std::optional<Drop> Intake::admit(std::size_t input, const Packet& packet) {
  if (packet.fault) {
    return packet.fault;
  }
  if (filters(packet)) {
    if (!is_wanted(packet.sender)) {
      warnings_.once("packets from {} are filtered, as it is not among the senders",
                     to_string(packet.sender));
    }
    return Drop::filtered;
  }
  follow(input, packet);
  const std::size_t page_bytes = producer().shape().page_bytes;
  if (packet.size > packet.bytes.size() ||
      (!assembler_ && packet.size > options_.header_bytes + page_bytes)) {
    warnings_.once("a packet of {} bytes does not fit a page of {}; make the pages larger",
                   packet.size, page_bytes);
    return Drop::too_large;
  }
  if (packet.size < options_.header_bytes) {
    warnings_.once("a packet of {} bytes is too short for its header", packet.size);
    return Drop::malformed;
  }
  return std::nullopt;
}

std::optional<Drop> Intake::publish(const Packet& packet) {
  const std::span<const std::byte> payload = packet.bytes.subspan(options_.header_bytes);
  std::optional<Page> page = packet.page;
  if (!page) {
    page = packet.ring_was_full ? producer().try_claim() : producer().claim();
    if (!page) {
      return Drop::ring_full;
    }
    std::ranges::copy(payload, page->bytes.begin());
  }
  share_producer_->publish(*page, payload.size(),
                           {.header = packet.bytes.first(options_.header_bytes)});
  return std::nullopt;
}

void Intake::take_lost(std::uint64_t packets) {
  const std::uint64_t offered = producer().offer(packets);
  producer().drop(Drop::socket, offered, assembler_ ? 0 : offered);
}

void Intake::idle() {
  if (assembler_) {
    const std::scoped_lock lock(frames_mutex_);
    assembler_->expire();
  }
}

void Intake::finish() {
  share_producer_->end(stopping() || finishing());
  if (assembler_) {
    assembler_->finish();
  }
  const std::scoped_lock lock(counters_mutex_);
  for (Counter& counter : counters_) {
    share_producer_->count_missing(counter.finish());
  }
}

void Intake::abandon() { abandoned_.store(true, std::memory_order_relaxed); }

bool Intake::stopping() const {
  return abandoned_.load(std::memory_order_relaxed) ||
         (share_producer_ && share_producer_->stopping());
}

std::uint64_t Intake::acquisition_of(std::size_t input) {
  const std::scoped_lock lock(frames_mutex_);
  return assembler_->acquisition_of(input);
}

std::optional<CounterReport> Intake::counter(std::size_t input) const {
  const std::scoped_lock lock(counters_mutex_);
  return counters_.empty() || !options_.share.last() ? std::nullopt : counters_[input].report();
}

}  // namespace ringlane::stream::detail
