#include "runtime/submitter.hpp"

#include <algorithm>

#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

const char* name_for_trace(Path path) {
  return path == Path::automatic ? nullptr : to_string(path).data();
}

/// Needs the stream's lock.
Timepoint append(StreamTimeline& timeline, Operation& operation, bool ordered, bool updates) {
  Submission& submission = operation.submission;
  Stream& stream = timeline.stream();
  timeline.begin_task();
  const u64 first = stream.tail() + 1;
  const Path path = enqueue(submission.work, stream, ordered);
  if (updates) {
    for (const SignalUpdate& update : submission.updates) {
      enqueue(update, stream);
    }
  }
  timeline.end_task(operation.name);
  stream.observe();
  if (operation.is_traced || !submission.label.empty()) {
    timeline.add_note({.first = first,
                       .last = stream.tail(),
                       .key = operation.key,
                       .name = operation.name,
                       .path = name_for_trace(path),
                       .submitted_ns = operation.submitted_ns,
                       .label = submission.label,
                       .after = std::move(operation.traced_dependencies)});
  }
  return timeline.tail();
}

/// Makes the stream wait for the operation's dependencies in other streams.
void follow_dependencies(StreamTimeline& timeline, const Operation& operation) {
  for (const Timepoint& point : operation.stream_waits) {
    std::unique_lock lock(timeline.stream().mutex);
    if (timeline.follows(point) || point.is_over()) {
      continue;
    }
    lock.unlock();  // No thread holds two streams' locks.
    const std::shared_ptr<void> event = stream_of(point).stream().record(point.value);
    lock.lock();
    timeline.follow(point, event);
  }
}

}  // namespace

Submitter::Submitter(std::shared_ptr<DeviceState> device, std::shared_ptr<QueueIdentity> queue,
                     const StreamOptions& options)
    : home_(std::make_shared<StreamTimeline>(std::move(device), std::move(queue), options)) {}

std::vector<std::shared_ptr<StreamTimeline>> Submitter::streams() const {
  std::vector streams{home_};
  streams.insert(streams.end(), spares_.begin(), spares_.end());
  return streams;
}

u64 Submitter::backlog() const {
  u64 commands = home_->backlog();
  for (const auto& spare : spares_) {
    commands += spare->backlog();
  }
  return commands;
}

Timepoint Submitter::issue(Operation& operation, bool updates) {
  const bool is_brief = operation.submission.work.is_brief(*home_->device->backend);
  const bool ordered = home_->queue->ordered;
  // A task that was held must not enter a blocking stream: CUDA would order it after newer work of
  // the default stream, which may be waiting for it.
  const bool avoids_blocking = home_->options.blocking && operation.is_late;
  if (is_brief && !avoids_blocking) {
    if (const auto end = try_join_dependency(operation, updates)) {
      return *end;
    }
  }
  const bool at_home =
      !avoids_blocking && (ordered || (is_brief && operation.stream_waits.empty()));
  StreamTimeline& timeline = at_home ? *home_ : choose_spare(operation);
  follow_dependencies(timeline, operation);
  const std::scoped_lock lock(timeline.stream().mutex);
  return append(timeline, operation, ordered || !at_home, updates);
}

/// One stream takes microseconds to wait for another. So a brief task goes straight behind its
/// dependency, whichever queue's stream that is in, if that puts it after nothing else.
std::optional<Timepoint> Submitter::try_join_dependency(Operation& operation, bool updates) {
  for (const Timepoint& point : operation.stream_waits) {
    StreamTimeline& timeline = stream_of(point);
    const bool is_own = timeline.queue == home_->queue;
    // An unordered queue knows its tasks only by its own streams.
    if (!is_own &&
        (!home_->queue->ordered || timeline.options != home_->options || timeline.options.timed)) {
      continue;
    }
    const std::scoped_lock lock(timeline.stream().mutex);
    const auto is_covered = [&](const Timepoint& other) { return timeline.follows(other); };
    if (timeline.stream().tail() == point.value && !timeline.is_retired() &&
        std::ranges::all_of(operation.stream_waits, is_covered)) {
      return append(timeline, operation, true, updates);
    }
  }
  return std::nullopt;
}

StreamTimeline& Submitter::choose_spare(const Operation& operation) {
  const auto ends_in_dependency = [&](const auto& spare) {
    return std::ranges::count(operation.stream_waits, spare->tail()) != 0;
  };
  // A task never goes behind one that may be waiting for it.
  const auto will_drain = [](const auto& spare) {
    return !spare->stream().may_be_waiting() || spare->tail().poll();
  };
  auto chosen = operation.stream_waits.empty() ? spares_.end()
                                               : std::ranges::find_if(spares_, ends_in_dependency);
  if (chosen == spares_.end() && !spares_.empty()) {
    if (spares_.front()->backlog() == 0) {
      chosen = spares_.begin();
    } else if (spares_.size() >= home_->device->backend->concurrent_streams()) {
      chosen = std::ranges::find_if(spares_, will_drain);
    }
  }
  if (chosen == spares_.end()) {
    StreamOptions options = home_->options;
    options.keep_warm = false;
    options.blocking = false;
    return *spares_.emplace_back(
        std::make_shared<StreamTimeline>(home_->device, home_->queue, options));
  }
  std::shared_ptr<StreamTimeline> spare = std::move(*chosen);
  spares_.erase(chosen);
  return *spares_.emplace_back(std::move(spare));
}

}  // namespace ringlane::detail
