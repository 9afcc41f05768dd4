// The host's end of device/service.cu.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>

#include "backends/cuda/code.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream_handle.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// Thread-safe. Every call needs the context current.
class Services {
 public:
  explicit Services(const Gpu& gpu);

  // These enqueue, and return before the work is done.
  void store_time(CUstream stream, std::uint64_t* word) const;
  void fill(CUstream stream, void* to, std::size_t size_bytes,
            std::span<const std::byte> pattern) const;
  void copy(CUstream stream, void* to, const void* from, std::size_t size_bytes) const;

  // These block until done.
  void update_signal(const void* port, Update::Operation operation, std::uint64_t value);
  detail::ClockSample sample_clock();

 private:
  [[nodiscard]] unsigned blocks_for(std::size_t items) const;
  std::optional<detail::ClockSample> exchange_clocks();

  std::uint32_t multiprocessors_;
  StreamHandle stream_;
  std::mutex exchange_mutex_;
  Allocation exchange_;

  std::optional<Code> code_;
  CUfunction store_time_ = nullptr;
  CUfunction update_signal_ = nullptr;
  CUfunction fill_vectors_ = nullptr;
  CUfunction fill_slices_ = nullptr;
  CUfunction copy_ = nullptr;
  CUfunction exchange_clocks_ = nullptr;
};

}  // namespace ringlane::cuda
