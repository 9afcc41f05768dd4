#include "runtime/failure.hpp"

#include <ranges>

namespace ringlane::detail {

FailurePtr FailureLog::add(const std::exception_ptr& error) {
  if (!keeps_) {
    return std::make_shared<Failure>(error);
  }
  // The dependants of one cause fail at about the same time, so a short search finds it.
  constexpr std::size_t kRecent = 64;
  const std::scoped_lock lock(mutex_);
  for (const FailurePtr& failure : failures_ | std::views::reverse | std::views::take(kRecent)) {
    if (failure->error == error && !failure->is_reported()) {
      return failure;
    }
  }
  while (!failures_.empty() && failures_.back()->is_reported()) {
    failures_.pop_back();
  }
  empty_.store(false);
  return failures_.emplace_back(std::make_shared<Failure>(error));
}

FailurePtr FailureLog::first_unreported() {
  if (empty_.load()) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  while (!failures_.empty() && failures_.front()->is_reported()) {
    failures_.pop_front();
  }
  empty_.store(failures_.empty());
  return failures_.empty() ? nullptr : failures_.front();
}

}  // namespace ringlane::detail
