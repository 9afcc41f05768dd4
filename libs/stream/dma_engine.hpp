// What the driver and the emulator both know of KIT's DMA engine. The facts are from dma/ipe* of
// github.com/ufodaq/pcitool, for the engine's third generation in streaming mode.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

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

/// The bits of Registers::packet_words that hold the length. The others are flags.
inline constexpr std::uint32_t kPacketWordsMask = 0x7FFF;

/// What the engine writes to the progress address.
struct Progress {
  std::uint32_t application_word;
  std::uint32_t empty;      // Not 0 if the engine has no more data waiting.
  std::uint64_t last_page;  // The bus address of the page that it filled last, or 0.
};
static_assert(offsetof(Progress, empty) == 4 && offsetof(Progress, last_page) == 8);

}  // namespace ringlane::stream::detail
