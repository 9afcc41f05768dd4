#include "base/wait.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

namespace ringlane::detail {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::uint64_t kNobody = std::numeric_limits<std::uint64_t>::max();

/// Where those who wait for the words that hash here sleep.
struct alignas(64) Bench {
  std::atomic<std::uint64_t> least_awaited{kNobody};
  Doorbell bell;
};

Bench& bench_of(const void* word) {
  constexpr std::size_t kBenches = 251;
  static constinit std::array<Bench, kBenches> benches{};
  return benches[reinterpret_cast<std::uintptr_t>(word) / sizeof(std::uint64_t) % kBenches];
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

void announce(const void* word, std::uint64_t value) {
  Bench& bench = bench_of(word);
  // Relaxed: a sleeper that this misses wakes by itself soon.
  const std::uint64_t awaited = bench.least_awaited.load(std::memory_order_relaxed);
  if (awaited != kNobody && value >= awaited) {
    bench.least_awaited.store(kNobody);
    bench.bell.ring();
  }
}

std::int64_t Backoff::nap_ns(bool shares_cores, std::int64_t waited_ns) {
  // A thread that keeps a worker from its core spins about as long as sleeping would cost. One that
  // waits for a GPU spins until a late wake-up would add only a few per cent.
  const std::int64_t spin_ns = shares_cores ? 50'000 : 2'000'000;
  constexpr std::int64_t kShortestNs = 20'000;
  constexpr std::int64_t kLongestNs = 1'000'000;
  const std::int64_t share = shares_cores ? 4 : 64;
  return waited_ns < spin_ns ? 0 : std::clamp(waited_ns / share, kShortestNs, kLongestNs);
}

bool Backoff::pause_longer(const std::uint64_t* word, std::uint64_t value) {
  const std::int64_t now = now_ns();
  start_ns_ = start_ns_ == 0 ? now : start_ns_;
  const std::int64_t waited_ns = now - start_ns_;
  if (waited_ns >= timeout_.count()) {
    return false;
  }
  const std::int64_t nap = nap_ns(shares_cores_, waited_ns);
  if (nap == 0) {
    constexpr std::int64_t kPoliteAfterNs = 20'000;
    if (waited_ns > (shares_cores_ ? 0 : kPoliteAfterNs)) {
      sched_yield();
    }
    return true;
  }
  sleeping_ = true;
  Bench& bench = bench_of(word);
  const std::uint32_t ticket = bench.bell.ticket();
  if (word != nullptr) {
    std::uint64_t awaited = bench.least_awaited.load();
    while (value < awaited && !bench.least_awaited.compare_exchange_weak(awaited, value)) {
    }
    if (value != 0 && __atomic_load_n(word, __ATOMIC_SEQ_CST) >= value) {
      return true;
    }
  }
  bench.bell.sleep(ticket, std::min(nap, timeout_.count() - waited_ns));
  return true;
}

}  // namespace ringlane::detail
