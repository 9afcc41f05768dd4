#pragma once

#include <atomic>
#include <ringlane/device.hpp>
#include <vector>

namespace ringlane::stream::detail {

/// Chooses the queue that all of a page's tasks go to. The first is ordered and kept warm, for the
/// least latency, and pages leave it only under a backlog.
class PageQueues {
 public:
  /// How pages may overlap.
  enum class Overlap : std::uint8_t {
    none,    ///< No step is independent.
    queues,  ///< Each page's tasks need an order, so pages take ordered queues in turn.
    tasks,   ///< A page is one independent task, so pages share an unordered queue.
    blocks,  ///< That task is one block. A run takes few of those at once, so there are several.
  };

  struct Shape {
    Overlap overlap;
    std::size_t tasks;  // The most that all slots' pages have together.
    bool in_order;      // Options::in_order.
  };

  PageQueues(const Device& device, const Shape& shape);

  [[nodiscard]] const Queue& first() const { return queues_.front(); }
  /// For the next page. One thread at a time may call it.
  const Queue& choose();

  /// How many pages await their tasks or their delivery. Any thread may call these two.
  void note_pending(std::size_t pages) {
    // Relaxed: it is a hint. It is written only when it changes, since every page reads it.
    if (const bool now = pages > backlog_pages_; now != has_backlog()) {
      has_backlog_.store(now, std::memory_order_relaxed);
    }
  }
  [[nodiscard]] bool has_backlog() const { return has_backlog_.load(std::memory_order_relaxed); }

 private:
  Shape shape_;
  std::vector<Queue> queues_;
  std::size_t backlog_pages_;
  std::atomic<bool> has_backlog_{false};
  alignas(64) std::size_t turn_ = 0;  // The last queue that was taken under a backlog.
  std::size_t turn_pages_ = 0;
};

}  // namespace ringlane::stream::detail
