#pragma once

#include <atomic>
#include <cstdint>

namespace ringlane::detail {

/// A count that any thread may add to. The first to do so, which is usually the only one, gets a
/// word of its own: a locked instruction would be a tenth of a whole submission.
class Tally {
 public:
  void add(std::uint64_t amount) {
    // Relaxed throughout: nothing is learnt from a count.
    const void* const self = __builtin_thread_pointer();
    const void* owner = owner_.load(std::memory_order_relaxed);
    if (owner == self || (owner == nullptr && owner_.compare_exchange_strong(owner, self))) {
      own_.store(own_.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    } else {
      others_.fetch_add(amount, std::memory_order_relaxed);
    }
  }

  [[nodiscard]] std::uint64_t count() const {
    return own_.load(std::memory_order_relaxed) + others_.load(std::memory_order_relaxed);
  }

 private:
  std::atomic<const void*> owner_{nullptr};
  std::atomic<std::uint64_t> own_{0};
  std::atomic<std::uint64_t> others_{0};
};

}  // namespace ringlane::detail
