#include "runtime/foreign_streams.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"

namespace ringlane::detail {
namespace {

/// Waits for the host to hand the task to a stream, unless that may be up to the caller.
void await_settled(const Timepoint& task) {
  constexpr std::chrono::seconds kPatience{1};
  Backoff backoff(Awaited::thread, kPatience);
  while (task.unsettled() != nullptr && !is_runtime_thread() && !awaited_condition(task)) {
    task.timeline->poll(task.value);
    if (!backoff.pause_until_tick(task.timeline->word(), task.value)) {
      return;
    }
  }
}

void hold_until_over(std::span<const Timepoint> tasks, NativeStream stream) {
  DeviceState& device = *tasks.front().timeline->device;
  Wakeups wakeups;
  device.when_over(
      tasks, [release = device.backend->hold(stream)](Wakeups&) { release(); }, wakeups);
}

void await_settled_for_ever(const Timepoint& task) {
  constexpr std::chrono::seconds kPatience{5};
  Backoff backoff(Awaited::thread);
  for (bool has_explained = false; task.unsettled() != nullptr;) {
    task.timeline->poll(task.value);
    backoff.pause(task.timeline->word(), task.value);
    if (const auto condition = !has_explained && Timeout(backoff.waited_ns()) > kPatience
                                   ? awaited_condition(task)
                                   : std::nullopt) {
      has_explained = true;
      fmt::print(
          stderr,
          "ringlane: a CUDA call comes after {}, which waits for {}; if it need not, make the "
          "queue with QueueOptions::non_blocking\n",
          task.timeline->title(task.value), condition->describe());
    }
  }
}

struct ListedQueues {
  std::atomic<bool> has_any{false};
  std::mutex mutex;
  std::vector<std::weak_ptr<QueueState>> queues;
};

// Never destroyed: the application may call CUDA as it exits.
ListedQueues& listed() {
  static auto* const instance = new ListedQueues;
  return *instance;
}

/// Returns whether the host still holds or runs any of them.
bool show(QueueState& queue, bool awaits, bool& has_held) {
  const u64 count = queue.unseen_tasks.count.load();
  QueueState::Timepoints tasks = queue.outstanding();
  if (queue.options.ordered && tasks.size() > 1) {
    tasks.erase(tasks.begin(), tasks.end() - 1);
  }
  if (awaits) {
    std::ranges::for_each(tasks, await_settled_for_ever);
  }
  if (queue.unseen_tasks.shown.load() < count) {
    NativeStream stream = queue.device->backend->blocking_stream();
    std::vector<Timepoint> unsettled;
    for (const Timepoint& task : tasks) {
      if (unsettled.empty()) {
        await_settled(task);
      }
      if (task.unsettled() != nullptr) {
        unsettled.push_back(task);
      } else if (!is_seen_by_default_stream(task)) {
        hold_stream(task, stream);
      }
    }
    if (!unsettled.empty()) {
      hold_until_over(unsettled, stream);
    }
    queue.unseen_tasks.shown.store(count);
    has_held = true;
  }
  return std::ranges::any_of(tasks, &Timepoint::unsettled);
}

}  // namespace

// Calls such as cudaFree wait for every stream while they keep other threads from launching. So a
// stream waits, wherever possible, only for work that CUDA has in full.
void hold_stream(const Timepoint& task, NativeStream stream) {
  Backend& backend = *task.timeline->device->backend;
  await_settled(task);
  if (task.unsettled() != nullptr) {
    hold_until_over({&task, 1}, stream);
  } else if (!task.is_over()) {
    const Timepoint& place = task.resolved();
    backend.hold(stream, stream_of(place).stream().record(place.value));
  }
}

bool is_seen_by_default_stream(const Timepoint& task) {
  return task.unsettled() == nullptr &&
         (task.is_over() || stream_of(task.resolved()).options.blocking);
}

void note_unseen_task(QueueState& queue) {
  ++queue.unseen_tasks.count;
  if (!queue.unseen_tasks.is_listed.load()) {
    const std::scoped_lock lock(listed().mutex);
    if (!queue.unseen_tasks.is_listed.exchange(true)) {
      std::erase_if(listed().queues, std::mem_fn(&std::weak_ptr<QueueState>::expired));
      listed().queues.push_back(queue.weak_from_this());
      listed().has_any.store(true);
    }
  }
}

bool show_unseen_tasks(std::string_view awaited_device) {
  // A host task's own calls come before the tasks that follow it.
  if (!listed().has_any.load() || is_runtime_thread()) {
    return false;
  }
  std::unique_lock lock(listed().mutex);
  const std::vector<std::weak_ptr<QueueState>> queues = listed().queues;
  lock.unlock();
  bool has_held = false;
  for (const std::weak_ptr<QueueState>& weak : queues) {
    const std::shared_ptr<QueueState> queue = weak.lock();
    const bool stays = queue && !queue->device->loss() &&
                       show(*queue, queue->device->info.id == awaited_device, has_held);
    const std::scoped_lock relock(listed().mutex);
    if (queue && !stays) {
      // Sequential, as in note_unseen_task(): it sees the flag clear, or this sees its count.
      UnseenTasks& unseen = queue->unseen_tasks;
      if (unseen.is_listed.exchange(false)) {
        unseen.is_listed.store(unseen.count.load() > unseen.shown.load() && !queue->device->loss());
      }
    }
    if (!queue || !queue->unseen_tasks.is_listed.load()) {
      std::erase_if(listed().queues, [&](const auto& other) {
        return !other.owner_before(weak) && !weak.owner_before(other);
      });
      listed().has_any.store(!listed().queues.empty());
    }
  }
  return has_held;
}

}  // namespace ringlane::detail
