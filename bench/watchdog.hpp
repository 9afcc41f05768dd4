#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace ringlane::bench {

/// Calls `expire`, on a thread of its own, if `limit` ever passes without a call of restart().
class Watchdog {
 public:
  Watchdog(std::chrono::duration<double> limit, std::function<void()> expire)
      : thread_([this, limit, expire = std::move(expire)](const std::stop_token& stop) {
          std::unique_lock lock(mutex_);
          while (changed_.wait_for(lock, stop, limit, [this] { return restarted_; })) {
            restarted_ = false;
          }
          if (!stop.stop_requested()) {
            expire();
          }
        }) {}

  void restart() {
    const std::lock_guard lock(mutex_);
    restarted_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool restarted_ = false;
  std::jthread thread_;
};

}  // namespace ringlane::bench
