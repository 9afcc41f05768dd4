#include "runtime/operation.hpp"

#include "runtime/device_state.hpp"

namespace ringlane::detail {

bool Operation::poll(u64 /*value*/) {
  device->progress.poll();
  return false;
}

void Operation::settle(Timepoint place, FailurePtr failure, Wakeups& wakeups) {
  if (met_conditions < submission.waits.size()) {
    submission.waits[met_conditions].signal->unsubscribe(*this);
  }
  // Whoever has seen the task end may wrap new memory at the same address, so only the reclaimer
  // may still have the old buffer by then. Nothing is deleted here, as the task is among its uses.
  if (!submission.work.has_function()) {
    submission.work = BarrierWork{};
  }
  state = State::settled;
  place_ = std::move(place);
  failure_ = std::move(failure);
  abi::store<Order::sequential>(&word_value_, kSettled);
  notify(&word_value_);
  wake(kSettled, wakeups);
  wakeups.discard(std::static_pointer_cast<Operation>(shared_from_this()));
}

void Operation::release() {
  submission.work = BarrierWork{};
  submission.after.clear();
  submission.waits = {};
  submission.updates = {};
  stream_waits.clear();
  running_part = {};
}

TaskKey key_of(const Timepoint& task) {
  return task.timeline->kind == Timeline::Kind::operation
             ? static_cast<const Operation&>(*task.timeline).key
             : TaskKey{stream_of(task).queue->id, task.value};
}

}  // namespace ringlane::detail
