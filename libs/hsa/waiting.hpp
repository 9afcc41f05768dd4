// How the layer's threads wait: they spin briefly, then sleep until one of several topics has news.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace ringlane::hsa {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

/// Spin about twice as long as a sleep and a wake-up would cost.
inline constexpr std::chrono::microseconds kUsualSpin{100};

/// The address of whatever changes. It is never followed, so whoever makes a change may announce it
/// after a waiter has seen it and destroyed the object.
using Topic = const void*;

/// Call it after a sequentially consistent change, which then either the sleeper's check sees, or
/// this sees the sleeper.
void announce(Topic topic);

/// Listens to its topics for as long as it lives.
class Sleeper {
 public:
  explicit Sleeper(std::span<const Topic> topics);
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
  friend void announce(Topic topic);

  /// One topic, in the list of its hash bucket.
  struct Subscription {
    Topic topic;
    Sleeper* sleeper;
    Subscription* next = nullptr;
  };
  struct Bucket;

  static Bucket& bucket_of(Topic topic);
  bool sleep(Deadline deadline);
  void wake();

  std::vector<Subscription> subscriptions_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool has_news_ = false;
};

/// Passes a moment of a spin that has lasted for `elapsed`.
void relax(Clock::duration elapsed);

/// Returns whether `ready` held within `duration`. It is asked at least once.
template <class Ready>
bool spin_until(Ready&& ready, Clock::duration duration) {
  if (ready()) {
    return true;
  }
  const Deadline start = Clock::now();
  for (Clock::duration elapsed{}; elapsed < duration; elapsed = Clock::now() - start) {
    relax(elapsed);
    if (ready()) {
      return true;
    }
  }
  return false;
}

/// A thread that runs the program's callbacks, and so may be stopped from within.
class CallbackThread {
 public:
  CallbackThread() = default;
  CallbackThread(const CallbackThread&) = delete;
  CallbackThread& operator=(const CallbackThread&) = delete;
  ~CallbackThread();

  /// Does nothing a second time, or after stop(). `body` must keep this object alive.
  void start(std::function<void()> body);
  /// Announces this object, and waits for the thread unless that is the caller.
  void stop();
  [[nodiscard]] bool stopping() const { return stopping_.load(); }

 private:
  std::atomic<bool> stopping_ = false;  // Set by stop(), before it announces.
  std::once_flag started_;
  std::mutex mutex_;  // Guards thread_.
  std::thread thread_;
};

}  // namespace ringlane::hsa
