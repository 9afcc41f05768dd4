// What the parts of a pipeline share: errors and sizes.
#pragma once

#include <fmt/core.h>
#include <strings.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/error.hpp>
#include <string>
#include <system_error>

#include "base/integers.hpp"
#include "base/wait.hpp"

namespace ringlane::stream::detail {

using ringlane::detail::Awaited;
using ringlane::detail::Backoff;
using ringlane::detail::now_ns;
using ringlane::detail::prefetch_to_write;
using ringlane::detail::SpinLock;

/// Pages start on a line of the GPU's cache, so that no two share one.
inline constexpr std::size_t kPageAlignment = 128;

/// A recording's index has this after the recording's name, unless it is given another.
inline constexpr const char* kIndexSuffix = ".index.jsonl";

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

}  // namespace ringlane::stream::detail
