#include "stream/page_queues.hpp"

#include <algorithm>
#include <bit>

namespace ringlane::stream::detail {

// Pages that cannot overlap go in batches instead, which pay only behind several pages' work.
constexpr std::size_t kSerialBacklogPages = 16;

PageQueues::PageQueues(const Device& device, const Shape& shape)
    : shape_(shape), backlog_pages_(shape.overlap == Overlap::none ? kSerialBacklogPages : 1) {
  constexpr std::size_t kMinTasks = 4096;
  constexpr std::size_t kMaxTasks = std::size_t{1} << 20U;
  constexpr std::uint32_t kMaxQueues = 8;
  QueueOptions options{
      .name = "stream",
      .capacity_tasks = std::clamp(std::bit_ceil(shape.tasks), kMinTasks, kMaxTasks),
      .keep_warm = shape.tasks != 0,
      .non_blocking = true};
  queues_.push_back(device.make_queue(options));

  options.keep_warm = false;
  options.ordered = shape.overlap != Overlap::tasks;
  const std::size_t count = shape.overlap == Overlap::none ? 1
                            : options.ordered ? std::clamp(device.workers() / 2, 1U, kMaxQueues)
                                              : 2;
  while (queues_.size() < count) {
    queues_.push_back(device.make_queue(options));
  }
}

const Queue& PageQueues::choose() {
  // A result that may overtake others must not wait behind them.
  if (queues_.size() == 1 || (!has_backlog() && (shape_.in_order || first().idle()))) {
    return first();
  }
  return shape_.overlap == Overlap::tasks ? queues_.back() : queues_[++turn_ % queues_.size()];
}

}  // namespace ringlane::stream::detail
