// `ringlane exec --defer-waits`: a wait that has returned before its work has ended.
#pragma once

#include <mutex>

#include "interpose/call.hpp"

namespace ringlane::interpose {

/// Further tasks of the same stream come after that work anyway. Anything else completes the wait
/// first, so there is one at most. Thread-safe.
class DeferredWait {
 public:
  DeferredWait();

  [[nodiscard]] bool is_enabled() const { return is_enabled_.load(std::memory_order_relaxed); }
  /// `call` has given the program a way to see the GPU's work behind CUDA's back.
  void disable(std::string_view call);

  /// Returns whether the caller's wait for the stream's tasks may return at once.
  bool try_begin(AppStream& stream);
  CUresult complete();
  void complete_unless_for(const AppStream& stream) {
    if (const AppStream* awaited = stream_.load(); awaited != nullptr && awaited != &stream) {
      complete();
    }
  }
  /// Only a thread whose own wait is deferred could tell by the clock.
  static void complete_for_clock(const void* caller);

  /// Whether a wait that returned success has turned out to fail.
  [[nodiscard]] bool has_failed() const { return has_failed_.load(); }

 private:
  inline static thread_local bool is_this_threads = false;

  std::atomic<bool> is_enabled_;
  std::atomic<bool> has_failed_{false};
  std::mutex mutex_;
  std::atomic<AppStream*> stream_{nullptr};  // Written under the lock.
};

}  // namespace ringlane::interpose
