// How host threads wait: spin while the answer is probably microseconds away, then sleep.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <ringlane/time.hpp>

namespace ringlane::detail {

inline constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

/// CLOCK_MONOTONIC.
std::int64_t now_ns();

/// When `timeout` runs out, counted from `start_ns`, or kNever.
std::int64_t deadline_ns(std::int64_t start_ns, Timeout timeout);

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Take a ticket, check for work, then sleep with the ticket: a ring in between is not lost.
class Doorbell {
 public:
  [[nodiscard]] std::uint32_t ticket() const { return rings_.load(); }
  /// May return early. With kNever there is no timeout.
  void sleep(std::uint32_t ticket, std::int64_t timeout_ns);
  /// Makes a system call only if someone sleeps.
  void ring(int threads = std::numeric_limits<int>::max());

 private:
  std::atomic<std::uint32_t> rings_{0};
  std::atomic<std::uint32_t> sleepers_{0};
};

/// Wakes those who doze until `word` reaches `value` or less. Never reads the word.
void announce(const void* word, std::uint64_t value = std::numeric_limits<std::uint64_t>::max());

/// Paces one wait. GPUs and other processes announce nothing, so every sleep is short.
class Backoff {
 public:
  /// `shares_cores`: what is awaited needs a host core itself.
  explicit Backoff(bool shares_cores, Timeout timeout = kForever)
      : shares_cores_(shares_cores), timeout_(timeout) {}

  /// Passes a little time, or less if `word` is announced to have reached `value`. Returns false
  /// once the timeout has run out.
  bool pause(const std::uint64_t* word = nullptr, std::uint64_t value = 0) {
    // Reading the clock takes as long as several polls.
    if (++polls_ % kPollsPerReading != 0 && !sleeping_) {
      relax();
      return true;
    }
    return pause_longer(word, value);
  }

  /// How long to sleep after `waited_ns` without news; 0 to spin.
  static std::int64_t nap_ns(bool shares_cores, std::int64_t waited_ns);

 private:
  static constexpr unsigned kPollsPerReading = 32;

  bool pause_longer(const std::uint64_t* word, std::uint64_t value);

  bool shares_cores_;
  bool sleeping_ = false;
  unsigned polls_ = 0;
  Timeout timeout_;
  std::int64_t start_ns_ = 0;
};

/// For short critical sections that a polling thread enters often: it spins before it sleeps.
class SpinningMutex {
 public:
  void lock() {
    constexpr int kTries = 200;
    for (int attempt = 0; attempt < kTries; ++attempt) {
      if (mutex_.try_lock()) {
        return;
      }
      relax();
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace ringlane::detail
