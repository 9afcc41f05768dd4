// The progress thread: it sees to whatever happens with no call from the user.
#pragma once

#include <map>
#include <set>

#include "base/service_thread.hpp"
#include "runtime/operation.hpp"

namespace ringlane::detail {

/// A GPU, a board or another process changes memory and tells nobody. While operations wait for
/// such a change, this thread polls for it. It also does the device's maintenance, once a
/// millisecond while there is any. Otherwise it sleeps. Thread-safe.
class Progress {
 public:
  explicit Progress(DeviceState& device) : device_(device) {}

  void wake() { thread_.wake(); }
  void stop();

  /// An operation has subscribed to it. Nothing is polled that wakes its subscribers by itself.
  void watch(const Timepoint& point);
  /// The signal may have changed unnoticed. It is polled once, and then while it changes silently.
  void watch(std::weak_ptr<SignalState> signal);
  void set_deadline(std::int64_t time_ns, const OperationPtr& operation);

  /// Wakes the operations that can go on, unless another thread is doing so. A thread that waits
  /// calls it too. Returns whether it found any.
  bool poll();

  void request_maintenance() {
    if (!needs_maintenance_.load() && !needs_maintenance_.exchange(true)) {
      wake();
    }
  }

  /// While the count is not 0, the thread polls without sleeping.
  void count_warm_queues(int change) { warm_queues_ += change; }

 private:
  void run();
  void take_news();
  [[nodiscard]] bool has_watches() const;
  bool maintain(std::int64_t now);
  bool expire_deadlines(std::int64_t now);

  DeviceState& device_;
  std::atomic<bool> needs_maintenance_{false};
  std::atomic<int> warm_queues_{0};
  ServiceThread thread_{"progress", [this] { run(); }};

  // What other threads have added since the last poll.
  SpinLock news_lock_;
  std::atomic<bool> has_news_{false};
  std::vector<std::shared_ptr<Timeline>> new_streams_;
  std::vector<std::weak_ptr<SignalState>> new_signals_;
  std::multimap<std::int64_t, std::weak_ptr<Operation>> deadlines_;
  std::size_t live_deadlines_ = 0;  // When the expired pointers were last dropped.

  SpinLock poll_lock_;
  std::atomic<bool> is_watching_{false};
  std::vector<std::shared_ptr<Timeline>> streams_;
  std::set<std::weak_ptr<SignalState>, std::owner_less<>> signals_;
};

}  // namespace ringlane::detail
