#pragma once

#include <cstddef>
#include <memory>
#include <ringlane/device.hpp>
#include <span>

namespace ringlane::cli {

/// A buffer for a kernel that may have been given the wrong size or grid. Writes just outside it
/// land in margins, where they can be found. On the CPU, those further out fault while the kernel
/// is running, and so can be named, instead of damaging the heap.
///
/// It must outlive the tasks that use it.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;
  GuardedBuffer(const Device& device, std::span<const std::byte> contents);

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] bool margins_intact() const;

 private:
  std::shared_ptr<void> mapping_;
  Buffer with_margins_;
  Buffer buffer_;
};

}  // namespace ringlane::cli
