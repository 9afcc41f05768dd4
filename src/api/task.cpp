#include <fmt/core.h>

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
  detail::refuse_if_behind_caller(point);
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
