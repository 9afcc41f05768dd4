#include "runtime/stream_timeline.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/unique.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

constexpr u64 kOpenEnd = ~u64{0};

}  // namespace

QueueIdentity::QueueIdentity(u64 number, const std::string& given_name, bool in_order,
                             bool is_internal)
    : id(number),
      name(std::make_shared<std::string>(given_name.empty() ? fmt::format("queue {}", number)
                                                            : given_name)),
      ordered(in_order),
      failures(!is_internal) {}

std::string QueueIdentity::title(std::string_view task, std::string_view label) const {
  return fmt::format("task '{}'{} on queue '{}'", task,
                     label.empty() ? "" : fmt::format(" ({})", label), *name);
}

StreamTimeline::StreamTimeline(std::shared_ptr<DeviceState> owner,
                               std::shared_ptr<QueueIdentity> identity,
                               const StreamOptions& stream_options)
    : Timeline(Kind::stream, std::move(owner), nullptr),
      queue(std::move(identity)),
      options(stream_options),
      stream_(device->backend->make_stream(options, *this)),
      id_(unique_id()) {
  word_ = stream_->word();
}

bool StreamTimeline::poll(u64 value) {
  if (device->loss()) {
    return false;
  }
  const bool is_polled = stream_->poll(value);
  watch_for_fault(value);
  return is_polled;
}

/// After a fault the word never moves again, so the driver is asked when a wait takes long.
void StreamTimeline::watch_for_fault(u64 value) {
  constexpr std::int64_t kPatienceNs = 1'000'000;
  const u64 stalled = stalled_value_.load(std::memory_order_relaxed);
  if (has_reached(stalled)) {
    stalled_value_.store(value, std::memory_order_relaxed);
    stalled_ns_.store(kNever, std::memory_order_relaxed);
    return;
  }
  const std::int64_t now = now_ns();
  const std::int64_t since_ns = stalled_ns_.load(std::memory_order_relaxed);
  if (since_ns == kNever) {
    stalled_ns_.store(now, std::memory_order_relaxed);
  } else if (now - since_ns > kPatienceNs) {
    stalled_ns_.store(now, std::memory_order_relaxed);
    device->look_for_fault();
  }
}

FailurePtr StreamTimeline::failure(u64 value) const {
  if (troubled_.load()) {
    const std::scoped_lock lock(failures_mutex_);
    if (const auto next = failures_.upper_bound(value);
        next != failures_.begin() && std::prev(next)->second.last >= value) {
      return std::prev(next)->second.failure;
    }
  }
  return has_reached(value) ? nullptr : device->loss();
}

FailurePtr StreamTimeline::last_failure() const {
  if (!troubled_.load() || !queue->ordered) {
    return nullptr;
  }
  const std::scoped_lock lock(failures_mutex_);
  return failures_.empty() ? nullptr : failures_.rbegin()->second.failure;
}

bool StreamTimeline::begin(u64 value) {
  started_.store(value);
  return !troubled_.load() || !failure(value);
}

void StreamTimeline::fail(u64 value, const std::exception_ptr& error) {
  const std::scoped_lock lock(failures_mutex_);
  troubled_.store(true);
  add_failure(value, error);
}

bool StreamTimeline::cancel(u64 value, const std::exception_ptr& error) {
  if (!device->info.capabilities.survives_faults || failure(value)) {
    return false;
  }
  {
    const std::scoped_lock lock(failures_mutex_);
    troubled_.store(true);
    if (started_.load() >= value) {
      return false;
    }
    add_failure(value, error);
  }
  notify(word_);
  return true;
}

void StreamTimeline::add_failure(u64 value, const std::exception_ptr& error) {
  if (queue->ordered) {
    failures_.erase(failures_.lower_bound(value), failures_.end());
    failing_.store(true);
  }
  failures_.emplace(value,
                    FailedRange{queue->ordered ? kOpenEnd : value, queue->failures.add(error)});
}

void StreamTimeline::recover_if_reported() {
  const std::scoped_lock lock(failures_mutex_);
  if (FailedRange& range = failures_.rbegin()->second; range.failure->is_reported()) {
    range.last = stream_->tail();
    failing_.store(false);
  }
}

