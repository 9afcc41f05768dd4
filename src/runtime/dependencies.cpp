#include "runtime/dependencies.hpp"

#include <algorithm>

#include "base/vectors.hpp"

namespace ringlane::detail {
namespace {

std::exception_ptr inherited_error(const Operation& operation, const Dependency& dependency) {
  using Failing = Dependency::Failing;
  const FailurePtr failure =
      dependency.failing == Failing::ignored ? nullptr : dependency.point.failure();
  const bool inherits = failure && (dependency.failing == Failing::passed_on ||
                                    failure->affects(operation.submitted_ns));
  return inherits ? failure->error : nullptr;
}

/// A condition is sampled at the task's turn. One that counts upwards, holds already, and that no
/// task on its way can change, would hold then too.
bool holds_for_good(const SignalWait& wait) {
  return wait.until == abi::Until::at_least && !wait.signal->is_external &&
         !wait.signal->has_writers() && wait.holds();
}

std::optional<Verdict> await_settled(const OperationPtr& operation) {
  const auto& after = operation->submission.after;
  for (std::size_t& next = operation->settled_dependencies; next < after.size(); ++next) {
    const Timepoint& point = after[next].point;
    if (point.unsettled() != nullptr && point.timeline->subscribe(point.value, operation)) {
      return Verdict{.kind = Verdict::Kind::awaits_timeline, .point = point};
    }
    if (std::exception_ptr error = inherited_error(*operation, after[next])) {
      return Verdict{.kind = Verdict::Kind::failed, .error = std::move(error)};
    }
  }
  return std::nullopt;
}

void leave_to_stream(Operation& operation, const Timepoint& point) {
  const auto same = std::ranges::find(operation.stream_waits, point.timeline, &Timepoint::timeline);
  if (same == operation.stream_waits.end()) {
    operation.stream_waits.push_back(point);
  } else {
    same->value = std::max(same->value, point.value);
  }
}

std::optional<Verdict> await_ended(const OperationPtr& operation, StreamAbility ability) {
  const auto& after = operation->submission.after;
  for (std::size_t& next = operation->cleared_dependencies; next < after.size(); ++next) {
    const Timepoint& point = after[next].point.resolved();
    if (!point.is_over() && !inherited_error(*operation, after[next])) {
      if (point.timeline.get() == ability.own || point.timeline->device.get() == ability.device) {
        leave_to_stream(*operation, point);
      } else if (point.timeline->subscribe(point.value, operation)) {
        return Verdict{.kind = Verdict::Kind::awaits_timeline, .point = point};
      }
    }
    if (std::exception_ptr error = inherited_error(*operation, after[next])) {
      return Verdict{.kind = Verdict::Kind::failed, .error = std::move(error)};
    }
  }
  return std::nullopt;
}

std::optional<Verdict> await_conditions(const OperationPtr& operation) {
  const auto& waits = operation->submission.waits;
  for (std::size_t& next = operation->met_conditions; next < waits.size();) {
    const SignalWait& wait = waits[next];
    // The failure is read first: a task that met the condition and then failed has done both.
    std::exception_ptr error = wait.signal->failure();
    if (std::exchange(operation->condition_was_met, false) || wait.holds()) {
      ++next;
    } else if (error) {
      return Verdict{.kind = Verdict::Kind::failed, .error = std::move(error)};
    } else if (wait.signal->subscribe(wait, operation)) {
      return Verdict{.kind = Verdict::Kind::awaits_signal};
    }
  }
  return std::nullopt;
}

}  // namespace

Verdict examine(const OperationPtr& operation, StreamAbility ability) {
  if (auto verdict = await_settled(operation)) {
    return *verdict;
  }
  const auto& waits = operation->submission.waits;
  if (operation->cleared_dependencies == 0 && !operation->condition_was_met &&
      std::ranges::all_of(waits, holds_for_good)) {
    operation->met_conditions = waits.size();
  }
  const bool has_conditions = operation->met_conditions < waits.size();
  if (auto verdict = await_ended(operation, has_conditions ? StreamAbility{} : ability)) {
    return *verdict;
  }
  return await_conditions(operation).value_or(Verdict{});
}

void add_dataflow_dependencies(Operation& operation) {
  const std::vector<BufferAccess> accesses = std::move(operation.submission.accesses);
  // All of a task's buffers are locked together, in one order, or two tasks could each come first.
  boost::container::small_vector<BufferState*, 4> buffers;
  for (const BufferAccess& access : accesses) {
    if (access.region.buffer) {
      buffers.push_back(access.region.buffer.get());
    }
  }
  sort_unique(buffers);
  boost::container::small_vector<std::unique_lock<SpinLock>, 4> locks;
  for (BufferState* buffer : buffers) {
    locks.emplace_back(buffer->dataflow_lock);
  }

  const Timepoint self = operation.end();
  const auto depend = [&](const Timepoint& earlier) {
    operation.submission.after.push_back({earlier, Dependency::Failing::until_reported});
  };
  for (const auto& [region, writes] : accesses) {
    if (region.buffer) {
      region.buffer->dataflow.access(region.offset, region.offset + region.size, writes, self,
                                     depend, std::mem_fn(&Timepoint::is_over));
    }
  }
}

}  // namespace ringlane::detail
