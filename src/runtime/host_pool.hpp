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

/// Others may be waiting for one of the runtime's own threads, so it must not wait for a held task,
/// for room in a queue, or for a device to close.
enum class ThreadRole : std::uint8_t {
  user,
  runtime,
  worker,  ///< It runs a stream's commands, so it must not wait for any task.
};
void set_thread_role(ThreadRole role);
[[nodiscard]] ThreadRole thread_role();
[[nodiscard]] inline bool is_runtime_thread() { return thread_role() != ThreadRole::user; }

/// The threads that run host functions and callbacks. It starts them as needed, up to one a core,
/// and more while none makes progress, since host functions may wait for one another. Thread-safe.
class HostPool {
 public:
  HostPool() = default;
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool() { stop(); }

  /// The job must not throw. It is destroyed on the thread that ran it. Returns false if it has to
  /// wait for a thread, so that grow_if_stalled() should be called now and then.
  bool post(std::function<void()> job, Priority priority = Priority::normal);

  /// Adds a thread if jobs have been waiting without progress. Returns whether any wait.
  bool grow_if_stalled(std::int64_t now);

  /// Whether no job waits or runs.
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

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();  // Threads may outlive the pool.
  std::vector<std::thread> threads_;
  std::uint64_t started_when_checked_ = 0;
  std::int64_t progress_ns_ = 0;
};

}  // namespace ringlane::detail
