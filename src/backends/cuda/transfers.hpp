// Copies and fills that block until they are done.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/memory.hpp"
#include "backends/cuda/services.hpp"

namespace ringlane::cuda {

/// Thread-safe. It has streams of its own, which a Quiescence does not pause.
///
/// Host memory that is not known to be pinned goes through pinned memory of our own. The driver
/// would do the same, but it refuses a range that is pinned in part, and trusts a pinning that is
/// stale.
class Transfers {
 public:
  Transfers(const Gpu& gpu, const Services& services, StreamPool& streams,
            detail::BlockPool& host_pool);
  ~Transfers();

  void copy(void* to, const void* from, std::size_t size_bytes);
  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern);

 private:
  class Channel;

  template <class Work>
  void on_a_channel(Work work);

  const Gpu& gpu_;
  const Services& services_;
  StreamPool& streams_;
  detail::BlockPool& host_pool_;
  std::mutex mutex_;
  std::condition_variable channel_freed_;
  std::vector<std::unique_ptr<Channel>> free_channels_;
  std::size_t channels_ = 0;
};

}  // namespace ringlane::cuda
