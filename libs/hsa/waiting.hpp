// How the layer's threads wait: they spin briefly, then sleep until one of several keys is
// notified. The waits of src/base/wait.hpp take one word, and HSA waits for any of many signals.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "base/wait.hpp"

namespace ringlane::hsa {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

/// Spin about twice as long as a sleep and a wake-up would cost.
inline constexpr std::chrono::microseconds kUsualSpin{100};

/// The address of whatever changes. It is never dereferenced, so whoever makes a change may notify
/// it after a waiter has seen it and destroyed the object.
using WaitKey = const void*;

/// Wakes the key's sleepers. Call it after a sequentially consistent change: then either a
/// sleeper's check sees the change, or this call sees the sleeper.
void notify(WaitKey key);

/// Subscribes to its keys for as long as it lives.
class Sleeper {
 public:
  explicit Sleeper(std::span<const WaitKey> keys);
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  /// Returns false if the deadline came before `ready` held.
  template <class Ready>
  bool sleep_until(Ready&& ready, Deadline deadline = kNoDeadline) {
    while (!ready()) {
      if (!sleep(deadline)) {
        return ready();
      }
    }
    return true;
  }

 private:
  friend void notify(WaitKey key);

  /// One key, in the list of its hash bucket.
  struct Subscription {
    WaitKey key;
    Sleeper* sleeper;
    Subscription* next = nullptr;
  };
  struct Bucket;

  static Bucket& bucket_of(WaitKey key);
  bool sleep(Deadline deadline);
  void wake();

  std::vector<Subscription> subscriptions_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool notified_ = false;
};

/// Returns whether `ready` held within `duration`. It is asked at least once.
template <class Ready>
bool spin_until(Ready&& ready, Clock::duration duration) {
  for (detail::Backoff backoff(detail::Awaited::input, duration); !ready();) {
    if (!backoff.pause()) {
      return false;
    }
  }
  return true;
}

/// A thread that runs the program's callbacks, and so may be stopped from within.
class CallbackThread {
 public:
  CallbackThread() = default;
  CallbackThread(const CallbackThread&) = delete;
  CallbackThread& operator=(const CallbackThread&) = delete;
  ~CallbackThread();

  /// Does nothing a second time, or after stop(). `body` must keep this object alive.
  void start(std::string_view name, std::function<void()> body);
  /// Notifies this object's address, and waits for the thread unless that is the caller.
  void stop();
  [[nodiscard]] bool stopping() const { return stopping_.load(); }

 private:
  std::atomic<bool> stopping_ = false;  // Set by stop(), before it notifies.
  std::once_flag started_;
  std::mutex mutex_;  // Guards thread_.
  std::thread thread_;
};

}  // namespace ringlane::hsa
