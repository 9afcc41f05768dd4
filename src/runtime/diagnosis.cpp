#include "runtime/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

/// A submitter that has waited this long for room may never get any.
constexpr std::chrono::seconds kLongWait{5};

std::string title_of(const Timepoint& task) { return task.timeline->title(task.value); }

std::string describe(Operation& operation) {
  constexpr std::size_t kMaxNamed = 4;
  const QueueState::Blockers blockers = operation.queue->blockers_of(operation);
  std::string line = operation.title(0) + (blockers.is_running ? " is running" : " is held");
  if (blockers.condition) {
    line += "; awaits " + blockers.condition->describe();
  }
  for (std::size_t index = 0; index < std::min(blockers.tasks.size(), kMaxNamed); ++index) {
    line += "; follows " + title_of(blockers.tasks[index]);
  }
  if (blockers.tasks.size() > kMaxNamed) {
    line += fmt::format("; and {} more", blockers.tasks.size() - kMaxNamed);
  }
  return line;
}

/// Calls `visit` with the task's operation and those that it follows, until it returns true.
template <class Visit>
bool any_operation_ahead(const Timepoint& task, Visit visit) {
  std::vector pending{task};
  std::unordered_set<std::shared_ptr<Timeline>> seen;
  while (!pending.empty()) {
    const Timepoint point = std::move(pending.back());
    pending.pop_back();
    Operation* operation = point.unsettled();
    if (operation == nullptr || !seen.insert(point.timeline).second) {
      continue;
    }
    QueueState::Blockers blockers = operation->queue->blockers_of(*operation);
    if (visit(*operation, blockers)) {
      return true;
    }
    std::ranges::move(blockers.tasks, std::back_inserter(pending));
  }
  return false;
}

}  // namespace

std::optional<SignalWait> awaited_condition(const Timepoint& task) {
  std::optional<SignalWait> condition;
  any_operation_ahead(task, [&](const Operation&, const QueueState::Blockers& blockers) {
    return (condition = blockers.condition).has_value();
  });
  return condition;
}

void refuse_if_behind_caller(const Timepoint& task) {
  const auto is_caller = [](const Operation& each, const auto&) { return &each == host_task; };
  if (host_task != nullptr && any_operation_ahead(task, is_caller)) {
    throw Error(ErrorCode::timeout,
                fmt::format("{} would wait for ever for {}, which cannot end before it does; wait "
                            "outside the host function, or give that work to another queue",
                            host_task->title(0), title_of(task)));
  }
}

std::string dump(DeviceState& device, std::size_t max_tasks) {
  std::vector<std::string> lines;
  std::size_t left_out = 0;
  const auto room = [&] { return max_tasks - std::min(max_tasks, lines.size()); };
  std::vector<std::shared_ptr<QueueState>> queues = device.queues();
  std::ranges::stable_partition(queues, [](const auto& queue) { return queue->identity->id != 0; });
  for (const std::shared_ptr<QueueState>& queue : queues) {
    for (const auto& stream : queue->streams()) {
      // A launch's end is written only when someone asks, so ask, and give the answer a moment.
      Backoff backoff(device.awaited(), std::chrono::microseconds{200});
      if (room() != 0 && !device.loss() && !await(stream->tail(), backoff)) {
        std::ranges::move(stream->describe_unfinished(room()), std::back_inserter(lines));
      }
    }
    for (const OperationPtr& operation : queue->operations()) {
      if (room() == 0) {
        ++left_out;
      } else {
        lines.push_back(describe(*operation));
      }
    }
  }
  std::string text = fmt::format("{}: {}", device.info.id,
                                 lines.empty() ? "no task is unfinished" : "unfinished tasks:");
  for (const std::string& line : lines) {
    text += "\n  " + line;
  }
  return left_out == 0 ? text : fmt::format("{}\n  and {} more", text, left_out);
}

void time_out(DeviceState& device, const std::string& awaited, Timeout timeout) {
  constexpr std::size_t kMaxTasks = 16;
  throw Error(ErrorCode::timeout,
              fmt::format("timed out after {} waiting for {}\n{}", format_duration(timeout),
                          awaited, dump(device, kMaxTasks)));
}

bool explain_long_wait(const Backoff& backoff, const Timepoint& oldest,
                       const QueueIdentity& queue) {
  if (Timeout(backoff.waited_ns()) < kLongWait) {
    return false;
  }
  std::string cause = oldest.timeline ? title_of(oldest) + " has not ended" : "no task has ended";
  if (const std::optional<SignalWait> condition = awaited_condition(oldest)) {
    cause += ": it awaits " + condition->describe();
  }
  fmt::print(stderr,
             "ringlane: a submission has waited {} for room in queue '{}', where {}. If only this "
             "thread can change that, raise QueueOptions::capacity_tasks.\n",
             format_duration(kLongWait), *queue.name, cause);
  return true;
}

void await_room_in(const Timepoint& oldest, const QueueIdentity& queue) {
  DeviceState& device = *oldest.timeline->device;
  Backoff backoff(device.awaited());
  for (bool explained = false; !oldest.poll();) {
    explained = explained || explain_long_wait(backoff, oldest, queue);
    backoff.pause_until_tick(oldest.timeline->word(), oldest.value);
  }
  device.throw_if_lost();
}

}  // namespace ringlane::detail
