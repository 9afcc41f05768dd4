// Why tasks failed, and whether anyone has been told.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <ringlane/error.hpp>
#include <string>

#include "base/wait.hpp"

namespace ringlane::detail {

inline std::exception_ptr make_error(ErrorCode code, const std::string& message) {
  return std::make_exception_ptr(Error(code, message));
}

/// The tasks of one queue that failed for one cause share it.
class Failure {
 public:
  explicit Failure(std::exception_ptr thrown) : error(std::move(thrown)) {}

  /// Throws the cause to a waiter.
  [[noreturn]] void report() {
    std::int64_t never = kNever;
    reported_ns_.compare_exchange_strong(never, now_ns());
    std::rethrow_exception(error);
  }

  [[nodiscard]] bool is_reported() const { return reported_ns_.load() != kNever; }

  /// An ordered queue's tasks fail with it until it has been reported.
  [[nodiscard]] bool affects(std::int64_t submitted_ns) const {
    return submitted_ns < reported_ns_.load();
  }

  const std::exception_ptr error;  // NOLINT(bugprone-throw-keyword-missing)

 private:
  std::atomic<std::int64_t> reported_ns_{kNever};
};

using FailurePtr = std::shared_ptr<Failure>;

/// A queue's failures that no wait has thrown yet. Thread-safe.
class FailureLog {
 public:
  /// With `keeps` false, nobody will ask for them.
  explicit FailureLog(bool keeps) : keeps_(keeps) {}

  FailurePtr add(const std::exception_ptr& error);
  [[nodiscard]] FailurePtr first_unreported();

 private:
  const bool keeps_;
  std::atomic<bool> empty_{true};  // Spares a wait the lock.
  std::mutex mutex_;
  std::deque<FailurePtr> failures_;
};

}  // namespace ringlane::detail
