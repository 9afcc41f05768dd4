#include "base/wait.hpp"

#include <fmt/core.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

namespace ringlane::detail {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::uint64_t kNobody = std::numeric_limits<std::uint64_t>::max();

/// The threads that sleep on the words whose addresses hash here.
struct alignas(64) WaitBucket {
  std::atomic<std::uint64_t> least_awaited{kNobody};
  Doorbell bell;
};

WaitBucket& bucket_of(const void* word) {
  constexpr std::size_t kBuckets = 251;
  static constinit std::array<WaitBucket, kBuckets> buckets{};
  return buckets[reinterpret_cast<std::uintptr_t>(word) / sizeof(std::uint64_t) % kBuckets];
}

/// A stream's producer, its worker and the thread that delivers its results need three between
/// them.
bool has_cores_for_polling() {
  static const bool has_enough = usable_cores() >= 4;
  return has_enough;
}

void sleep_on(const std::uint64_t* word, std::uint64_t value, std::int64_t timeout_ns) {
  WaitBucket& bucket = bucket_of(word);
  const std::uint32_t ticket = bucket.bell.ticket();
  if (word != nullptr) {
    std::uint64_t awaited = bucket.least_awaited.load();
    while (value < awaited && !bucket.least_awaited.compare_exchange_weak(awaited, value)) {
    }
    if (value != 0 && __atomic_load_n(word, __ATOMIC_SEQ_CST) >= value) {
      return;
    }
  }
  bucket.bell.sleep(ticket, timeout_ns);
}

/// Yielding can take several microseconds, by which a device's answer is then seen late. But with
/// one core, the answer may depend on another thread.
std::int64_t yield_after_ns() {
  static const std::int64_t time_ns = usable_cores() == 1 ? 50'000 : 1'000'000;
  return time_ns;
}

}  // namespace

std::int64_t now_ns() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecondNs + time.tv_nsec;
}

std::int64_t deadline_ns(std::int64_t start_ns, Timeout timeout) {
  return timeout.count() >= kNever - start_ns ? kNever : start_ns + timeout.count();
}

std::string format_duration(Timeout timeout) {
  const double milliseconds = std::chrono::duration<double, std::milli>(timeout).count();
  constexpr double kPerSecond = 1000;
  return milliseconds < kPerSecond ? fmt::format("{:g} ms", milliseconds)
                                   : fmt::format("{:g} s", milliseconds / kPerSecond);
}

void Doorbell::sleep(std::uint32_t ticket, std::int64_t timeout_ns) {
  const timespec timeout{timeout_ns / kSecondNs, timeout_ns % kSecondNs};
  // Sequential, as in ring(): it sees this sleeper, or the kernel sees that the ticket is old.
  ++sleepers_;
  syscall(SYS_futex, &rings_, FUTEX_WAIT_PRIVATE, ticket,
          timeout_ns == kNever ? nullptr : &timeout);
  --sleepers_;
}

void Doorbell::ring(int threads) {
  ++rings_;
  if (sleepers_.load() != 0) {
    syscall(SYS_futex, &rings_, FUTEX_WAKE_PRIVATE, threads);
  }
}

void notify(const void* word, std::uint64_t value) {
  WaitBucket& bucket = bucket_of(word);
  // Relaxed: a sleeper that this misses wakes by itself soon.
  const std::uint64_t awaited = bucket.least_awaited.load(std::memory_order_relaxed);
  if (awaited != kNobody && value >= awaited) {
    bucket.least_awaited.store(kNobody);
    bucket.bell.ring();
  }
}

std::int64_t Backoff::sleep_ns(Awaited awaited, std::int64_t waited_ns) {
  // A wait for a thread spins about as long as sleeping would cost. A wait for a device spins until
  // waking late would add only about one per cent.
  constexpr std::int64_t kThreadSpinNs = 50'000;
  if (awaited == Awaited::input) {
    return has_cores_for_polling() || waited_ns < 2 * kThreadSpinNs ? 0 : kThreadSpinNs;
  }
  const bool for_thread = awaited == Awaited::thread;
  const std::int64_t spin_ns = for_thread ? kThreadSpinNs : 10'000'000;
  const std::int64_t share = for_thread ? 4 : 256;
  constexpr std::int64_t kShortestNs = 20'000;
  constexpr std::int64_t kLongestNs = 1'000'000;
  return waited_ns < spin_ns ? 0 : std::clamp(waited_ns / share, kShortestNs, kLongestNs);
}

bool Backoff::tick(const std::uint64_t* word, std::uint64_t value) {
  const std::int64_t now = now_ns();
  start_ns_ = start_ns_ == 0 ? now : start_ns_;
  waited_ns_ = now - start_ns_;
  if (waited_ns_ >= timeout_.count()) {
    return false;
  }
  if (const std::int64_t sleep = sleep_ns(awaited_, waited_ns_); sleep != 0) {
    sleep_on(word, value, std::min(sleep, timeout_.count() - waited_ns_));
    --polls_;  // So the next pause is a tick too.
  } else if (awaited_ == Awaited::input) {
    constexpr unsigned kPollsPerYield = 4096;  // About 100 us.
    if (!has_cores_for_polling() || polls_ % kPollsPerYield == 0) {
      sched_yield();
    }
  } else if (awaited_ == Awaited::thread || waited_ns_ > yield_after_ns()) {
    sched_yield();
  }
  ticked_at_ = polls_;
  return true;
}

void SpinLock::lock_contended() {
  Backoff backoff(Awaited::thread);
  bool is_counted = false;
  while (held_.load(std::memory_order_relaxed) || !try_lock()) {
    backoff.pause();
    // Short waits are not counted, as that would take the cache line from the holder.
    if (backoff.has_ticked() && !std::exchange(is_counted, true)) {
      waiters_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  if (is_counted) {
    waiters_.fetch_sub(1, std::memory_order_relaxed);
  }
}

}  // namespace ringlane::detail
