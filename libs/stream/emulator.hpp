// KIT's DMA engine, modelled at its registers.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/device/stream_abi.hpp>
#include <ringlane/stream/external.hpp>
#include <thread>
#include <vector>

#include "stream/dma_engine.hpp"

namespace ringlane::stream::detail {

/// It is shown each write and each pause of the driver, and refuses those that the engine would not
/// take. Pauses take no real time.
///
/// While it runs, the device writes `free_page`. Hardware would see every such write, but a thread
/// can only sample memory. So the order in which pages were first queued stands for their order
/// ever after: an address also frees the pages before it, whose addresses it may have overwritten.
class Emulator {
 public:
  /// Memory that the engine can reach.
  struct Window {
    std::uint64_t bus_address;
    Buffer buffer;
  };

  /// What a board's firmware and its instrument would decide.
  struct Setup {
    Bar bar;
    Registers registers;
    std::vector<Window> windows;
    double pages_per_second;
    bool drops;
    std::uint64_t count;
    abi::PageNote* notes;  // Where it describes each page, by its place in the order.
  };

  Emulator(const Device& device, Setup setup);

  /// Stores the driver's write in the register, and acts on it. Throws Error if it is refused.
  template <class Word>
  void write(std::size_t offset, Word value) {
    if (offset != setup_.registers.free_page) {
      setup_.bar.at<Word>(offset).store(value, std::memory_order_release);
    }
    take_write(offset, value);
  }
  void pause(std::chrono::nanoseconds time) { since_write_ += time; }

  /// Whether it has offered Setup::count pages. Throws what made it fail.
  [[nodiscard]] bool finished() const;
  /// These two are exact once it has finished, or `run` is 0.
  [[nodiscard]] std::uint64_t filled_pages() const { return filled_pages_; }
  [[nodiscard]] std::uint64_t lost_pages() const { return lost_pages_; }

 private:
  void take_write(std::size_t offset, std::uint64_t value);
  void check_pause(std::size_t offset);
  void check_setup();

  void run(const std::stop_token& stop);
  /// Returns whether there were any.
  bool take_free_pages();
  /// Returns whether it offered a page.
  bool offer_page(std::int64_t time_ns);
  void fill(std::size_t place);
  void report_progress(bool empty) const;
  template <class Word>
  void write_status(std::uint64_t bus_address, Word value) const;
  /// Writes the first bytes of `staging_` to all of `target`, which is in device memory.
  void copy_out(const Buffer& target) const;
  [[nodiscard]] std::uint64_t address_in(std::size_t address_register) const;
  /// Throws Error unless a window holds these bytes.
  [[nodiscard]] Buffer resolve(std::uint64_t bus_address, std::size_t size_bytes) const;

  Device device_;
  Setup setup_;
  Queue queue_;

  std::optional<std::size_t> last_written_;
  std::chrono::nanoseconds since_write_{};
  bool in_reset_ = false;
  bool was_reset_ = false;

  std::vector<std::uint64_t> order_;  // The pages' addresses.
  std::size_t page_words_ = 0;
  std::uint64_t queued_pages_ = 0;
  std::uint64_t filled_pages_ = 0;
  std::uint64_t lost_pages_ = 0;
  double due_ns_ = 0;  // Since `run` was set.
  Buffer staging_;     // For writes to device memory.

  std::exception_ptr failure_;  // Written before finished_.
  std::atomic<bool> finished_{false};
  std::jthread thread_;
};

}  // namespace ringlane::stream::detail
