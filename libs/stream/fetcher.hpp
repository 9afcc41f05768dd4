#pragma once

#include <span>

#include "stream/stage_call.hpp"

namespace ringlane::stream::detail {

/// Copies pages from a ring of this process to device memory, ahead of the stages that read them.
class Fetcher {
 public:
  /// `memory` must outlive it.
  Fetcher(const Device& device, const Options& options, const Plan& plan, const PageMemory& memory);

  /// Copies these bytes of the slot's page to PageMemory::fetched.
  Task fetch(const Queue& queue, std::size_t slot, std::size_t begin, std::size_t end) const;

  /// Stages that take one small page at a time would each wait for a trip over PCIe. So under a
  /// backlog such pages are fetched in batches of up to this many. It is 0 for other pipelines.
  [[nodiscard]] std::size_t batch_pages() const { return batch_pages_; }
  /// Copies pages in consecutive slots, and points them at the copies. Those last until the next
  /// batch, so all must use one ordered queue.
  void fetch_batch(const Queue& queue, std::span<PageInput> pages) const;

  /// Makes a warm queue start its resident run, so that the first page does not have to.
  void warm_up(const Queue& queue) const;

 private:
  Task copy(const Queue& queue, const Place& to, const Place& from, std::size_t offset,
            std::size_t bytes) const;

  Device device_;
  const PageMemory& memory_;
  Kernel copy_;
  std::size_t batch_pages_;
  SlotArray batch_;
};

}  // namespace ringlane::stream::detail
