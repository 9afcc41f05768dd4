#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <ringlane/buffer.hpp>

#include "atmi/work.hpp"

namespace ringlane::atmi {

/// What atmi_malloc has given out, by address. Thread-safe; calls throw Error.
class Allocations {
 public:
  struct Part {
    Buffer buffer;
    Gpu* gpu;  ///< The one that allocated it, even if it is host memory.
  };

  void* allocate(Gpu& gpu, std::size_t size_bytes, Memory memory);
  void free(void* address);

  /// From `address` to the end of its allocation. Empty for other memory.
  [[nodiscard]] std::optional<Part> find(const void* address) const;

  /// Checks the ranges now, and copies when it is run.
  [[nodiscard]] Work make_copy(void* to, const void* from, std::size_t size_bytes) const;
  void copy(void* to, const void* from, std::size_t size_bytes) const;

 private:
  [[nodiscard]] std::optional<Part> find(const void* address, std::size_t size_bytes) const;

  mutable std::mutex mutex_;
  std::map<std::uintptr_t, Part> allocations_;
};

}  // namespace ringlane::atmi
