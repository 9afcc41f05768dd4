// The thread that issues pending launches, and renews the runs of warm queues.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "base/wait.hpp"

namespace ringlane::cuda {

class Context;

/// A submitter leaves its launches pending only while this thread polls its stream, so nothing
/// waits for a later call. It polls only while launches keep coming, and starts when first needed.
/// Thread-safe.
class BatchThread {
 public:
  explicit BatchThread(Context& context) : context_(context) {}

  /// Whether it can run beside a submitter. If not, it takes only what the driver has no room for.
  [[nodiscard]] bool has_core() const { return has_core_; }

  /// A stream has something for it.
  void wake();
  void stop();

 private:
  void run();

  Context& context_;
  const bool has_core_ = detail::usable_cores() > 1;
  detail::Doorbell bell_;
  std::atomic<bool> stopping_{false};
  std::once_flag started_;
  std::thread thread_;
};

}  // namespace ringlane::cuda
