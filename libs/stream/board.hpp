// The driver of a DMA engine, whether a board or the emulator is behind its registers.
#pragma once

#include <optional>

#include "stream/emulator.hpp"
#include "stream/external_source.hpp"
#include "stream/system.hpp"
#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

class Board final : public ExternalSource {
 public:
  /// Maps the registers, and writes none of them.
  explicit Board(BoardOptions options);
  ~Board() override { close(); }

  [[nodiscard]] PageShape shape() const override { return {.page_bytes = options_.page_bytes}; }
  [[nodiscard]] std::string name() const override;

  /// Leaves the engine reset and set up, with every page queued.
  Ring attach(const Device& device, const Options& options) override;
  [[nodiscard]] std::uint64_t receipt_for(std::uint64_t page) const override;
  void start() override;
  void halt() noexcept override;
  void close() noexcept override;
  bool ended() override;
  [[nodiscard]] std::uint64_t dropped() const override;
  [[nodiscard]] bool counts_losses() const override { return options_.emulation.has_value(); }
  /// The emulator stands for an instrument only if it keeps a pace.
  [[nodiscard]] bool live() const override;

  /// After attach().
  [[nodiscard]] const Bar& bar() const { return bar_; }

 private:
  enum class State : std::uint8_t { closed, stopped, running };

  [[nodiscard]] bool goes_on_bus(const Device& device, const Options& options) const;
  void place_memory(const Device& device, const Options& options);
  void place_on_bus(const Device& device);
  [[nodiscard]] std::size_t ring_bytes() const;
  void make_emulator(const Device& device, const Options& options);
  [[nodiscard]] std::uint64_t bus_address_of(const Buffer& buffer) const;

  /// With the pause that must follow it.
  template <class Word>
  void write(std::size_t offset, Word value);
  void pause(std::chrono::nanoseconds time);
  void stop_engine();
  void reset_engine();
  void set_up_engine();
  void check_progress() const;
  void warn_of_failure(const std::function<void()>& step) noexcept;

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
  State state_ = State::closed;
  std::optional<Warnings> warnings_;
  std::optional<Emulator> emulator_;
};

}  // namespace ringlane::stream::detail
