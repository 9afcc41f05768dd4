#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <thread>

#include "graph/graph_state.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"
#include "runtime/foreign_streams.hpp"

namespace ringlane {

using detail::DeviceState;
using detail::Operation;
using detail::Timeline;
using detail::Timepoint;

namespace {

/// Throws Error unless the task can be used here.
Timepoint timepoint_of(const Task& task) {
  Timepoint point = detail::Access::timepoint(task);
  detail::refuse_if_recorded(point);
  if (point.timeline) {
    point.timeline->device->check_process();
  }
  return point;
}

/// A task in a stream is asked after without a Timepoint, whose copy would change the reference
/// count that submitters are changing.
bool is_in_stream(const Timeline* timeline) {
  if (timeline == nullptr || timeline->kind != Timeline::Kind::stream) {
    return false;
  }
  timeline->device->check_process();
  return true;
}

/// Some tasks, and all that their devices have been given so far, which may set their signals.
/// Later tasks do not count, since other threads may go on submitting for ever.
class EarlierWork {
 public:
  struct Activity {
    bool is_working = false;     ///< Something will end by itself.
    std::uint64_t progress = 0;  ///< It changes while tasks, rounds or waiting blocks end.
  };

  explicit EarlierWork(const std::vector<Task>& tasks) {
    std::ranges::transform(tasks, std::back_inserter(roots_), timepoint_of);
  }

  /// Follows each task to what holds it back.
  Activity look() {
    Activity activity;
    std::set<Timeline*> seen;
    // It keeps what `seen` points to alive.
    std::vector<Timepoint> points = roots_;
    for (std::size_t index = 0; index < points.size(); ++index) {
      const Timepoint point = points[index];
      if (point.poll()) {
        continue;
      }
      include(point.timeline->device, points);
      if (Operation* operation = point.unsettled()) {
        if (seen.insert(operation).second) {
          look_at(*operation, activity, points);
        }
      } else if (const Timepoint& place = point.resolved();
                 place.timeline->kind == Timeline::Kind::stream) {
        look_at(place, activity);
      }
    }
    return activity;
  }

 private:
  void include(const std::shared_ptr<DeviceState>& device, std::vector<Timepoint>& points) {
    if (!devices_.insert(device).second) {
      return;
    }
    device->is_closing.store(true);
    for (const auto& queue : device->queues()) {
      for (const Timepoint& point : queue->outstanding()) {
        roots_.push_back(point);
        points.push_back(point);
      }
    }
  }

  void look_at(Operation& operation, Activity& activity, std::vector<Timepoint>& points) {
    const detail::QueueState::Blockers blockers = operation.queue->blockers_of(operation);
    activity.progress += static_cast<std::uint64_t>(operation.submitted_ns);
    activity.is_working |=
        blockers.is_running && blockers.tasks.empty() && !operation.device->threads.idle();
    points.insert(points.end(), blockers.tasks.begin(), blockers.tasks.end());
    if (blockers.condition) {
      include(blockers.condition->signal->device().shared_from_this(), points);
    }
  }

  static void look_at(const Timepoint& place, Activity& activity) {
    const detail::Stream& stream = detail::stream_of(place).stream();
    activity.is_working |= !stream.may_be_waiting();
    activity.progress += stream.completed() + place.timeline->device->backend->ended_waits();
  }

