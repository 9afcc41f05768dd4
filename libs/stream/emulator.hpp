// A DMA engine, modelled at its registers.
#pragma once

#include <atomic>
#include <exception>
#include <ringlane/device/stream_abi.hpp>
#include <ringlane/stream/external.hpp>
#include <thread>
#include <vector>

namespace ringlane::stream::detail {

/// A board's registers, as the host reaches them.
class Bar {
 public:
  explicit Bar(void* base = nullptr) : base_(static_cast<std::byte*>(base)) {}

  template <class Word>
  [[nodiscard]] std::atomic_ref<Word> at(std::size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<Word*>(base_ + offset));
  }

 private:
  std::byte* base_;
};

/// What the engine writes to the progress address.
struct Progress {
  std::uint64_t filled_pages;
  std::uint64_t lost_pages;
};

/// Each word releases what came before it.
void write_words(const Buffer& target, std::span<const std::uint64_t> words);

/// Hardware sees every write to a register, but a thread can only sample memory. So the emulator
/// clears `reset` and `free_page` once it has read them, and a driver waits for that while it sets
/// up. The order in which pages were first queued then stands for their order ever after: an
/// address in `free_page` also frees the pages before it, whose addresses it may have overwritten.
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
    abi::PageNote* notes;   // Where it describes each page, by its place in the order.
    std::uint64_t* steady;  // Follows the marker until a page is lost. It may be null.
  };

  explicit Emulator(Setup setup);

  /// Waits for the thread to end. The progress is then exact.
  void power_off();
  /// Whether it has offered Setup::count pages. Throws what made it fail.
  [[nodiscard]] bool finished() const;

 private:
  void run(const std::stop_token& stop);
  /// Returns whether there were any.
  bool take_free_pages(bool order_is_known);
  /// Returns whether it offered a page.
  bool offer_page(std::int64_t now_ns);
  void fill(std::size_t place);
  void report_progress() const;
  /// Throws Error unless a window holds these bytes.
  [[nodiscard]] Buffer resolve(std::uint64_t bus_address, std::size_t size_bytes) const;
  void write_at(std::size_t address_register, std::initializer_list<std::uint64_t> words) const;

  Setup setup_;
  std::vector<std::uint64_t> order_;  // The pages' addresses.
  std::uint64_t queued_pages_ = 0;
  Progress progress_{};
  double due_ns_ = 0;                   // Since power-on.
  std::vector<std::uint32_t> staging_;  // For pages in device memory.

  std::exception_ptr failure_;  // Written before finished_.
  std::atomic<bool> finished_{false};
  std::jthread thread_;
};

}  // namespace ringlane::stream::detail
