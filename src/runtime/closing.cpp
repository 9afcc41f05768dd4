// Opening and closing a device, and what is left of its work when the process exits.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/thread.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"

namespace ringlane::detail {
namespace {

/// Time for another device or process to change a signal that a task waits for.
constexpr std::int64_t kSignalPatienceNs = 100'000'000;
/// Time for a kernel that waits for something to get it.
constexpr std::int64_t kKernelPatienceNs = 2'000'000'000;

/// What a device has left to do.
struct Remainder {
  bool is_working = false;    ///< Something will end by itself.
  bool may_be_stuck = false;  ///< A stream is busy with a kernel that may wait for ever.
  u64 progress = 0;           ///< It changes while commands or their blocks end.
  std::vector<OperationPtr> operations{};

  [[nodiscard]] bool empty() const { return !is_working && !may_be_stuck && operations.empty(); }
};

Remainder remainder_of(DeviceState& device) {
  Remainder left{.is_working = !is_runtime_thread() && !device.threads.idle(),
                 .progress = device.backend->progress()};
  for (const std::shared_ptr<QueueState>& queue : device.queues()) {
    // Operations first: one that is settled meanwhile then shows in its stream.
    std::ranges::move(queue->operations(), std::back_inserter(left.operations));
    for (const auto& stream : queue->streams()) {
      // A warm stream's word passes its tail, and goes on growing with each lease.
      left.progress += std::min(stream->stream().completed(), stream->stream().tail());
      if (!stream->tail().poll()) {
        (stream->stream().may_be_waiting() ? left.may_be_stuck : left.is_working) = true;
      }
    }
  }
  return left;
}

/// Cancels the operations that wait for signals, and so their dependants.
void cancel_signal_waiters(DeviceState& device, const std::vector<OperationPtr>& operations) {
  const std::exception_ptr error =
      make_error(ErrorCode::cancelled,
                 fmt::format("{} was closed while a task waited for a signal", device.info.id));
  std::string first;
  for (const OperationPtr& operation : operations) {
    if (const auto condition = awaited_condition(operation->end())) {
      const std::string wait = operation->title(0) + " awaited " + condition->describe();
      first = operation->queue->cancel(operation, error) && first.empty() ? wait : first;
    }
  }
  if (!first.empty()) {
    const auto is_cancelled = [&](const OperationPtr& operation) {
      const FailurePtr failure = operation->end().failure();
      return failure && failure->error == error && operation->queue->identity->id != 0;
    };
    fmt::print(stderr, "ringlane: {} was closed with {} task(s) that could never run: {}\n",
               device.info.id, std::ranges::count_if(operations, is_cancelled), first);
  }
}

/// Runs all that can run. Returns false if a kernel is left running.
bool drain(DeviceState& device) {
  device.is_closing.store(true);
  std::pair<u64, std::size_t> seen{};
  std::int64_t changed_ns = now_ns();
  for (Backoff backoff(Awaited::thread);;) {
    const Remainder left = remainder_of(device);
    if (left.empty()) {
      if (remainder_of(device).empty()) {  // Work can move from one queue to an earlier one.
        return true;
      }
      continue;
    }
    const std::int64_t now = now_ns();
    const std::pair state{left.progress, left.operations.size()};
    changed_ns = left.is_working || std::exchange(seen, state) != state ? now : changed_ns;
    if (left.may_be_stuck && now - changed_ns > kKernelPatienceNs) {
      fmt::print(stderr, "ringlane: a device was closed with a kernel that does not end. {}\n",
                 dump(device, 8));
      return false;
    }
    if (!left.may_be_stuck && now - changed_ns > kSignalPatienceNs) {
      cancel_signal_waiters(device, left.operations);
      if (is_runtime_thread()) {
        return false;  // It called exit() from a task, which cannot end.
      }
    }
    backoff.pause_until_tick();
  }
}

/// The devices that have not finished closing. Never destroyed, as exit() uses it.
class OpenDevices {
 public:
  /// A back end has started its driver before the first call, so that driver outlasts drain_all().
  static OpenDevices& get() {
    // A forked child starts afresh: the devices are its parent's, and the lock may be held.
    static std::atomic<OpenDevices*> current{new OpenDevices};
    if (OpenDevices* inherited = current.load(); inherited->fork_guard_.is_forked()) {
      auto* const fresh = new OpenDevices(inherited);
      if (!current.compare_exchange_strong(inherited, fresh)) {
        delete fresh;
      }
    }
    return *current.load();
  }

  void add(const std::shared_ptr<DeviceState>& device) {
    const std::scoped_lock lock(mutex_);
    devices_.insert(device);
    if (drivers_.insert(device->info.backend).second) {
      std::atexit([] { get().drain_all(); });
    }
  }

  void remove(const std::shared_ptr<DeviceState>& device) {
    const std::scoped_lock lock(mutex_);
    devices_.erase(device);
  }

 private:
  explicit OpenDevices(const OpenDevices* inherited = nullptr) : inherited_(inherited) {}

  void drain_all() {
    std::unique_lock lock(mutex_);
    const auto devices = devices_;
    lock.unlock();
    for (const std::shared_ptr<DeviceState>& device : devices) {
      if (!device->loss() && !drain(*device)) {
        device->reclaimer.keep_everything();
        device->lose(make_error(ErrorCode::cancelled, "the process is exiting"));
      }
    }
  }

  [[maybe_unused]] const OpenDevices* inherited_;  // Stays reachable, for leak checkers.
  ForkGuard fork_guard_;
  std::mutex mutex_;
  std::set<std::shared_ptr<DeviceState>> devices_;
  std::set<std::string> drivers_;
};

}  // namespace

void close_device(const std::shared_ptr<DeviceState>& device) {
  if (!drain(*device)) {
    // A kernel cannot be killed, so the device stays among the open ones, with all that it may
    // touch.
    device->reclaimer.keep_everything();
    device->lose(make_error(ErrorCode::cancelled, device->info.id + " was closed"));
    return;
  }
  device->progress.stop();
  device->messages.stop();
  device->threads.stop();
  for (const std::shared_ptr<QueueState>& queue : device->queues()) {
    queue->try_retire();
  }
  device->is_closed.store(true);
  device->adoptions.clear();
  device->reclaimer.sweep();
  device->backend->stop();
  OpenDevices::get().remove(device);
  const std::scoped_lock lock(device->queues_mutex_);
  device->queues_.clear();
  device->abandoned_.clear();
}

DeviceOwner::DeviceOwner(std::shared_ptr<DeviceState> device) : state(std::move(device)) {
  state->progress.wake();
  OpenDevices::get().add(state);
}

DeviceOwner::~DeviceOwner() {
  if (state->fork_guard.is_forked()) {
    return;
  }
  if (is_runtime_thread()) {
    start_thread("closing", [device = state] { close_device(device); }).detach();
  } else {
    close_device(state);
  }
}

}  // namespace ringlane::detail
