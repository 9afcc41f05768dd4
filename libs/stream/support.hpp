// What the parts of a pipeline share: time, waiting, errors and sizes.
#pragma once

#include <fmt/core.h>
#include <strings.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/error.hpp>
#include <string>
#include <system_error>
#include <thread>

namespace ringlane::stream::detail {

/// Pages start on a line of the GPU's cache, so that no two share one.
inline constexpr std::size_t kPageAlignment = 128;

/// A recording's index has this after the recording's name, unless it is given another.
inline constexpr const char* kIndexSuffix = ".index.jsonl";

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

[[noreturn]] inline void lack_zeromq(const std::string& name) {
  throw Error(
      ErrorCode::unsupported,
      fmt::format("'{}': this build has no ZeroMQ; install libzmq3-dev, and build again", name));
}

/// What follows `scheme`, if `text` starts with that in any letter case.
inline std::optional<std::string> after(const std::string& text, std::string_view scheme) {
  return strncasecmp(text.c_str(), scheme.data(), scheme.size()) == 0
             ? std::optional(text.substr(scheme.size()))
             : std::nullopt;
}

/// Calls `allocate`, for memory that grows with the number of pages.
template <class Allocate>
auto allocate_for_pages(std::size_t pages, const Allocate& allocate) {
  try {
    return allocate();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) {
      throw;
    }
    throw Error(error.code(),
                fmt::format("stream: there is no room for {} pages; use fewer or smaller ones ({})",
                            pages, error.what()));
  }
}

/// Paces a thread that polls. Where cores are to spare it spins for as long as it takes, so that an
/// event after a long silence is seen as soon as any. Elsewhere it yields, and then sleeps.
class PollBackoff {
 public:
  void pause() {
    if (!has_few_cores() && ++polls_ % kPollsPerYield != 0) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    } else if (!has_few_cores() || ++polls_ < kYieldsBeforeSleep) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kSleep);
    }
  }

  /// Whether some microseconds have passed since reset(), or since this was last true.
  [[nodiscard]] bool is_idle() const {
    return polls_ != 0 && (has_few_cores() || polls_ % kIdlePolls == 0);
  }

  /// What was polled for has happened.
  void reset() { polls_ = 0; }

 private:
  static constexpr std::uint64_t kIdlePolls = 64;
  static constexpr std::uint64_t kPollsPerYield = 4096;     // About 100 us.
  static constexpr std::uint64_t kYieldsBeforeSleep = 512;  // Likewise.
  static constexpr std::chrono::microseconds kSleep{50};

  /// A producer, a worker and the thread that delivers results need three cores between them.
  static bool has_few_cores() {
    static const bool few_cores = std::thread::hardware_concurrency() < 4;
    return few_cores;
  }

  std::uint64_t polls_ = 0;
};

/// Half the cost of a mutex where one thread nearly always has it, and unlocking waits for nothing.
class SpinLock {
 public:
  void lock() {
    for (PollBackoff backoff;
         locked_.exchange(true, std::memory_order_acquire);) {  // Pairs with unlock().
      while (locked_.load(std::memory_order_relaxed)) {
        backoff.pause();
      }
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace ringlane::stream::detail
