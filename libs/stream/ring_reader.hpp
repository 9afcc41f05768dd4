#pragma once

#include <deque>

#include "stream/external_source.hpp"
#include "stream/slot_array.hpp"

namespace ringlane::stream::detail {

/// The consumer's end of an ExternalSource's ring. Pages are numbered from 0 as they are published,
/// and are given back in that order. The producer can write anything at any moment, so each word is
/// read once. One thread at a time may call it.
class RingReader {
 public:
  /// Attaches `source`, which must outlive it.
  RingReader(ExternalSource& source, const Device& device, const Options& options);

  /// Any thread may use it.
  [[nodiscard]] const ExternalSource::Ring& ring() const { return ring_; }

  /// Reads the marker: how many pages are published. Throws Error if it cannot be right.
  std::uint64_t poll();
  [[nodiscard]] Place place_of(std::uint64_t page) const { return {&pages_, page % ring_.count}; }
  /// What the producer says of a page that poll() has counted, unchecked. Where it gives no time,
  /// that is when poll() saw the page. Ask in ascending order.
  abi::PageNote note_of(std::uint64_t page);

  /// How many pages have been given back.
  [[nodiscard]] std::uint64_t returned() const { return returned_; }
  /// Lets the producer fill the oldest page again.
  void give_back();
  /// Waits until the producer has been told of all of those.
  void flush() const;

 private:
  /// The marker had this value at this time.
  struct Sighting {
    std::uint64_t published;
    std::int64_t time_ns;
  };

  ExternalSource& source_;
  ExternalSource::Ring ring_;
  SlotArray pages_;
  // Only if the device, and not the host, reaches the word that gives pages back.
  Kernel write_register_;
  Queue register_queue_;

  alignas(64) std::uint64_t published_ = 0;
  std::uint64_t returned_ = 0;
  std::deque<Sighting> sightings_;
};

}  // namespace ringlane::stream::detail
