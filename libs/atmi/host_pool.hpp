#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <ringlane/queue.hpp>

namespace ringlane::atmi {

/// Runs jobs as host functions of the `cpu` device. CPU tasks launch further ones, so unlike a
/// Queue it takes any number without blocking. Thread-safe.
class HostPool {
 public:
  HostPool() = default;
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  /// Waits for the jobs.
  ~HostPool();

  /// `job` must not throw.
  void post(std::function<void()> job);

 private:
  /// Empty if there is none, and the caller's host function must then return.
  std::function<void()> next_job();

  std::mutex mutex_;  // Guards the rest.
  std::optional<Queue> queue_;
  std::size_t submitted_ = 0;  // Host functions that will still look for another job.
  std::deque<std::function<void()>> backlog_;
};

}  // namespace ringlane::atmi
