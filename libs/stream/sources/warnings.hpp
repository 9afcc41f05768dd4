#pragma once

#include <fmt/core.h>

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace ringlane::stream::detail {

/// Passes each kind of warning on once. Thread-safe.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> listener)
      : listener_(std::move(listener)) {}

  /// The format tells the kinds apart.
  template <class... Values>
  void once(fmt::format_string<Values...> format, Values&&... values) {
    const std::scoped_lock lock(mutex_);
    if (listener_ && given_.insert(fmt::string_view(format).data()).second) {
      listener_(fmt::format(format, std::forward<Values>(values)...));
    }
  }

 private:
  std::function<void(const std::string&)> listener_;
  std::mutex mutex_;
  std::set<const char*> given_;
};

}  // namespace ringlane::stream::detail
