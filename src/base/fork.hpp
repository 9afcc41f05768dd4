// Telling a forked child from its parent. The child has the parent's objects, but not its threads.
#pragma once

#include <pthread.h>

#include <atomic>

namespace ringlane::detail {

/// Remembers the process in which it was made.
class ForkGuard {
 public:
  ForkGuard() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++forks; });
  }

  /// Relaxed: the count changes only in a child, before that has a second thread.
  [[nodiscard]] bool is_forked() const { return forks.load(std::memory_order_relaxed) != made_at_; }

 private:
  inline static std::atomic<unsigned> forks{0};

  unsigned made_at_ = forks.load();
};

}  // namespace ringlane::detail
