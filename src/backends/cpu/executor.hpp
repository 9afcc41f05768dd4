#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "base/wait.hpp"
#include "executor/protocol/state.hpp"

namespace ringlane::cpu {

/// The CPU's resident executor: threads that each run protocol::Scheduler. Thread-safe.
class Executor {
 public:
  Executor(std::uint32_t workers, bool dedicated) : workers_(workers), dedicated_(dedicated) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { detach(); }

  [[nodiscard]] std::uint32_t workers() const { return workers_; }
  [[nodiscard]] detail::Supervisor& supervisor() const { return *supervisor_; }

  // As in detail::Backend.
  void attach(protocol::State* state, detail::Supervisor& supervisor);
  void resume();
  void park() { parked_.store(true); }
  [[nodiscard]] bool stopped() const;
  void detach();
  void nudge();

  /// Gives the kernel an entry, unless all are taken.
  std::optional<std::uint16_t> enter(const Kernel& kernel);
  void remove(std::uint16_t entry);

  /// Runs every block, on this thread and on the workers that are idle. Returns why one failed.
  std::optional<std::string> share_grid(const Kernel& kernel, const Grid& grid);

 private:
  class Worker;

  struct Entry {
    std::atomic<const Kernel*> kernel{nullptr};
    std::atomic<std::int64_t> block_ns{0};  // How long a block took when last seen.
  };

  /// A grid whose blocks are up for grabs, a chunk at a time.
  struct Job {
    const Kernel& kernel;
    const Grid& grid;
    std::uint64_t blocks;
    std::uint64_t chunk;
    std::atomic<std::uint64_t> next{0};
    std::atomic<std::uint32_t> helpers{0};
    std::optional<std::string> failure{};  // Guarded by mutex_.
  };

  /// Returns false if no chunk was left.
  bool run_chunk(Job& job);
  void close_job(Job& job);
  bool help();

  const std::uint32_t workers_;
  const bool dedicated_;
  protocol::State* state_ = nullptr;
  detail::Supervisor* supervisor_ = nullptr;
  protocol::Roster roster_{};
  std::array<Entry, protocol::kMaxEntries> entries_;

  alignas(64) std::atomic<bool> parked_{true};
  std::atomic<bool> closing_{false};
  std::atomic<std::uint32_t> open_jobs_{0};
  alignas(64) detail::Doorbell bell_;
  std::atomic<bool> has_sentry_{false};

  std::mutex mutex_;
  std::vector<Job*> jobs_;
  std::vector<std::thread> threads_;
};

}  // namespace ringlane::cpu
