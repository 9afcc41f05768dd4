#include "runtime/progress.hpp"

#include <algorithm>

#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

constexpr std::int64_t kMaintenanceIntervalNs = 1'000'000;
/// After this long with nothing found, the thread starts to sleep between polls.
constexpr std::int64_t kSpinNs = 500'000;
/// With nothing to watch, it stays awake this long, since waking it costs a system call.
constexpr std::int64_t kLingerNs = 50'000;

}  // namespace

void Progress::stop() {
  thread_.stop();
  const std::scoped_lock lock(poll_lock_, news_lock_);
  new_streams_.clear();
  streams_.clear();
}

void Progress::watch(const Timepoint& point) {
  if (point.timeline->kind != Timeline::Kind::stream || device_.awaited() == Awaited::thread) {
    if (!device_.info.capabilities.survives_faults) {
      request_maintenance();  // Which looks for faults.
    }
    return;
  }
  {
    const std::scoped_lock lock(news_lock_);
    new_streams_.push_back(point.timeline);
    has_news_.store(true);
  }
  wake();
}

void Progress::watch(std::weak_ptr<SignalState> signal) {
  {
    const std::scoped_lock lock(news_lock_);
    new_signals_.push_back(std::move(signal));
    has_news_.store(true);
  }
  wake();
}

void Progress::set_deadline(std::int64_t time_ns, const OperationPtr& operation) {
  const std::scoped_lock lock(news_lock_);
  if (deadlines_.size() > 2 * live_deadlines_) {
    std::erase_if(deadlines_, [](const auto& deadline) { return deadline.second.expired(); });
    live_deadlines_ = deadlines_.size();
  }
  deadlines_.emplace(time_ns, operation);
  request_maintenance();
}

void Progress::take_news() {
  if (!has_news_.load()) {
    return;
  }
  const std::scoped_lock lock(news_lock_);
  for (auto& stream : std::exchange(new_streams_, {})) {
    if (std::ranges::find(streams_, stream) == streams_.end()) {
      streams_.push_back(std::move(stream));
    }
  }
  for (auto& signal : std::exchange(new_signals_, {})) {
    signals_.insert(std::move(signal));
  }
  is_watching_.store(true);
  has_news_.store(false);
}

bool Progress::has_watches() const {
  return has_news_.load() || is_watching_.load() || device_.messages.is_expecting();
}

bool Progress::poll() {
  if (!has_watches()) {
    return false;
  }
  std::vector<std::shared_ptr<SignalState>> polled;  // Destroyed last, with no lock held.
  Wakeups wakeups;
  const std::unique_lock lock(poll_lock_, std::try_to_lock);
  if (!lock) {
    return false;
  }
  const bool had_messages = device_.messages.drain();
  take_news();
  std::erase_if(streams_, [&](const std::shared_ptr<Timeline>& stream) {
    if (const u64 least = stream->least_subscribed(); least != Timeline::kNoSubscriber) {
      stream->poll(least);
      stream->wake(abi::load<Order::acquire>(stream->word()), wakeups);
    }
    return stream->least_subscribed() == Timeline::kNoSubscriber || device_.loss();
  });
  std::erase_if(signals_, [&](const auto& watched) {
    const std::shared_ptr<SignalState>& signal = polled.emplace_back(watched.lock());
    if (!signal) {
      return true;
    }
    // Asked first, so that the last writer's change is seen.
    const bool may_change = signal->changes_silently();
    signal->poll_writers();
    return !signal->wake(wakeups) || !may_change;
  });
  is_watching_.store(!streams_.empty() || !signals_.empty());
  return had_messages || wakeups.has_resumed();
}

bool Progress::expire_deadlines(std::int64_t now) {
  Wakeups wakeups;
  std::unique_lock lock(news_lock_);
  while (!deadlines_.empty()) {
    const OperationPtr operation = deadlines_.begin()->second.lock();
    const bool is_live = operation && !operation->has_reached(Operation::kSettled);
    if (is_live && deadlines_.begin()->first > now) {
      return true;
    }
    deadlines_.erase(deadlines_.begin());
    if (is_live) {
      lock.unlock();
      operation->queue->expire(operation, wakeups);
      lock.lock();
    }
  }
  return false;
}

/// Returns whether there is more to do.
bool Progress::maintain(std::int64_t now) {
  bool more = expire_deadlines(now);
  more |= device_.threads.grow_if_stalled(now);
  more |= device_.poll_queues();
  more |= device_.reclaimer.sweep();
  for (const Timepoint& sender : device_.messages.senders()) {
    more |= !sender.poll();
  }
  return more;
}

void Progress::run() {
  set_thread_role(ThreadRole::runtime);
  std::int64_t active_ns = now_ns();
  std::int64_t maintained_ns = 0;
  thread_.repeat([&]() -> std::int64_t {
    const bool had_news = has_news_.load();
    const bool found = poll();
    const std::int64_t now = now_ns();
    active_ns = found || had_news ? now : active_ns;

    const auto wants_maintenance = [&] { return needs_maintenance_.load() || has_watches(); };
    if (now - maintained_ns >= kMaintenanceIntervalNs && wants_maintenance()) {
      maintained_ns = now;
      needs_maintenance_.store(false);
      if (maintain(now)) {
        needs_maintenance_.store(true);
      }
    }

    const std::int64_t idle_ns = now - active_ns;
    const bool watches = has_watches();
    const bool shares_cores = device_.awaited() == Awaited::thread;
    const std::int64_t spin_ns = watches && !shares_cores ? kSpinNs : kLingerNs;
    if (idle_ns < spin_ns || (watches && warm_queues_.load() != 0)) {
      shares_cores || idle_ns > kLingerNs ? std::this_thread::yield() : relax();
      return 0;
    }
    return watches               ? std::min(idle_ns / 8, kMaintenanceIntervalNs)
           : wants_maintenance() ? kMaintenanceIntervalNs
                                 : kNever;
  });
}

}  // namespace ringlane::detail
