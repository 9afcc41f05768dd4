#include "runtime/timeline.hpp"

#include "runtime/device_state.hpp"
#include "runtime/operation.hpp"

namespace ringlane::detail {

Wakeups::~Wakeups() {
  while (!resumed_.empty() || !actions_.empty() || !discarded_.empty()) {
    for (const OperationPtr& operation : take_resumed()) {
      operation->queue->resume(operation, *this);
    }
    for (const auto& action : std::exchange(actions_, {})) {
      action(*this);
    }
    if (resumed_.empty() && actions_.empty()) {
      for (const OperationPtr& operation : std::exchange(discarded_, {})) {
        operation->release();
      }
    }
  }
}

const Timepoint& Timepoint::resolved() const {
  if (timeline && timeline->kind == Timeline::Kind::operation && timeline->has_reached(value)) {
    const Timepoint& place = static_cast<const Operation&>(*timeline).place();
    return place.timeline ? place : *this;
  }
  return *this;
}

Operation* Timepoint::unsettled() const {
  const bool held =
      timeline && timeline->kind == Timeline::Kind::operation && !timeline->has_reached(value);
  return held ? static_cast<Operation*>(timeline.get()) : nullptr;
}

// The order of these tests matters: an operation that is settled stays so, and so does its place.
bool Timepoint::is_over() const {
  if (!timeline) {
    return true;
  }
  if (unsettled() != nullptr) {
    return false;
  }
  const Timepoint& point = resolved();
  return point.timeline->has_reached(point.value) || point.timeline->device->loss();
}

bool Timepoint::poll() const {
  if (is_over()) {
    return true;
  }
  const Timepoint& point = resolved();
  point.timeline->poll(point.value);
  return is_over();
}

FailurePtr Timepoint::failure() const {
  if (!timeline || unsettled() != nullptr) {
    return nullptr;
  }
  const Timepoint& point = resolved();
  return point.timeline->failure(point.value);
}

bool Timeline::subscribe(u64 value, const OperationPtr& operation) {
  const std::scoped_lock lock(subscribers_lock_);
  const u64 least = least_subscribed_.load(std::memory_order_relaxed);
  least_subscribed_.store(std::min(least, value));
  if (abi::load<Order::sequential>(word_) >= value) {
    least_subscribed_.store(least, std::memory_order_relaxed);
    return false;
  }
  subscribers_.emplace(value, operation);
  return true;
}

void Timeline::wake(u64 value, Wakeups& wakeups) {
  if (least_subscribed() > value) {
    return;
  }
  const std::scoped_lock lock(subscribers_lock_);
  const auto end = subscribers_.upper_bound(value);
  for (auto subscriber = subscribers_.begin(); subscriber != end; ++subscriber) {
    wakeups.resume(std::move(subscriber->second));
  }
  subscribers_.erase(subscribers_.begin(), end);
  least_subscribed_.store(subscribers_.empty() ? kNoSubscriber : subscribers_.begin()->first);
}

bool await(const Timepoint& point, Backoff& backoff, Until until) {
  while (const Operation* operation = point.unsettled()) {
    // The progress thread may be asleep, and this one has nothing else to do.
    operation->device->progress.poll();
    if (point.unsettled() != nullptr && !backoff.pause(operation->word(), point.value)) {
      return false;
    }
  }
  const auto& [timeline, value] = point.resolved();
  for (bool checks = true; timeline && !timeline->has_reached(value);
       checks = backoff.has_ticked()) {
    if (checks) {
      if (timeline->poll(value)) {
        backoff.hurry();
      }
      if (until == Until::over ? timeline->device->loss() : timeline->failure(value)) {
        break;
      }
    }
    if (!backoff.pause(timeline->word(), value)) {
      return timeline->has_reached(value);
    }
  }
  return true;
}

}  // namespace ringlane::detail
