// The driver's streams, which are reused.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

class Context;

/// Destroying it gives the stream back, whose work must be sure to end soon. It does not block.
using StreamHandle = std::unique_ptr<CUstream_st, std::function<void(CUstream)>>;

/// Whenever the driver's own pool of streams grows, it waits for every running kernel, and keeps
/// launches out meanwhile. Yet a kernel may be waiting for a task that needs a new stream. So spare
/// ones are made ahead, and one of them is destroyed to make room for another kind.
///
/// Thread-safe. It leaves its streams to the context's end.
class StreamPool {
 public:
  explicit StreamPool(Context& context) : context_(context) {}

  /// A `blocking` stream synchronises with the legacy default stream. Throws Error.
  StreamHandle take(int priority, bool blocking = false);
  /// Makes spare streams, if they are few and that is safe.
  void refill();

 private:
  struct Kind {
    bool operator==(const Kind&) const = default;

    int priority;
    bool blocking;
  };
  struct Spare {
    CUstream stream;
    Kind kind;
  };

  static CUstream make_stream(Kind kind);
  CUstream try_take(Kind kind);

  Context& context_;
  std::mutex mutex_;
  std::deque<Spare> spares_;             // The one used last comes first.
  std::atomic<bool> was_filled_{false};  // Until then it does as cudaStreamCreate does.
};

}  // namespace ringlane::cuda
