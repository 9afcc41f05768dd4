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
  constexpr std::uint32_t kMaxOrderedQueues = 8;
  constexpr std::uint32_t kMaxUnorderedQueues = 3;
  QueueOptions options{
      .name = "stream",
      .capacity_tasks = std::clamp(std::bit_ceil(shape.tasks), kMinTasks, kMaxTasks),
      .keep_warm = shape.tasks != 0,
      .non_blocking = true};
  queues_.push_back(device.make_queue(options));

  options.keep_warm = false;
  options.ordered = shape.overlap == Overlap::queues;
  const std::uint32_t half = std::max(device.workers() / 2, 1U);
  const std::size_t count = shape.overlap == Overlap::none     ? 1
                            : shape.overlap == Overlap::queues ? std::min(half, kMaxOrderedQueues)
                            : shape.overlap == Overlap::tasks
                                ? 2
                                : 1 + std::min(half, kMaxUnorderedQueues);
  while (queues_.size() < count) {
    queues_.push_back(device.make_queue(options));
  }
}

const Queue& PageQueues::choose() {
  // A result that may overtake others must not wait behind them.
  if (queues_.size() == 1 || (!has_backlog() && (shape_.in_order || first().idle()))) {
    return first();
  }
  if (shape_.overlap == Overlap::queues) {
    return queues_[++turn_ % queues_.size()];
  }
  // Enough for a run to fetch at once, and too few for the other runs to fall idle meanwhile.
  constexpr std::size_t kTurnPages = 64;
  if (turn_pages_++ % kTurnPages == 0) {
    turn_ = turn_ % (queues_.size() - 1) + 1;
  }
  return queues_[turn_];
}

}  // namespace ringlane::stream::detail
