// Making things unique.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace ringlane::detail {

/// Never 0, and never the same twice in a process.
inline std::uint64_t unique_id() {
  static std::atomic<std::uint64_t> count{0};
  return ++count;
}

/// Sorts the items, and drops those that repeat.
template <class Vector>
void sort_unique(Vector& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace ringlane::detail
