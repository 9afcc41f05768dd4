// The host's end of device/service.cu: the back end's own small kernels.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <span>

#include "backends/cuda/code.hpp"
#include "backends/cuda/kernel.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// A Call with a copy of its arguments.
struct OwnedCall {
  [[nodiscard]] Call call() const {
    return {*kernel, extents, {arguments.data(), arguments.size()}};
  }

  Kernel* kernel;
  Extents extents;
  boost::container::small_vector<std::byte, 48> arguments;
};

/// Copies, fills and changes of signals are kernels like any other, so they join batches and runs.
/// Thread-safe.
class Services {
 public:
  /// Loads the kernels, which waits for those that are running. Throws Error.
  explicit Services(const Gpu& gpu);

  /// If `done` is not null, each of the copy's threads sets a byte of it as it ends.
  [[nodiscard]] OwnedCall copy(void* to, const void* from, std::size_t size_bytes,
                               void* done = nullptr) const;
  /// How many those are, if both sides are aligned alike.
  [[nodiscard]] u32 copy_threads(std::size_t size_bytes) const;
  /// One call, unless the pattern is longer than kSliceBytes.
  [[nodiscard]] boost::container::small_vector<OwnedCall, 1> fill(
      void* to, std::size_t size_bytes, std::span<const std::byte> pattern) const;
  [[nodiscard]] OwnedCall update(const abi::SignalPort* port, abi::Request request,
                                 u64 value) const;
  /// Writes the GPU's clock to a word.
  [[nodiscard]] OwnedCall read_clock(u64* word) const;
  /// Writes whether another kernel is running. Needs the context current.
  [[nodiscard]] OwnedCall probe_kernels(u64* found) const;

  /// Needs the context current, and an idle stream. Blocks until done. Throws Error.
  detail::ClockSample sample_clock(detail::BlockPool& host_pool, CUstream stream) const;

 private:
  [[nodiscard]] Extents extents_for(std::size_t items) const;

  const Gpu& gpu_;
  std::optional<Code> code_;
  std::shared_ptr<Kernel> copy_;
  std::shared_ptr<Kernel> fill_vectors_;
  std::shared_ptr<Kernel> fill_slices_;
  std::shared_ptr<Kernel> update_signal_;
  std::shared_ptr<Kernel> read_clock_;
  std::shared_ptr<Kernel> probe_kernels_;
  std::shared_ptr<Kernel> exchange_clocks_;
};

}  // namespace ringlane::cuda
