// The driver's streams, which are reused.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

class Context;

/// Destroying it gives the stream back, with any work that it still has, and does not block.
using StreamHandle = std::unique_ptr<CUstream_st, std::function<void(CUstream)>>;

/// Making or destroying a stream now and then waits for every running kernel, and keeps launches
/// out meanwhile. Yet a kernel may be waiting for a task that needs a new stream. So some are made
/// before such a kernel starts. Thread-safe. It leaves its streams to the context's end.
class StreamPool {
 public:
  explicit StreamPool(Context& context);

  /// A `blocking` stream synchronises with the legacy default stream. Throws Error.
  StreamHandle take(int priority, bool blocking = false);
  /// Something that may wait is about to be given to the driver.
  void prepare_for_waiter();

 private:
  using Kind = std::pair<int, bool>;  // The arguments of take().

  CUstream try_take_idle(Kind kind);
  void await_refill();
  bool try_refill();
  void give_back(Kind kind, CUstream stream);

  Context& context_;
  std::mutex mutex_;
  std::map<Kind, std::deque<CUstream>> free_;  // Oldest first.
  std::atomic<bool> is_low_{true};
  std::atomic<bool> has_had_waiter_{false};
  std::atomic<bool> has_waited_in_vain_{false};  // Since the last refill.
};

}  // namespace ringlane::cuda
