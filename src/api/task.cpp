#include <fmt/core.h>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {

void Task::wait(Timeout timeout) const {
  if (!owner_) {
    return;
  }
  detail::QueueState& queue = owner_->queue();
  detail::Engine& engine = queue.device->engine;
  detail::Backoff backoff(queue.device->shares_cores(), timeout);
  const detail::Status status =
      detail::await_status([&] { return owner_->status(number_); }, backoff);
  if (!status.ended) {
    engine.time_out(engine.title(*this), timeout);
  }
  if (status.cause) {
    engine.report(queue, status.cause);
    std::rethrow_exception(status.cause->error);
  }
}

bool Task::done() const { return !owner_ || owner_->status(number_).ended; }

bool Task::cancel() const { return !done() && owner_->queue().device->engine.cancel(*this); }

void Task::on_completion(std::function<void(std::exception_ptr)> callback) const {
  if (!callback) {
    detail::refuse_empty("function");
  }
  auto call = [callback = std::move(callback)](const detail::CausePtr& cause) noexcept {
    try {
      callback(cause ? cause->error : nullptr);
    } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is there to hear of it.
    }
  };
  if (owner_) {
    owner_->queue().device->engine.on_completion(*this, std::move(call));
  } else {
    call(nullptr);
  }
}

void Task::hold_stream(NativeStream stream) const {
  if (owner_) {
    detail::DeviceState& device = *owner_->queue().device;
    detail::require_native_streams(device);
    device.engine.hold_stream(*this, stream);
  }
}

TaskTimes Task::times() const {
  if (!owner_ || !owner_->queue().options.timestamps) {
    throw Error(ErrorCode::invalid_argument,
                "the task has no times; make its queue with QueueOptions::timestamps");
  }
  wait();
  detail::DeviceState& device = *owner_->queue().device;
  if (const std::optional<TaskTimes> times = device.engine.times(*this)) {
    return *times;
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("the task's times are no longer among the last {}; ask sooner, or raise "
                          "DeviceOptions::trace_capacity",
                          device.options.trace_capacity));
}

}  // namespace ringlane