  std::vector<Timepoint> roots_;
  std::set<std::shared_ptr<DeviceState>> devices_;
};

}  // namespace

void Task::wait(Timeout timeout) const {
  if (is_in_stream(timeline_.get()) && timeline_->has_reached(value_) &&
      !timeline_->failure(value_)) {
    return;
  }
  const Timepoint point = timepoint_of(*this);
  if (!timeline_) {
    return;
  }
  if (timeline_->kind == Timeline::Kind::operation) {
    detail::refuse_if_behind_caller(point);
  }
  DeviceState& device = *timeline_->device;
  if (detail::Backoff backoff(device.awaited(), timeout);
      !detail::await(point, backoff, detail::Until::over_or_failed)) {
    detail::time_out(device, timeline_->title(value_), timeout);
  }
  if (const detail::FailurePtr failure = point.failure()) {
    failure->report();
  }
}

bool Task::done() const {
  if (is_in_stream(timeline_.get())) {
    if (!timeline_->has_reached(value_)) {
      timeline_->poll(value_);
    }
    return timeline_->has_reached(value_) || timeline_->failure(value_);
  }
  const Timepoint point = timepoint_of(*this);
  return point.poll() || point.failure();
}

bool Task::cancel() const {
  const Timepoint point = timepoint_of(*this);
  if (point.is_over()) {
    return false;
  }
  const std::exception_ptr error =
      detail::make_error(ErrorCode::cancelled, timeline_->title(value_) + " was cancelled");
  if (timeline_->kind == Timeline::Kind::stream) {
    return detail::stream_of(point).cancel(value_, error);
  }
  const auto operation = std::static_pointer_cast<Operation>(timeline_);
  return operation->queue->cancel(operation, error);
}

void Task::on_completion(std::function<void(std::exception_ptr)> callback) const {
  if (!callback) {
    detail::refuse_empty("function");
  }
  const Timepoint point = timepoint_of(*this);
  auto call = [point, callback = std::move(callback)]() noexcept {
    try {
      const detail::FailurePtr failure = point.failure();
      callback(failure ? failure->error : nullptr);
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody to report it to.
    }
  };
  if (!timeline_) {
    return call();
  }
  DeviceState& device = *timeline_->device;
  if (point.is_over()) {
    return device.post(Priority::normal, std::move(call));  // The device may have closed.
  }
  detail::Wakeups wakeups;
  device.when_over(
      {&point, 1},
      [&device, call = std::move(call)](detail::Wakeups&) mutable {
        device.post(Priority::normal, std::move(call));
      },
      wakeups);
}

bool Task::wait_before_exit(const std::vector<Task>& tasks, const std::function<bool()>& is_over) {
  // Time for a waiting kernel to get what it waits for, or for another thread to set a signal.
  constexpr std::int64_t kPatienceNs = 2'000'000'000;
  constexpr std::chrono::milliseconds kPause{1};
  constexpr int kPausesPerLook = 20;  // A look takes time in proportion to the tasks.
  EarlierWork work(tasks);
  std::uint64_t progress = 0;
  std::int64_t active_ns = detail::now_ns();
  for (std::int64_t pauses = 1; !is_over(); ++pauses) {
    std::this_thread::sleep_for(kPause);
    if (pauses % kPausesPerLook != 0) {
      continue;
    }
    const EarlierWork::Activity activity = work.look();
    if (std::exchange(progress, activity.progress) != activity.progress || activity.is_working) {
      active_ns = detail::now_ns();
    } else if (detail::now_ns() - active_ns > kPatienceNs) {
      return false;
    }
  }
  return true;
}

void Task::hold_stream(NativeStream stream) const {
  if (const Timepoint point = timepoint_of(*this); timeline_) {
    detail::require_native_streams(*timeline_->device);
    detail::hold_stream(point, stream);
  }
}

TaskTimes Task::times() const {
  const Timepoint point = timepoint_of(*this);
  const auto* operation = timeline_ && timeline_->kind == Timeline::Kind::operation
                              ? static_cast<const Operation*>(timeline_.get())
                              : nullptr;
  if (!timeline_ ||
      !(operation != nullptr ? operation->is_traced : detail::stream_of(point).options.timed)) {
    throw Error(ErrorCode::invalid_argument,
                "the task has no times; make its queue with QueueOptions::timestamps");
  }
  wait();
  DeviceState& device = *timeline_->device;
  if (const Timepoint& place = point.resolved(); place.timeline->kind == Timeline::Kind::stream) {
    detail::stream_of(place).collect_times();
  } else {
    device.collect_times();
  }
  if (const std::optional<TaskTimes> times = device.trace.find(detail::key_of(point))) {
    return *times;
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("the task's times are no longer among the last {}; ask sooner, or raise "
                          "DeviceOptions::trace_capacity",
                          device.options.trace_capacity));
}

}  // namespace ringlane
