#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace ringlane::stream::detail {

/// Passes each kind of warning on once, to a listener or else to standard error. Thread-safe.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> listener)
      : listener_(std::move(listener)) {}

  /// The format tells the kinds apart.
  template <class... Values>
  void once(fmt::format_string<Values...> format, Values&&... values) {
    const std::scoped_lock lock(mutex_);
    if (given_.insert(fmt::string_view(format).data()).second) {
      tell(fmt::format(format, std::forward<Values>(values)...));
    }
  }

  /// For a caller that does not repeat itself.
  void give(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    tell(message);
  }

 private:
  void tell(const std::string& message) const {
    if (listener_) {
      listener_(message);
    } else {
      std::fputs(fmt::format("ringlane: warning: {}\n", message).c_str(), stderr);
    }
  }

  std::function<void(const std::string&)> listener_;
  std::mutex mutex_;
  std::set<const char*> given_;
};

}  // namespace ringlane::stream::detail
