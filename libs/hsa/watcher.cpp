#include "hsa/watcher.hpp"

#include <algorithm>
#include <iterator>

namespace ringlane::hsa {

void Watcher::watch(SignalPtr signal, hsa_signal_condition_t condition, hsa_signal_value_t value,
                    Handler handler) {
  thread_.start(name_, [self = shared_from_this()] { self->run(); });
  {
    const std::scoped_lock lock(mutex_);
    added_.push_back({std::move(signal), condition, value, std::move(handler)});
  }
  notify(&thread_);
}

void Watcher::after_zeros(std::vector<SignalPtr> signals, std::function<void()> action) {
  if (signals.empty()) {
    signals.push_back(std::make_shared<SignalCell>(0));
  }
  SignalPtr next = std::move(signals.back());
  signals.pop_back();
  watch(std::move(next), HSA_SIGNAL_CONDITION_EQ, 0,
        [this, rest = std::move(signals), action = std::move(action)](hsa_signal_value_t) {
          if (rest.empty()) {
            action();
          } else {
            after_zeros(rest, action);
          }
          return false;
        });
}

void Watcher::run() {
  while (!thread_.stopping()) {
    {
      const std::scoped_lock lock(mutex_);
      std::ranges::move(added_, std::back_inserter(watches_));
      added_.clear();
    }
    std::erase_if(watches_, [this](const Watch& watch) { return !keep_watching(watch); });

    std::vector<WaitKey> keys{&thread_};
    for (const Watch& watch : watches_) {
      keys.push_back(watch.signal.get());
    }
    Sleeper(keys).sleep_until([this] { return thread_.stopping() || has_work(); });
  }
}

bool Watcher::has_work() {
  const std::scoped_lock lock(mutex_);
  return !added_.empty() || std::ranges::any_of(watches_, [](const Watch& watch) {
    return watch.signal->destroyed.load() ||
           holds(watch.signal->value.load(), watch.condition, watch.value);
  });
}

/// Calls the handler if it is due.
bool Watcher::keep_watching(const Watch& watch) const {
  // Read first, so that the signal's last value is seen.
  const bool alive = !watch.signal->destroyed.load();
  const hsa_signal_value_t seen = watch.signal->value.load();
  const bool due = holds(seen, watch.condition, watch.value) && !thread_.stopping();
  return (!due || watch.handler(seen)) && alive;
}

}  // namespace ringlane::hsa
