#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "atmi/host_pool.hpp"
#include "atmi/work.hpp"

namespace ringlane::atmi {

/// All of a launch or a copy but its work. The arrays are read only during the call.
struct Request {
  GroupHandle group = 0;
  std::span<const TaskHandle> required{};
  std::span<const GroupHandle> required_groups{};
  std::uint64_t kernel = 0;  ///< Its handle, or 0 for a copy.
  atmi_task_t* info = nullptr;
  bool profiled = false;
  bool synchronous = false;
};

/// Tasks and task groups. Thread-safe; calls throw Error for a bad handle.
///
/// ringlane resolves the dependencies between the tasks that it has been given. But an ATMI task
/// may require a template, which has no work yet. So a task is *pending* here until it has a
/// ringlane::Task that its dependants can follow. Host work, and a task with an atmi_task_t to fill
/// in, stay pending until they have ended.
class Scheduler {
 public:
  Scheduler();

  GroupHandle create_group(bool ordered, const atmi_place_t& place);
  void release_group(GroupHandle handle);
  [[nodiscard]] atmi_place_t place_of(GroupHandle handle);

  /// These three return the task, having waited for it if it is synchronous.
  TaskHandle launch(Work work, const Request& request);
  TaskHandle activate(TaskHandle handle);
  TaskHandle activate_template(TaskHandle handle, Work work, const Request& request);

  /// The task waits for activate(), unless it has other tasks to wait for.
  TaskHandle create(Work work, const Request& request);
  TaskHandle create_template(std::uint64_t kernel);
  [[nodiscard]] std::uint64_t kernel_of_template(TaskHandle handle);

  /// These throw what made a task fail.
  void wait(TaskHandle handle);
  void wait_for_group(GroupHandle handle);

  /// Waits for the tasks of one kernel, or all, except those that need an activation to run.
  void drain(std::optional<std::uint64_t> kernel = {});

 private:
  struct Group {
    bool ordered = false;
    atmi_place_t place{};
    std::map<const Gpu*, Queue> queues{};
    std::unordered_set<TaskHandle> pending{};  ///< Except a task that awaits its activation.
    std::exception_ptr failure{};              ///< The first that its queues will not report.

    // For an ordered group.
    std::optional<TaskHandle> last{};
    const Gpu* last_gpu = nullptr;  ///< If `last` went straight to that GPU's queue.
    std::optional<TaskHandle> inactive{};
  };
  using GroupPtr = std::shared_ptr<Group>;

  struct PendingTask {
    GroupPtr group{};  ///< Null in a template.
    std::uint64_t kernel = 0;
    Work work{};
    atmi_task_t* info = nullptr;
    bool profiled = false;
    bool synchronous = false;
    bool inactive = false;
    std::size_t blockers = 0;   ///< Pending predecessors and an activation; later, running parts.
    std::vector<Task> after{};  ///< The other predecessors.
    std::exception_ptr failure{};
    std::vector<TaskHandle> dependants{};

    [[nodiscard]] bool stays_pending() const {
      return info != nullptr || std::holds_alternative<HostWork>(work);
    }
  };

  /// A task that is no longer pending. One that has succeeded is forgotten in time.
  struct Outcome {
    std::optional<Task> task{};  ///< Empty if it has ended.
    std::exception_ptr failure{};
    std::uint64_t kernel = 0;
    std::weak_ptr<Group> group{};
  };

  // All of these need the lock.
  const GroupPtr& group_at(GroupHandle handle);
  void check(TaskHandle handle) const;
  PendingTask& template_at(TaskHandle handle);
  std::vector<TaskHandle> find_predecessors(const Request& request, PendingTask& task);
  void add(TaskHandle handle, Work work, const Request& request, bool needs_activation);
  Task submit(const PendingTask& task);
  void start(TaskHandle handle);
  void start_on_host(TaskHandle handle, PendingTask& task);
  void end(TaskHandle handle, std::optional<Task> submitted = {});
  void unblock(TaskHandle handle);
  void start_unblocked();
  void forget_finished();

  /// On a thread of the pool, without the lock.
  void run_part(TaskHandle handle, const HostWork& work, std::size_t part);
  /// For a callback that `running_` counts. Takes the lock, and calls `step` on the pending task.
  template <class Step>
  void resume(TaskHandle handle, const std::exception_ptr& failure, Step step);

  std::mutex mutex_;  // Guards the rest, except the pool.
  std::condition_variable changed_;
  std::unordered_map<GroupHandle, GroupPtr> groups_;
  GroupHandle next_group_ = 0;
  std::map<const Gpu*, Queue> profiling_queues_;

  TaskHandle next_task_ = 1;  // So that a zeroed handle is no task.
  std::unordered_map<TaskHandle, PendingTask> pending_;
  std::vector<TaskHandle> unblocked_;
  std::unordered_map<TaskHandle, Outcome> outcomes_;
  std::size_t outcomes_kept_ = 0;
  std::size_t running_ =
      0;  // The callbacks and parts of host work that are still to call resume().
  HostPool pool_;
};

}  // namespace ringlane::atmi
