// Keeps the resident executor running, lease after lease.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "backends/cuda/code.hpp"
#include "backends/cuda/device/executor_abi.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream_handle.hpp"
#include "backends/cuda/traffic.hpp"
#include "backends/cuda/transfers.hpp"

namespace ringlane::cuda {

struct LeaseOptions {
  std::uint32_t workers = 0;
  std::uint32_t arena_bytes = 0;
  bool dedicated = false;
  bool reread_packets = false;
};

/// Thread-safe. Only resume(), await_launch(), look_for_fault() and its own thread call the driver.
class Keeper final : public Pausable {
 public:
  Keeper(const Gpu& gpu, const LeaseOptions& options, Transfers& transfers);
  /// The executor must have stopped, or the device be lost.
  ~Keeper();

  /// Both of these come before the first resume().
  void attach(void* state);
  /// Every later lease runs `executor`, a kernel of `code`.
  void install(std::unique_ptr<Code> code, CUfunction executor, const Standstill& proof);

  void resume();
  void park();
  void keep_warm(bool wanted);
  /// Returns once all the leases that are wanted have been launched. Control::stay must be set, and
  /// then the last of them, which has yet to start or has no deadline, is sure to hear of it.
  void await_launch();

  [[nodiscard]] bool awake() const override;
  void pause() override;
  void proceed() override;
  [[nodiscard]] bool stopped() const override;
  void look_for_fault() override;

  /// Gives the executor up for good. The first cause is kept.
  void abandon(std::string cause);
  [[nodiscard]] std::optional<std::string> failure() const;

 private:
  /// In pinned host memory.
  struct Words {
    alignas(128) std::uint64_t recall;
    alignas(128) std::uint64_t ended;
  };

  void run();
  void launch_one(std::unique_lock<std::mutex>& lock);

  // These need mutex_.
  [[nodiscard]] std::uint64_t ended() const;
  [[nodiscard]] std::uint64_t leases_to_come() const;
  [[nodiscard]] bool wanted() const { return awake_ && !paused_ && !failure_; }
  [[nodiscard]] bool can_launch() const;
  void recall();

  CUcontext context_;
  LeaseOptions options_;
  Allocation scratch_;
  Allocation words_;
  StreamHandle stream_;

  // Never held across a call of the driver, which another thread's cudaFree can block for long.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<Code> code_;
  CUfunction executor_ = nullptr;
  void* state_ = nullptr;
  std::uint64_t launched_ = 0;  // Counts the lease that is being launched.
  std::uint64_t recalled_ = 0;
  bool launching_ = false;  // One thread launches at a time, so that leases queue in number order.
  bool awake_ = false;
  bool warm_ = false;
  bool paused_ = false;
  bool closing_ = false;
  std::optional<std::string> failure_;

  std::thread thread_;
};

}  // namespace ringlane::cuda
