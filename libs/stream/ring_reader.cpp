#include "stream/ring_reader.hpp"

#include "stream/kernels.hpp"

namespace ringlane::stream::detail {

RingReader::RingReader(ExternalSource& source, const Device& device, const Options& options)
    : source_(source),
      ring_(source.attach(device, options)),
      pages_(ring_.pages, ring_.stride, source.shape().page_bytes) {
  if (ring_.receipt.memory() == Memory::device) {
    write_register_ = compile_kernels(device).kernel("write_register");
    register_queue_ = device.make_queue({.name = "free pages", .non_blocking = true});
  }
}

std::uint64_t RingReader::poll() {
  const std::uint64_t marker = ring_.published();
  if (marker != published_) {
    if (marker < published_ || marker - returned_ > ring_.count) {
      refuse("{}: the producer's marker is {}, which cannot be after {} pages of a ring of {}",
             source_.name(), marker, published_, ring_.count);
    }
    published_ = marker;
    sightings_.push_back({marker, now_ns()});
  }
  return marker;
}

abi::PageNote RingReader::note_of(std::uint64_t page) {
  while (sightings_.front().published <= page) {
    sightings_.pop_front();
  }
  abi::PageNote note{.bytes = pages_.bytes(), .sequence = page, .published_ns = 0, .reserved = 0};
  if (ring_.notes.size_bytes() != 0) {
    // Relaxed: reading the marker has acquired them.
    const abi::PageNote& given = ring_.notes.host_span<abi::PageNote>()[page % ring_.count];
    note.bytes = abi::load<abi::Order::relaxed>(&given.bytes);
    note.sequence = abi::load<abi::Order::relaxed>(&given.sequence);
    note.published_ns = abi::load<abi::Order::relaxed>(&given.published_ns);
  }
  const auto seen_ns = static_cast<std::uint64_t>(sightings_.front().time_ns);
  if (note.published_ns == 0 || note.published_ns > seen_ns) {
    note.published_ns = seen_ns;
  }
  return note;
}

void RingReader::give_back() {
  const std::uint64_t receipt = source_.receipt_for(returned_++);
  if (ring_.receipt.memory() == Memory::device) {
    register_queue_.submit(write_register_, {}, ring_.receipt, ring_.receipt_offset_bytes, receipt);
  } else {
    write_word(ring_.receipt, receipt);
  }
}

void RingReader::flush() const {
  if (ring_.receipt.memory() == Memory::device) {
    register_queue_.wait();
  }
}

}  // namespace ringlane::stream::detail
