// The driver of a DMA engine, whether a board or the emulator is behind its registers.
#pragma once

#include <optional>

#include "stream/emulator.hpp"
#include "stream/external_source.hpp"
#include "stream/system.hpp"

namespace ringlane::stream::detail {

class Board final : public ExternalSource {
 public:
  /// Maps the registers, and writes none of them.
  explicit Board(BoardOptions options);
  ~Board() override { halt(); }

  [[nodiscard]] PageShape shape() const override { return {.page_bytes = options_.page_bytes}; }
  [[nodiscard]] std::string name() const override;

  /// Leaves the engine reset and set up, with every page queued.
  Ring attach(const Device& device, const Options& options) override;
  [[nodiscard]] std::uint64_t receipt_for(std::uint64_t page) const override;
  void start() override;
  void halt() noexcept override;
  bool ended() override;
  [[nodiscard]] std::uint64_t dropped() const override;

  // After attach().

  /// Stops the engine, and puts it back as attach() left it.
  void reset();
  [[nodiscard]] const Bar& bar() const { return bar_; }

 private:
  /// Returns how much of the BAR is used.
  std::size_t check_options(std::size_t bar_bytes) const;
  [[nodiscard]] bool goes_on_bus(const Device& device, const Options& options) const;
  void place_memory(const Device& device, const Options& options);
  void place_on_bus(const Device& device);
  [[nodiscard]] std::size_t ring_bytes() const;
  void start_emulator(const Device& device, const Options& options);
  [[nodiscard]] std::uint64_t bus_address_of(const Buffer& buffer) const;
  /// Once the engine has stopped.
  [[nodiscard]] Progress progress() const;
  /// Returns once the engine has taken what was just written to a register.
  template <class Word>
  void flush(std::size_t offset) const;

  BoardOptions options_;
  std::optional<SharedMapping> bar_mapping_;
  std::optional<SharedMapping> memory_mapping_;
  Buffer registers_;
  Bar bar_;
  Ring ring_;
  Buffer status_;  // The Progress, and the marker unless that is Ring::bus_marker.
  std::uint64_t ring_bus_address_ = 0;
  std::uint64_t status_bus_address_ = 0;
  std::uint64_t marker_bus_address_ = 0;
  std::optional<Emulator> emulator_;
};

}  // namespace ringlane::stream::detail
