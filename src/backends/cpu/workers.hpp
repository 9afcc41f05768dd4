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

#include "backends/cpu/polling.hpp"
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
  struct Activity;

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

  /// While it lives, the calling worker does something that will end by itself.
  class Working {
   public:
    Working();
    Working(const Working&) = delete;
    Working& operator=(const Working&) = delete;
    ~Working();

   private:
    Activity& activity_;
  };

  /// While it lives, the calling worker runs blocks that may wait for other work. If no such block
  /// ends while jobs have no thread, threads are added: soon if some poll, and slowly otherwise.
  class MayWait {
   public:
    explicit MayWait(Workers& workers);
    MayWait(const MayWait&) = delete;
    MayWait& operator=(const MayWait&) = delete;
    ~MayWait();

    /// The running block may be polling. That holds until it ends.
    void suspect();
    /// Needs a Working, which a block that only polls suspends.
    void report(Conduct conduct);
    /// Must follow each block.
    void end_block();

   private:
    Workers& workers_;
    Activity& activity_;
    bool is_suspected_ = false;
  };

  [[nodiscard]] std::uint32_t count() const { return count_; }
  [[nodiscard]] bool parked() const { return sleeping_.load() == threads_.load(); }
  /// Two calls give the same value only if, between them, the workers have been idle or polling.
  [[nodiscard]] std::uint64_t progress() const;
  void stop();

 private:
  /// Only its own thread writes it. Relaxed: readers only watch for changes, and ask again soon.
  struct alignas(64) Activity {
    /// The thread counts as working once its processor time has passed this.
    std::atomic<std::int64_t> works_from_ns{detail::kNever};
    std::atomic<clockid_t> clock{0};             ///< Of that time.
    std::atomic<std::uint64_t> blocks_ended{0};  ///< Inside a MayWait.
    std::atomic<std::uint64_t> polls_ended{0};
  };

  struct Thread {
    Activity activity;
    std::atomic<bool> has_ended{false};
    std::thread handle;
  };

  /// The calling thread's.
  static Activity*& own_activity();

  void add_thread(bool is_extra);
  std::shared_ptr<Job> take();
  bool await_job(bool is_extra);
  [[nodiscard]] std::uint64_t blocks_ended() const;
  void add_threads_when_stalled();
  void add_threads(std::size_t count);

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
  std::atomic<std::uint32_t> suspects_{0};             // Those whose block may be polling.
  std::atomic<bool> monitor_sleeps_{true};
  detail::Doorbell monitor_bell_;
  std::once_flag monitor_started_;
  std::thread monitor_;

  // While the monitor runs, only it changes the list. It takes the lock for that, as do readers.
  mutable std::mutex all_mutex_;
  std::list<Thread> all_;
  mutable std::uint64_t times_seen_working_ = 0;  // Under the lock.
};

}  // namespace ringlane::cpu
