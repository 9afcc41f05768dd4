// The threads that run the CPU's tasks.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <ringlane/queue.hpp>
#include <thread>

#include "base/wait.hpp"

namespace ringlane::cpu {

/// About as long as sleeping and being woken would take.
inline constexpr std::int64_t kSpinNs = 50'000;

class Job {
 public:
  virtual void run() noexcept = 0;

 protected:
  ~Job() = default;
};

/// Work that one worker owns, and that others help with if they come in time. What it refers to
/// need last only until close() returns.
class SharedJob : public Job {
 public:
  void run() noexcept final;
  /// Keeps further helpers out, and waits for those that have come.
  void close();

 protected:
  ~SharedJob() = default;
  virtual void help() = 0;

 private:
  static constexpr std::uint32_t kClosed = 1U << 31U;

  std::atomic<std::uint32_t> helpers_{0};
};

/// Thread-safe.
class Workers {
 public:
  /// The most threads that there can be while kernels wait for one another.
  static constexpr std::uint32_t kMaxThreads = 1024;

  /// Dedicated workers never sleep.
  Workers(std::uint32_t count, bool dedicated);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  /// Has `copies` workers run the job, the next free ones first.
  void post(const std::shared_ptr<Job>& job, Priority priority, std::uint32_t copies = 1);

  /// Whether a job of at least this priority waits, and no worker is free to take it.
  [[nodiscard]] bool is_needed_for(Priority priority = Priority::low) const;

  /// While it lives, the calling worker runs code that may wait for other work. If all of them do,
  /// and none finishes, there come to be more.
  class MayWait {
   public:
    explicit MayWait(Workers& workers);
    MayWait(const MayWait&) = delete;
    MayWait& operator=(const MayWait&) = delete;
    ~MayWait();

   private:
    Workers& workers_;
  };

  [[nodiscard]] std::uint32_t count() const { return count_; }
  [[nodiscard]] bool parked() const { return sleeping_.load() == threads_.load(); }
  /// How many MayWait have ended.
  [[nodiscard]] std::uint64_t ended_waits() const { return waits_ended_.load(); }
  void stop();

 private:
  struct Thread {
    std::atomic<bool> has_ended{false};
    std::thread handle;
  };

  void add_thread(bool is_extra);
  std::shared_ptr<Job> take();
  bool await_job(bool is_extra);
  void add_threads_when_stalled();

  const std::uint32_t count_;
  const bool dedicated_;

  alignas(64) detail::SpinLock lock_;
  std::array<std::deque<std::shared_ptr<Job>>, 3> jobs_;  // By priority.
  // A bit for each priority that has jobs, written under the lock. It is sequential, like the two
  // counts: a poster sees a worker that is about to sleep, or that worker sees the job.
  alignas(64) std::atomic<std::uint32_t> queued_{0};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<std::uint32_t> spinning_{0};
  std::atomic<std::uint32_t> sleeping_{0};
  std::atomic<std::uint32_t> threads_{0};
  detail::Doorbell bell_;

  alignas(64) std::atomic<std::uint32_t> waiting_{0};  // Threads inside a MayWait.
  std::atomic<std::uint64_t> waits_ended_{0};
  std::atomic<bool> monitor_sleeps_{true};
  detail::Doorbell monitor_bell_;
  std::once_flag monitor_started_;
  std::thread monitor_;
  std::list<Thread> all_;  // The monitor's alone while that runs.
};

}  // namespace ringlane::cpu
