// What the parts of a pipeline share: time, waiting, errors and sizes.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ringlane/device.hpp>
#include <ringlane/error.hpp>
#include <string>
#include <system_error>
#include <thread>

namespace ringlane::stream::detail {

/// Pages start on a line of the GPU's cache, so that no two share one.
inline constexpr std::size_t kPageAlignment = 128;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// CLOCK_MONOTONIC.
inline std::int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Takes a cache line from whichever core or device has it, ahead of a write.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // The built-in needs a flag for this.
#else
  __builtin_prefetch(address, 1);
#endif
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... arguments) {
  throw Error(ErrorCode::invalid_argument, fmt::format(format, std::forward<Args>(arguments)...));
}

/// Throws "cannot ACTION: " and what `code` means.
[[noreturn]] inline void fail_to(const std::string& action, int code = errno) {
  throw Error(ErrorCode::system,
              fmt::format("cannot {}: {}", action, std::generic_category().message(code)));
}

/// Device::allocate, for memory that grows with the number of pages.
inline Buffer allocate_for_pages(const Device& device, std::size_t pages, std::size_t total_bytes,
                                 Memory memory) {
  try {
    return device.allocate(total_bytes, memory);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) {
      throw;
    }
    throw Error(error.code(),
                fmt::format("stream: there is no room for {} pages; use fewer or smaller ones ({})",
                            pages, error.what()));
  }
}

/// Paces a thread that polls. Where cores are to spare it spins for as long as it takes, so that
/// news after a long silence is seen as soon as any. Elsewhere it yields, and then naps.
class Pacer {
 public:
  void pause() {
    if (!crowded() && ++polls_ % kPollsPerYield != 0) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    } else if (!crowded() || ++polls_ < kYieldsBeforeNaps) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }

  /// Whether some microseconds have passed since the news, or since this was last true.
  [[nodiscard]] bool lull() const { return polls_ != 0 && (crowded() || polls_ % kLullPolls == 0); }

  /// There was news.
  void reset() { polls_ = 0; }

 private:
  static constexpr std::uint64_t kLullPolls = 64;
  static constexpr std::uint64_t kPollsPerYield = 4096;    // About 100 us.
  static constexpr std::uint64_t kYieldsBeforeNaps = 512;  // Likewise.
  static constexpr std::chrono::microseconds kNap{50};

  /// A producer, a worker and the thread that delivers results need three cores between them.
  static bool crowded() {
    static const bool few_cores = std::thread::hardware_concurrency() < 4;
    return few_cores;
  }

  std::uint64_t polls_ = 0;
};

/// Half the cost of a mutex where one thread nearly always has it, and unlocking waits for nothing.
class SpinLock {
 public:
  void lock() {
    for (Pacer pacer; locked_.exchange(true, std::memory_order_acquire);) {  // Pairs with unlock().
      while (locked_.load(std::memory_order_relaxed)) {
        pacer.pause();
      }
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace ringlane::stream::detail