void StreamTimeline::advance(u64 value) {
  notify(word_, value);
  if (least_subscribed() <= value) {
    Wakeups wakeups;
    wake(value, wakeups);
  }
}

void StreamTimeline::follow(const Timepoint& point, const std::shared_ptr<void>& event) {
  stream_->follow(event);
  const u64 other = stream_of(point).id_;
  const auto known = std::ranges::find(followed_, other, &std::pair<u64, u64>::first);
  if (known != followed_.end()) {
    known->second = std::max(known->second, point.value);
    return;
  }
  if (followed_.size() == decltype(followed_)::static_capacity) {
    followed_.erase(followed_.begin());
  }
  followed_.emplace_back(other, point.value);
}

bool StreamTimeline::follows(const Timepoint& point) const {
  const u64 other = stream_of(point).id_;
  return other == id_ || std::ranges::any_of(followed_, [&](const auto& known) {
           return known.first == other && known.second >= point.value;
         });
}

void StreamTimeline::retire() {
  retired_.store(true, std::memory_order_release);
  stream_->retire();
}

void StreamTimeline::add_note(Note&& note) {
  const std::scoped_lock lock(notes_lock_);
  while (!options.timed && !notes_.empty() && has_reached(notes_.front().last)) {
    notes_.pop_front();
  }
  notes_.push_back(std::move(note));
}

bool StreamTimeline::collect_times() {
  if (!options.timed || device->loss()) {
    return false;
  }
  const std::scoped_lock collecting(collecting_);
  if (const u64 tail = stream_->tail(); !has_reached(tail)) {
    poll(tail);
  }
  const u64 completed = stream_->completed();
  stream_->take_times(times_);

  Notes ended;
  std::unique_lock lock(notes_lock_);
  ended.swap(notes_);
  for (; !ended.empty() && ended.back().last > completed; ended.pop_back()) {
    notes_.push_front(std::move(ended.back()));
  }
  const bool any_left = !notes_.empty();
  lock.unlock();

  auto times = times_.begin();
  for (Note& note : ended) {
    // A task may be several commands, and a command that was skipped has no times.
    const auto is_past = [](u64 value) {
      return [value](const CommandTimes& each) { return each.value > value; };
    };
    const auto first = std::find_if(times, times_.end(), is_past(note.first - 1));
    times = std::find_if(first, times_.end(), is_past(note.last));
    if (first == times || failure(note.last)) {
      continue;
    }
    const std::int64_t started_ns = device->clock.to_system(first->started_ns);
    const std::int64_t ended_ns = device->clock.to_system(std::prev(times)->ended_ns);
    device->trace.add({.key = note.key,
                       .queue_name = queue->name,
                       .name = *note.name,
                       .label = std::move(note.label),
                       .path = note.path,
                       .times = {note.submitted_ns, started_ns, started_ns, ended_ns},
                       .after = std::move(note.after)});
  }
  times_.erase(times_.begin(), times);
  return any_left;
}

std::string StreamTimeline::title(u64 value) const {
  {
    const std::scoped_lock lock(notes_lock_);
    const auto note = std::ranges::lower_bound(notes_, value, {}, &Note::last);
    if (note != notes_.end() && note->last == value) {
      return queue->title(**note->name, note->label);
    }
  }
  const Name* name = recent_[value % recent_.size()].load(std::memory_order_relaxed);
  const bool is_recent = stream_->tail() - value < recent_.size() && name != nullptr;
  return queue->title(is_recent ? **name : "kernel", "");
}

std::vector<std::string> StreamTimeline::describe_unfinished(std::size_t most) const {
  const u64 tail = stream_->tail();
  const u64 completed = std::min(stream_->completed(), tail);
  const u64 listed = std::min({tail - completed, u64{most}, u64{recent_.size()}});
  std::vector<std::string> lines;
  if (listed < tail - completed) {
    lines.push_back(fmt::format("{} earlier tasks of queue '{}' are on the device",
                                tail - completed - listed, *queue->name));
  }
  for (u64 value = tail - listed + 1; value <= tail; ++value) {
    if (std::string line = title(value) + " is on the device";
        lines.empty() || lines.back() != line) {
      lines.push_back(std::move(line));
    }
  }
  return lines;
}

}  // namespace ringlane::detail
