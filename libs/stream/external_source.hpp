// The seam between a pipeline and a producer that is not one of its threads.
#pragma once

#include <optional>
#include <ringlane/device/atomic.hpp>
#include <ringlane/device/stream_abi.hpp>
#include <ringlane/stream/pipeline.hpp>

#include "stream/support.hpp"

namespace ringlane::stream::detail {

/// One store. It pairs with the acquire of whoever polls the word.
template <class Word>
void write_word(const Buffer& word, Word value) {
  if (word.memory() == Memory::host) {
    abi::store<abi::Order::release>(word.host_span<Word>().data(), value);
  } else {
    word.upload(std::span(&value, 1));
  }
}

/// The producer fills the ring's pages in turn, and counts them in a marker. The pipeline gives
/// each back by writing a word. One thread at a time calls it.
class ExternalSource : public Source {
 public:
  struct Ring {
    Buffer pages{};
    std::size_t count = 0;
    std::size_t stride = 0;
    Buffer marker{};                     // 8 bytes of host memory.
    std::optional<Signal> bus_marker{};  // Instead, for a ring from Device::allocate_on_bus.
    /// The word that gives pages back. One on the bus is in device memory, and at an offset.
    Buffer receipt{};
    std::size_t receipt_offset_bytes = 0;
    Buffer notes{};  // An abi::PageNote for each page, in host memory. Without, all are full.

    /// What the marker says. The pages that it counts can then be read.
    [[nodiscard]] std::uint64_t published() const {
      return bus_marker ? bus_marker->value()
                        : abi::load<abi::Order::acquire>(marker.host_span<abi::u64>().data());
    }
  };

  /// `options.pages` is not 0. Throws Error on a second call.
  virtual Ring attach(const Device& device, const Options& options) = 0;
  /// What gives back the page with this number, counted from 0.
  [[nodiscard]] virtual std::uint64_t receipt_for(std::uint64_t page) const = 0;

  virtual void start() = 0;
  /// Tells the producer to stop. It may be called again.
  virtual void halt() noexcept = 0;
  /// After halt(), once no more pages are given back.
  virtual void close() noexcept {}
  /// Whether the producer has published its last page. Throws Error if it has failed or died.
  virtual bool ended() = 0;
  /// How many pages the producer has dropped. Exact after halt().
  [[nodiscard]] virtual std::uint64_t dropped() const = 0;
  /// Whether dropped() has all that the producer lost.
  [[nodiscard]] virtual bool counts_losses() const { return true; }
  /// For errors: "shm:camera".
  [[nodiscard]] virtual std::string name() const = 0;

  void run(Producer& /*producer*/) final {
    refuse("{} has a ring of its own; make it the only source of its pipeline", name());
  }
};

}  // namespace ringlane::stream::detail
