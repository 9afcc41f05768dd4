#include "atmi/scheduler.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "atmi/cpu_task.hpp"
#include "atmi/error.hpp"
#include "atmi/gpu.hpp"

namespace ringlane::atmi {
namespace {

/// Looking for finished tasks more often than this would not save memory worth having.
constexpr std::size_t kMinOutcomes = 4096;

unsigned long now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Release: a program that polls the state then sees the profile, and what the task wrote.
void set_state(atmi_task_t* info, atmi_state_t state) {
  if (info != nullptr) {
    std::atomic_ref(info->state).store(state, std::memory_order_release);
  }
}

atmi_tprofile_t profile_of(const Task& task) {
  const TaskTimes times = task.times();
  const auto ns = [](std::int64_t time) { return static_cast<unsigned long>(time); };
  return {ns(times.submitted_ns), ns(times.ready_ns), ns(times.started_ns), ns(times.ended_ns)};
}

/// What `action` throws, or null.
template <class Action>
std::exception_ptr failure_of(Action action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void keep_first(std::exception_ptr& kept, const std::exception_ptr& failure) {
  if (!kept) {
    kept = failure;
  }
}

}  // namespace

Scheduler::Scheduler() { create_group(false, ATMI_PLACE_ANY(0)); }

// Groups.

GroupHandle Scheduler::create_group(bool ordered, const atmi_place_t& place) {
  const std::scoped_lock lock(mutex_);
  groups_[next_group_] = std::make_shared<Group>(Group{.ordered = ordered, .place = place});
  return next_group_++;
}

void Scheduler::release_group(GroupHandle handle) {
  const std::scoped_lock lock(mutex_);
  if (handle == 0) {
    refuse("the default task group cannot be released");
  }
  group_at(handle);
  groups_.erase(handle);
}

atmi_place_t Scheduler::place_of(GroupHandle handle) {
  const std::scoped_lock lock(mutex_);
  return group_at(handle)->place;
}

const Scheduler::GroupPtr& Scheduler::group_at(GroupHandle handle) {
  const auto found = groups_.find(handle);
  if (found == groups_.end()) {
    refuse("{} is no task group, or it was released", handle);
  }
  return found->second;
}

// Adding tasks.

TaskHandle Scheduler::launch(Work work, const Request& request) {
  std::unique_lock lock(mutex_);
  const TaskHandle handle = next_task_;
  add(handle, std::move(work), request, false);
  ++next_task_;
  lock.unlock();
  if (request.synchronous) {
    wait(handle);
  }
  return handle;
}

TaskHandle Scheduler::create(Work work, const Request& request) {
  const std::scoped_lock lock(mutex_);
  add(next_task_, std::move(work), request,
      request.required.empty() && request.required_groups.empty());
  return next_task_++;
}

TaskHandle Scheduler::activate(TaskHandle handle) {
  std::unique_lock lock(mutex_);
  check(handle);
  const auto found = pending_.find(handle);
  if (found == pending_.end()) {
    return handle;
  }
  const GroupPtr group = found->second.group;
  const bool synchronous = found->second.synchronous;
  if (!group) {
    refuse("task {} is a template; call atmi_task_template_activate", handle);
  }
  // In an ordered group, activating any task starts the first.
  const TaskHandle first = group->inactive.value_or(handle);
  if (std::exchange(pending_.at(first).inactive, false)) {
    group->inactive.reset();
    group->pending.insert(first);
    unblock(first);
    start_unblocked();
  }
  lock.unlock();
  if (synchronous) {
    wait(handle);
  }
  return handle;
}

TaskHandle Scheduler::create_template(std::uint64_t kernel) {
  const std::scoped_lock lock(mutex_);
  pending_[next_task_].kernel = kernel;
  return next_task_++;
}

std::uint64_t Scheduler::kernel_of_template(TaskHandle handle) {
  const std::scoped_lock lock(mutex_);
  return template_at(handle).kernel;
}

TaskHandle Scheduler::activate_template(TaskHandle handle, Work work, const Request& request) {
  std::unique_lock lock(mutex_);
  template_at(handle);
  if (std::ranges::count(request.required, handle) != 0) {
    refuse("task {} cannot require itself", handle);
  }
  add(handle, std::move(work), request, false);
  lock.unlock();
  if (request.synchronous) {
    wait(handle);
  }
  return handle;
}

void Scheduler::check(TaskHandle handle) const {
  if (handle == ATMI_NULL_TASK_HANDLE) {
    refuse("a task's handle is ATMI_NULL_TASK_HANDLE, so its launch had failed");
  }
  if (handle == 0 || handle >= next_task_) {
    refuse("{} is no task", handle);
  }
}

Scheduler::PendingTask& Scheduler::template_at(TaskHandle handle) {
  const auto found = pending_.find(handle);
  if (found == pending_.end() || found->second.group) {
    refuse("task {} is no template, or it is active already", handle);
  }
  return found->second;
}

/// Returns the pending ones, and notes the others in `task`. It changes nothing else.
std::vector<TaskHandle> Scheduler::find_predecessors(const Request& request, PendingTask& task) {
  std::vector<TaskHandle> pending;
  const auto follow = [&](TaskHandle handle) {
    if (pending_.contains(handle)) {
      pending.push_back(handle);
    } else if (const auto found = outcomes_.find(handle); found != outcomes_.end()) {
      keep_first(task.failure, found->second.failure);
      if (found->second.task) {
        task.after.push_back(*found->second.task);
      }
    }
  };
  for (const TaskHandle handle : request.required) {
    check(handle);
    follow(handle);
  }
  for (const GroupHandle handle : request.required_groups) {
    const Group& group = *group_at(handle);
    pending.insert(pending.end(), group.pending.begin(), group.pending.end());
    keep_first(task.failure, group.failure);
    for (const auto& [gpu, queue] : group.queues) {
      task.after.push_back(queue.so_far());
    }
  }
  const Group& own = *task.group;
  const bool queue_orders_it =
      !task.stays_pending() && std::get<DeviceWork>(task.work).gpu == own.last_gpu;
  if (own.last && !queue_orders_it) {
    follow(*own.last);
  }
  return pending;
}

void Scheduler::add(TaskHandle handle, Work work, const Request& request, bool needs_activation) {
  PendingTask task{.group = group_at(request.group),
                   .kernel = request.kernel,
                   .work = std::move(work),
                   .info = request.info,
                   .profiled = request.profiled && request.info != nullptr,
                   .synchronous = request.synchronous};
  Group& group = *task.group;
  const std::vector<TaskHandle> predecessors = find_predecessors(request, task);
  task.inactive = needs_activation && !group.inactive;
  task.blockers = predecessors.size() + (task.inactive ? 1 : 0);

  // The usual case. If the device refuses the task, nothing has changed.
  std::optional<Task> submitted;
  if (task.blockers == 0 && !task.failure && !task.stays_pending()) {
    submitted = submit(task);
  }
  if (group.ordered) {
    group.last = handle;
    group.last_gpu = submitted ? std::get<DeviceWork>(task.work).gpu : nullptr;
    group.inactive = task.inactive ? handle : group.inactive;
  }
  if (submitted && !pending_.contains(handle)) {
    outcomes_.emplace(handle, Outcome{std::move(submitted), nullptr, task.kernel, task.group});
    forget_finished();
    return;
  }

  set_state(task.info, ATMI_INITIALIZED);
  for (const TaskHandle predecessor : predecessors) {
    pending_.at(predecessor).dependants.push_back(handle);
  }
  if (!task.inactive) {
    group.pending.insert(handle);
  }
  PendingTask& kept = pending_[handle];
  task.dependants = std::move(kept.dependants);  // A template may have some.
  kept = std::move(task);
  if (submitted) {
    end(handle, std::move(submitted));
  } else if (kept.blockers == 0) {
    unblocked_.push_back(handle);
  }
  start_unblocked();
}

// Running them.

Task Scheduler::submit(const PendingTask& task) {
  const auto& work = std::get<DeviceWork>(task.work);
  // A profiled task stays pending until it has ended, so it keeps its group's order in any queue.
  auto& queues = task.profiled ? profiling_queues_ : task.group->queues;
  auto queue = queues.find(work.gpu);
  if (queue == queues.end()) {
    const QueueOptions options{.name = "ATMI's task group",
                               .ordered = task.group->ordered && !task.profiled,
                               .timestamps = task.profiled,
                               .non_blocking = true};
    queue = queues.emplace(work.gpu, work.gpu->device().make_queue(options)).first;
  }
  return work.submit(queue->second, task.after);
}

template <class Step>
void Scheduler::resume(TaskHandle handle, const std::exception_ptr& failure, Step step) {
  const std::scoped_lock lock(mutex_);
  PendingTask& task = pending_.at(handle);
  keep_first(task.failure, failure);
  step(task);
  start_unblocked();
  if (--running_ == 0) {
    changed_.notify_all();
  }
}

/// No predecessor is pending any more.
void Scheduler::start(TaskHandle handle) {
  PendingTask& task = pending_.at(handle);
  if (task.failure) {
    return end(handle);
  }
  if (std::holds_alternative<HostWork>(task.work)) {
    return start_on_host(handle, task);
  }
  Task submitted;
  task.failure = failure_of([&] { submitted = submit(task); });
  if (task.failure || !task.stays_pending()) {
    return end(handle, task.failure ? std::nullopt : std::optional(submitted));
  }
  set_state(task.info, ATMI_DISPATCHED);
  ++running_;
  submitted.on_completion([this, handle, submitted](const std::exception_ptr& /*failure*/) {
    // This wait returns at once. It tells an ordered queue that its failure has been seen.
    resume(handle, failure_of([&] { submitted.wait(); }), [&](PendingTask& ended) {
      if (ended.profiled && !ended.failure) {
        ended.failure = failure_of([&] { ended.info->profile = profile_of(submitted); });
      }
      end(handle);
    });
  });
}

void Scheduler::start_on_host(TaskHandle handle, PendingTask& task) {
  // The pool knows no dependencies, so the devices' tasks are awaited first.
  for (const Task& predecessor : std::exchange(task.after, {})) {
    if (predecessor.done()) {
      keep_first(task.failure, failure_of([&] { predecessor.wait(); }));
      continue;
    }
    ++task.blockers;
    ++running_;
    predecessor.on_completion([this, handle](const std::exception_ptr& failure) {
      resume(handle, failure, [&](PendingTask& /*task*/) { unblock(handle); });
    });
  }
  if (task.blockers != 0) {
    return;
  }
  if (task.failure) {
    return end(handle);
  }

  const HostWork& work = std::get<HostWork>(task.work);  // It stays until every part has ended.
  if (task.profiled) {
    task.info->profile = {now_ns(), now_ns(), ~0UL, 0};
  }
  set_state(task.info, ATMI_DISPATCHED);
  task.failure = failure_of([&] {
    for (std::size_t part = 0; part < work.parts; ++part) {
      pool_.post([this, handle, &work, part] { run_part(handle, work, part); });
      ++task.blockers;
      ++running_;
    }
  });
  if (task.blockers == 0) {  // The system has no thread for it.
    end(handle);
  }
}

void Scheduler::run_part(TaskHandle handle, const HostWork& work, std::size_t part) {
  const unsigned long start_ns = now_ns();
  resume(handle, failure_of([&] { work.run(handle, part); }), [&](PendingTask& task) {
    if (task.profiled) {
      task.info->profile.start_time = std::min(task.info->profile.start_time, start_ns);
      task.info->profile.end_time = now_ns();
    }
    if (--task.blockers == 0) {
      end(handle);
    }
  });
}

/// The task stops being pending: it was submitted, or it has ended.
void Scheduler::end(TaskHandle handle, std::optional<Task> submitted) {
  const auto node = pending_.extract(handle);
  const PendingTask& task = node.mapped();
  task.group->pending.erase(handle);
  keep_first(task.group->failure, task.failure);
  set_state(task.info, task.failure ? ATMI_FAILED : ATMI_COMPLETED);
  for (const TaskHandle dependant : task.dependants) {
    PendingTask& next = pending_.at(dependant);
    keep_first(next.failure, task.failure);
    if (submitted) {
      next.after.push_back(*submitted);
    }
    unblock(dependant);
  }
  if (submitted || task.failure) {
    outcomes_.emplace(handle, Outcome{std::move(submitted), task.failure, task.kernel, task.group});
    forget_finished();
  }
  changed_.notify_all();
}

void Scheduler::unblock(TaskHandle handle) {
  if (--pending_.at(handle).blockers == 0) {
    unblocked_.push_back(handle);
  }
}

/// A loop rather than recursion, since a chain of dependants may be of any length.
void Scheduler::start_unblocked() {
  while (!unblocked_.empty()) {
    for (const TaskHandle handle : std::exchange(unblocked_, {})) {
      start(handle);
    }
  }
}

/// It runs when the outcomes have doubled, so that each task pays for a fixed share of it.
void Scheduler::forget_finished() {
  if (outcomes_.size() < std::max(kMinOutcomes, 2 * outcomes_kept_)) {
    return;
  }
  for (auto each = outcomes_.begin(); each != outcomes_.end();) {
    Outcome& outcome = each->second;
    if (outcome.task && outcome.task->done()) {
      outcome.failure = failure_of([&] { outcome.task->wait(); });
      outcome.task.reset();
      if (const GroupPtr group = outcome.failure ? outcome.group.lock() : nullptr) {
        keep_first(group->failure, outcome.failure);
      }
    }
    each = outcome.task || outcome.failure ? std::next(each) : outcomes_.erase(each);
  }
  outcomes_kept_ = outcomes_.size();
}

// Waiting.

void Scheduler::wait(TaskHandle handle) {
  std::unique_lock lock(mutex_);
  check(handle);
  if (handle == get_atmi_task_handle()) {
    refuse("task {} cannot wait for itself", handle);
  }
  changed_.wait(lock, [&] { return !pending_.contains(handle); });
  const auto found = outcomes_.find(handle);
  if (found == outcomes_.end()) {
    return;
  }
  if (found->second.failure) {
    std::rethrow_exception(found->second.failure);
  }
  const Task task = found->second.task.value_or(Task{});
  lock.unlock();
  task.wait();
}

void Scheduler::wait_for_group(GroupHandle handle) {
  std::unique_lock lock(mutex_);
  const GroupPtr group = group_at(handle);
  if (group->pending.contains(get_atmi_task_handle())) {
    refuse("a CPU task cannot wait for its own task group; wait for the other tasks one by one");
  }
  changed_.wait(lock, [&] { return group->pending.empty(); });
  std::exception_ptr failure = std::exchange(group->failure, nullptr);
  if (failure && group->last && !pending_.contains(*group->last) && group->last_gpu == nullptr) {
    group->last.reset();  // So that later tasks run again.
  }
  std::vector<const Queue*> queues;
  for (const auto& [gpu, queue] : group->queues) {
    queues.push_back(&queue);
  }
  lock.unlock();
  for (const Queue* queue : queues) {
    keep_first(failure, failure_of([&] { queue->wait(); }));
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void Scheduler::drain(std::optional<std::uint64_t> kernel) {
  const auto is_meant = [&](const auto& entry) {
    return !kernel || entry.second.kernel == *kernel;
  };
  std::unique_lock lock(mutex_);
  // Once nothing is running, only an activation could start a task that is still pending.
  while (running_ != 0) {
    const auto found = std::ranges::find_if(pending_, is_meant);
    if (found == pending_.end()) {
      break;
    }
    changed_.wait(
        lock, [&, handle = found->first] { return running_ == 0 || !pending_.contains(handle); });
  }
  std::vector<Task> tasks;
  for (const auto& entry : outcomes_) {
    if (entry.second.task && is_meant(entry)) {
      tasks.push_back(*entry.second.task);
    }
  }
  lock.unlock();
  for (const Task& task : tasks) {
    failure_of([&] { task.wait(); });
  }
}

}  // namespace ringlane::atmi
