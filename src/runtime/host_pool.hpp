#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <ringlane/queue.hpp>
#include <thread>
#include <vector>

namespace ringlane::detail {

/// The threads that run host functions and callbacks. It starts them as needed, up to one a core,
/// and more while none makes progress, since host functions may wait for one another. Thread-safe.
class HostPool {
 public:
  HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool();

  /// The job must not throw. It is destroyed on the thread that ran it.
  void post(std::function<void()> job, Priority priority = Priority::normal);

  /// Adds a thread if jobs have been waiting without progress. Returns whether any wait.
  bool tend(std::int64_t now);

  /// Whether no job waits or runs, other than on the calling thread.
  [[nodiscard]] bool idle() const;

  /// Lets the threads end once no job is left, and joins them if they are idle.
  void stop();

 private:
  struct Shared {
    mutable std::mutex mutex;
    std::condition_variable wanted;
    std::array<std::deque<std::function<void()>>, 3> jobs;
    std::size_t waiting = 0;
    std::size_t threads = 0;
    std::size_t running = 0;
    std::uint64_t started = 0;
    bool stopping = false;
  };

  static void serve(const std::shared_ptr<Shared>& shared);
  void add_thread();
  void try_add_thread();

  std::shared_ptr<Shared> shared_;  // Threads may outlive the pool.
  std::vector<std::thread> threads_;
  std::uint64_t started_when_tended_ = 0;
  std::int64_t progress_ns_ = 0;
};

}  // namespace ringlane::detail
