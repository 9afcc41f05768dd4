// The device: a thread that runs operations once those that they depend on have ended.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "device/warp.hpp"
#include "gpu_simulator.hpp"

namespace simulator {

/// What a multiprocessor has, or a block takes.
struct Resources {
  s64 blocks = 0;
  s64 warps = 0;
  s64 registers = 0;
  s64 shared_bytes = 0;

  static Resources of_block(const Function& kernel, u32 threads, u64 dynamic_shared_bytes);
  /// How many such blocks fit.
  [[nodiscard]] u32 fit(const Resources& block) const;
  void add(const Resources& block, int count);
};

/// An H100's.
inline constexpr Resources kMultiprocessor{32, 64, 64 << 10, 228 << 10};

/// At most one of the three kinds. With none, it only marks a place in the order.
struct Work {
  std::string name{};
  std::shared_ptr<const Launch> launch{};
  std::function<bool()> step{};  ///< Tried on the device's thread until it gives true.
  std::function<void()> host_function{};
};

struct Operation {
  Work work;
  /// The context's. The device sets it at a fault, and from then on ends operations unrun.
  std::atomic<CUresult>* error = nullptr;
  u64 stream = 0;
  int priority = 0;
  int blockers = 0;
  std::vector<std::shared_ptr<Operation>> successors{};
  bool has_ended = false;
  u64 ended_ns = 0;
};

using OperationPtr = std::shared_ptr<Operation>;

/// What the host's threads share with the device's. The mutex guards all of the driver's state too.
struct Shared {
  std::mutex mutex;
  std::condition_variable_any changed;  ///< For the host's threads.
  gpu_simulator::Counts counts;
  std::optional<std::vector<gpu_simulator::LogEntry>> log;
};

inline Shared& shared = *new Shared;  // The device's thread outlives static destructors.

/// Lets go of the mutex for a while.
struct Unlocked {
  Unlocked() { shared.mutex.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { shared.mutex.lock(); }
};

/// Needs the mutex. Any of `after` may be null.
OperationPtr submit(Operation operation, const std::vector<OperationPtr>& after);

}  // namespace simulator
