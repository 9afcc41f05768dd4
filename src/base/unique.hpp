#pragma once

#include <atomic>
#include <cstdint>

namespace ringlane::detail {

/// Never 0, and never the same twice in a process.
inline std::uint64_t unique_id() {
  static std::atomic<std::uint64_t> count{0};
  return ++count;
}

}  // namespace ringlane::detail
