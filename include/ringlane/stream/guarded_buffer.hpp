#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/device.hpp>
#include <span>

namespace ringlane::stream {

/// Arrays for a kernel that may have been given the wrong size or grid. Writes just outside one
/// land in margins, where they can be found. On the CPU, those far outside them all fault while the
/// kernel is running, and so can be named, instead of damaging the heap.
class GuardedBuffer {
 public:
  struct Shape {
    std::size_t array_bytes = 0;
    std::size_t arrays = 1;
    /// At least. This is more than a spare block of 1,024 threads usually touches.
    std::size_t margin_bytes = std::size_t{64} << 10U;
    std::size_t alignment = 16;
    Memory memory = Memory::device;
  };

  enum class Damage : std::uint8_t {
    none,
    margin,
    beyond,  ///< The writes cross the margin, so they may have reached the next array.
  };

  GuardedBuffer() = default;
  /// One array, with these contents.
  GuardedBuffer(const Device& device, std::span<const std::byte> contents);
  /// Arrays in the host's memory start as zeros. Throws Error if there is no room.
  GuardedBuffer(const Device& device, const Shape& shape);

  /// The first array.
  [[nodiscard]] const Buffer& buffer() const { return first_; }
  /// All of them, each with the margin that follows it.
  [[nodiscard]] Buffer strided() const;
  [[nodiscard]] std::size_t stride_bytes() const { return stride_bytes_; }

  /// Of the margins after `count` arrays from `first` on, and of the one before array 0 if that is
  /// among them. Kernels must have finished with those arrays.
  [[nodiscard]] Damage damage(std::size_t first, std::size_t count) const;
  [[nodiscard]] bool margins_intact() const { return damage(0, 1) == Damage::none; }

 private:
  [[nodiscard]] Damage damage_at(std::size_t offset_bytes, std::size_t size_bytes) const;

  Buffer whole_;
  Buffer first_;
  std::size_t stride_bytes_ = 0;
};

}  // namespace ringlane::stream
