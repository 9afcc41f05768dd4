#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <ringlane/error.hpp>
#include <string>

namespace ringlane::detail {

/// Why a task failed. Its dependants share it.
struct Cause {
  explicit Cause(std::exception_ptr thrown) : error(std::move(thrown)) {}

  inline static std::atomic<std::uint64_t> count{0};

  const std::exception_ptr error;     // NOLINT(bugprone-throw-keyword-missing)
  const std::uint64_t id = ++count;   ///< Earlier causes have lower ones.
  std::atomic<bool> reported{false};  ///< Some wait has thrown it.
};

using CausePtr = std::shared_ptr<Cause>;

inline CausePtr make_cause(ErrorCode code, const std::string& message) {
  return std::make_shared<Cause>(std::make_exception_ptr(Error(code, message)));
}

}  // namespace ringlane::detail
