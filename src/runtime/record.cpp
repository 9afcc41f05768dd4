#include "runtime/record.hpp"

#include <fmt/core.h>

namespace ringlane::detail {

Status Record::status(u64 /*number*/) const {
  Milestone end{&ended, 1};
  if (!end.passed()) {
    if (const u64* word = end_word.load(std::memory_order_acquire)) {
      end = {word, end_value};
    }
    if (!end.passed()) {
      return {.next = end};
    }
  }
  return {.ended = true, .cause = failed.load(std::memory_order_acquire) ? cause : nullptr};
}

std::string Record::title() const {
  return fmt::format("task '{}'{}{}", *name, label.empty() ? "" : fmt::format(" ({})", label),
                     owner->internal ? "" : fmt::format(" on queue '{}'", *owner->name));
}

QueueState::QueueState(std::shared_ptr<DeviceState> owner, QueueOptions queue_options, u64 queue_id)
    : device(std::move(owner)),
      options(std::move(queue_options)),
      id(queue_id),
      name(std::make_shared<std::string>(options.name.empty() ? fmt::format("queue {}", id)
                                                              : options.name)),
      ring(std::make_shared<Ring>(Ring::Shape{static_cast<u32>(options.capacity_tasks),
                                              options.ordered, options.timestamps})) {}

const QueueState::Failure* QueueState::failure_of(u64 number) const {
  const auto found = failures_.lower_bound(number);
  return found != failures_.end() && found->second.first <= number ? &found->second : nullptr;
}

Status QueueState::status(u64 number) const {
  // A failure is marked before the ring shows the task's end, so the end must be read first.
  const Milestone end = ring->end_of(number);
  const bool passed = end.passed();
  if (troubled_.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(trouble_mutex_);
    if (const Failure* failure = failure_of(number);
        failure != nullptr && (passed || !failure->started)) {
      return {.ended = true, .cause = failure->cause};
    }
    if (lost_ && !passed) {
      return {.ended = true, .cause = lost_};
    }
  }
  return {.ended = passed, .next = end};
}

void QueueState::mark_failed(u64 first, u64 last, const CausePtr& cause, bool started) {
  const std::scoped_lock lock(trouble_mutex_);
  // Tasks that have failed already keep their first cause.
  for (auto next = failures_.lower_bound(first); first <= last; ++next) {
    const u64 gap_end = next == failures_.end() ? last : std::min(last, next->second.first - 1);
    if (first <= gap_end) {
      failures_.emplace_hint(next, gap_end, Failure{first, cause, started});
    }
    if (next == failures_.end()) {
      break;
    }
    first = next->first + 1;
  }
  troubled_.store(true, std::memory_order_release);
}

bool QueueState::is_marked_failed(u64 number) const {
  if (!troubled_.load(std::memory_order_acquire)) {
    return false;
  }
  const std::scoped_lock lock(trouble_mutex_);
  return failure_of(number) != nullptr;
}

void QueueState::mark_lost(CausePtr cause) {
  const std::scoped_lock lock(trouble_mutex_);
  lost_ = std::move(cause);
  troubled_.store(true, std::memory_order_release);
}

}  // namespace ringlane::detail
