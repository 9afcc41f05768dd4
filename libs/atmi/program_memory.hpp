// ATMI was made for GPUs that share the process's memory, so its programs pass kernels pointers
// from malloc, to the stack and to globals, with no sizes. This lets other devices use them too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <ringlane/device.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane::atmi {

/// The main thread's heap and stack, and the executable's data. Thread-safe.
class ProgramMemory {
 public:
  /// From now on, malloc takes even large blocks from the heap, and never shrinks it. A device
  /// could not follow pages that are unmapped and mapped again.
  ProgramMemory();

  [[nodiscard]] bool contains(const void* address) const;

  /// For a device that shares addresses: pins all of it, as far as it has grown, so that a kernel
  /// can follow pointers from one part to another. It stays pinned.
  void pin(const Device& device);

  /// For a device that works on copies: the bytes from `address` to the end of its block from
  /// malloc, or else of its mapping. Empty unless contains(address).
  [[nodiscard]] std::span<std::byte> extent_at(const void* address) const;

 private:
  struct Range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    bool writable = true;

    [[nodiscard]] bool contains(std::uintptr_t address) const {
      return begin <= address && address < end;
    }
  };

  struct Pins {
    std::vector<Buffer> buffers;
    std::uintptr_t heap_end = 0;
    std::uintptr_t stack_begin = UINTPTR_MAX;
  };

  [[nodiscard]] Range heap() const;
  [[nodiscard]] std::vector<Range> mapped_ranges() const;

  std::uintptr_t heap_begin_ = 0;  // 0 if malloc keeps no such heap, as under a sanitizer.
  Range stack_;                    // As far as it may grow.
  Range executable_;

  std::mutex mutex_;                  // Guards pins_.
  std::map<std::string, Pins> pins_;  // By the device's id.
};

}  // namespace ringlane::atmi
