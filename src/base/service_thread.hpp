// A thread that works in passes, and sleeps between them until it is woken.
#pragma once

#include <functional>
#include <mutex>

#include "base/thread.hpp"
#include "base/wait.hpp"

namespace ringlane::detail {

/// Thread-safe. Its owner must stop it.
class ServiceThread {
 public:
  /// `body` sets the thread up, and calls repeat().
  ServiceThread(const char* purpose, std::function<void()> body)
      : purpose_(purpose), body_(std::move(body)) {}

  /// Has it make another pass. The first call starts it, and may throw Error.
  void wake() {
    std::call_once(started_, [this] { thread_ = start_thread(purpose_, body_); });
    bell_.ring();
  }

  /// Waits for the pass in hand. The thread never starts again.
  void stop() {
    std::call_once(started_, [] {});
    is_stopping_.store(true);
    bell_.ring();
    if (thread_.joinable()) {
      thread_.join();
    }
  }

  [[nodiscard]] bool is_stopping() const { return is_stopping_.load(); }

  /// Within a pass. It ends early for wake() or stop().
  void sleep(Timeout duration) {
    if (const std::uint32_t ticket = bell_.ticket(); !is_stopping()) {
      bell_.sleep(ticket, duration.count());
    }
  }

  /// Calls `pass` until stop(). It returns how long to sleep: 0, some nanoseconds, or kNever.
  template <class Pass>
  void repeat(Pass pass) {
    for (std::uint32_t ticket = bell_.ticket(); !is_stopping_.load(); ticket = bell_.ticket()) {
      if (const std::int64_t sleep_ns = pass(); sleep_ns != 0) {
        bell_.sleep(ticket, sleep_ns);
      }
    }
  }

 private:
  const char* purpose_;
  std::function<void()> body_;
  Doorbell bell_;
  std::atomic<bool> is_stopping_{false};
  std::once_flag started_;
  std::thread thread_;
};

}  // namespace ringlane::detail
