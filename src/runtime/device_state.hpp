// What stands behind a Device.
#pragma once

#include <map>

#include "base/clock.hpp"
#include "base/fork.hpp"
#include "runtime/adoptions.hpp"
#include "runtime/exposed_buffers.hpp"
#include "runtime/host_pool.hpp"
#include "runtime/messages.hpp"
#include "runtime/progress.hpp"
#include "runtime/queue_state.hpp"

namespace ringlane::detail {

/// One open device. Tasks and resources share it, so its memory can outlast its closing.
/// Thread-safe.
struct DeviceState : std::enable_shared_from_this<DeviceState> {
 public:
  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& device_options);

  /// What a wait for one of its tasks is for.
  [[nodiscard]] Awaited awaited() const {
    return info.capabilities.native_streams ? Awaited::device : Awaited::thread;
  }

  /// Throws Error in a process that was forked after the device was opened.
  void check_process() const {
    if (fork_guard.is_forked()) [[unlikely]] {
      refuse_forked();
    }
  }

  // Queues.

  std::shared_ptr<QueueState> make_queue(QueueOptions queue_options);
  /// Its tasks go on, and then its streams are freed.
  void abandon(const std::shared_ptr<QueueState>& queue);
  /// The unordered queue for the runtime's own operations.
  QueueState& internal_queue();
  /// Those that have not retired.
  [[nodiscard]] std::vector<std::shared_ptr<QueueState>> queues();
  /// Moves the times of the tasks that have ended into the trace. Returns whether any are left.
  bool collect_times();
  /// Retires the queues that can be, and collects times. Returns whether there will be more to do.
  bool poll_queues();

  /// Runs the function on the host pool. It must not throw.
  void post(Priority priority, std::function<void()> function);
  /// Calls the function once all the tasks are over, well or badly. It must not block or throw.
  Timepoint when_over(std::span<const Timepoint> tasks, std::function<void(Wakeups&)> function,
                      Wakeups& wakeups);

  // Loss.

  /// Why nothing can run any more, if that is so.
  [[nodiscard]] FailurePtr loss() const {
    return lost_.load(std::memory_order_acquire) ? loss_ : nullptr;
  }
  void throw_if_lost() const {
    if (lost_.load(std::memory_order_acquire)) [[unlikely]] {
      std::rethrow_exception(loss_->error);
    }
  }
  /// Asks the back end.
  void look_for_fault();
  /// Fails every task that has not ended.
  void lose(const std::exception_ptr& error);

  const ForkGuard fork_guard;
  const std::unique_ptr<Backend> backend;
  const DeviceInfo info;
  const DeviceOptions options;
  ExposedBuffers exposed_buffers;
  BlockPool host_pool;
  BlockPool device_pool;
  DeviceClock clock;
  Trace trace;
  HostPool threads;
  Messages messages{*this};
  Reclaimer reclaimer;
  Progress progress{*this};
  Adoptions adoptions{*this};
  std::atomic<bool> is_closing{false};
  std::atomic<bool> is_closed{false};  ///< Its threads have ended.

  std::mutex programs_mutex;  ///< Guards the next two.
  std::vector<std::weak_ptr<ProgramState>> programs;
  std::map<std::string, Name> names;  ///< Of every kernel that was ever loaded.

 private:
  friend void close_device(const std::shared_ptr<DeviceState>& device);

  [[noreturn]] void refuse_forked() const;
  void fail_unfinished();
  bool retire_or_keep(const std::shared_ptr<QueueState>& queue, bool may_retire);

  std::mutex queues_mutex_;
  std::map<u64, std::shared_ptr<QueueState>> queues_;  // By id.
  std::vector<std::shared_ptr<QueueState>> abandoned_;
  std::atomic<u64> queue_count_{0};
  std::once_flag made_internal_;
  QueueState* internal_ = nullptr;

  std::once_flag losing_;
  std::atomic<bool> lost_{false};  // Set once, after loss_.
  FailurePtr loss_;
};

/// Runs all that can still run, and ends the device's threads.
void close_device(const std::shared_ptr<DeviceState>& device);

}  // namespace ringlane::detail
