// Allocating memory, and telling what kind a pointer leads to.
#pragma once

#include <cstddef>
#include <ringlane/buffer.hpp>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

enum class IfFull : bool {
  fail,
  collect,  ///< Wait for running kernels if some memory is waiting to be freed.
};

void* allocate(const Gpu& gpu, std::size_t size_bytes, Memory memory, IfFull if_full);

/// Leaves the memory as garbage, and does not block.
void release(CUcontext context, void* address, std::size_t size_bytes, Memory memory) noexcept;

/// Returns a new file descriptor for whole pages of device memory.
int export_dma_buf(const Gpu& gpu, void* address, std::size_t size_bytes);

/// What the driver knows of a range of addresses, going by its first byte.
struct Region {
  enum class Kind : std::uint8_t { pageable, pinned, device, managed };

  Kind kind = Kind::pageable;
  int ordinal = 0;          ///< Of the GPU that device memory is on.
  bool whole = false;       ///< The range lies within one allocation or one pinning.
  bool reachable = false;   ///< Kernels of the current context can use this very address.
  void* seen_as = nullptr;  ///< The address that they use, if there is one.

  [[nodiscard]] bool on_host() const { return kind == Kind::pageable || kind == Kind::pinned; }
};

/// Needs a current context.
Region locate(const void* address, std::size_t size_bytes);

}  // namespace ringlane::cuda
