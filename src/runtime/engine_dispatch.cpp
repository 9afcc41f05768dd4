// The dispatcher: the one thread that polls what no other thread is told of.
#include <fmt/core.h>

#include <algorithm>

#include "base/thread.hpp"
#include "graph/graph_image.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

/// How often the dispatcher does what is not urgent.
constexpr std::int64_t kTendNs = 1'000'000;
/// How often a parked executor looks again at conditions that hold.
constexpr std::int64_t kDoubtNs = 1'000'000'000;
constexpr std::chrono::seconds kCloseTimeout{2};

u64 hash_of_conditions(const Record& record) {
  u64 hash = 0;
  for (const Await& wait : record.waits) {
    hash = 3 * hash + (wait.holds() ? 1 : 0);
  }
  return hash;
}

}  // namespace

void Engine::open() {
  internal_ = make_queue({.name = "internal", .ordered = false});
  internal_->internal = true;
  if (device_.options.dedicated) {
    resident_.wake();
  }
  dispatcher_ = start_thread("the dispatcher", [this] { dispatch(); });
}

void Engine::dispatch() {
  Doorbell& bell = device_.dispatcher_bell;
  std::int64_t news_ns = 0;
  std::int64_t tended_ns = 0;
  bool pending = true;
  std::uint32_t last_ticket = 0;
  while (true) {
    const std::uint32_t ticket = bell.ticket();
    if (stopping_.load()) {
      return;
    }
    const std::int64_t now = now_ns();
    const bool rung = std::exchange(last_ticket, ticket) != ticket;
    pending |= rung;
    if (poll(rung) || rung) {
      news_ns = now;
    }
    if (now - tended_ns >= kTendNs) {
      tended_ns = now;
      pending = tend(now);
    }
    const std::int64_t nap_ns =
        eager_.load() != 0 ? Backoff::nap_ns(device_.shares_cores(), now - news_ns) : kTendNs;
    if (nap_ns != 0) {
      bell.sleep(ticket, pending ? nap_ns : kNever);
    } else if (device_.shares_cores()) {
      std::this_thread::yield();
    } else {
      constexpr int kPauses = 8;  // Leaves the lock free for submitters most of the time.
      for (int pause = 0; pause < kPauses; ++pause) {
        relax();
      }
    }
  }
}

/// What is urgent. Returns whether anything happened.
bool Engine::poll(bool rung) {
  bool news = resident_.drain();
  const Lock lock(mutex_);
  if (doom_) {
    return false;
  }
  try {
    // A graph's run must not be taken for the one before it, so calls are noted before retiring.
    const std::vector<u64> calls = resident_.take_calls();
    news |= retire_passed();
    for (const u64 node : calls) {
      start_node(node);
    }
    news |= poll_signals();
    news |= start_ready();
    news |= poll_backlogs();
    news |= resident_.flush_commands();
    if (rung && resident_.parked()) {
      wake_for_conditions(false);
    }
  } catch (const Error& error) {
    lose(error.what());
  }
  return news;
}

bool Engine::poll_signals() {
  bool news = false;
  for (auto entry = signal_watches_.begin(); entry != signal_watches_.end();) {
    SignalWatch& watch = entry->second;
    const u64 seen = watch.signal->peek();
    if (std::exchange(watch.seen, seen) != seen || std::exchange(watch.stale, false)) {
      news = true;
      const auto met = [&](const RecordPtr& record) {
        if (record->stage != Record::Stage::held) {
          return true;
        }
        const Await& wait = record->waits[record->waits_met];
        if (!abi::holds(seen, wait.until, wait.value)) {
          return false;
        }
        ++record->waits_met;
        unblocked_.push_back(record);
        return true;
      };
      while (!watch.thresholds.empty() && met(watch.thresholds.begin()->second)) {
        watch.thresholds.erase(watch.thresholds.begin());
      }
      std::erase_if(watch.others, met);
    }
    entry = watch.empty() ? signal_watches_.erase(entry) : std::next(entry);
  }
  if (const u64 failures = SignalState::failures.load();
      std::exchange(signal_failures_seen_, failures) != failures) {
    fail_waiters_of_failed_signals();
  }
  return news;
}

void Engine::fail_waiters_of_failed_signals() {
  for (const RecordPtr& record : std::vector(live_.begin(), live_.end())) {
    fail_if_unmet(record, false);
    abort_if_hopeless(record);
  }
}

bool Engine::poll_backlogs() {
  bool news = false;
  for (const std::shared_ptr<QueueState>& queue : std::exchange(backlogged_, {})) {
    std::deque<RecordPtr>& backlog = queue->backlog;
    while (!backlog.empty() &&
           (backlog.front()->stage != Record::Stage::ready || start(backlog.front()))) {
      backlog.pop_front();
      news = true;
    }
    if (!backlog.empty()) {
      backlogged_.push_back(queue);
    }
  }
  return start_ready() || news;
}

/// What is not urgent. Returns whether there will be more.
bool Engine::tend(std::int64_t now) {
  bool pending = device_.threads.tend(now);
  pending |= device_.graveyard.sweep();
  if (doomed_.load()) {
    return pending;
  }
  const bool active = !resident_.parked() || has_records_.load();
  std::optional<std::string> fault;
  try {
    fault = active ? device_.backend->fault() : std::nullopt;
    if (active && !fault && takes_times_.load()) {
      device_.clock.refresh();
    }
  } catch (const Error&) {
    pending = true;  // A fault will show next time, and the clock can wait.
  }
  const Lock lock(mutex_);
  try {
    if (fault) {
      lose(*fault);
    } else if (!doom_) {
      tend_deadlines(now);
      if (std::exchange(waiter_left_, false)) {
        sweep_signal_watches();
      }
      pending |= tend_queues();
      tend_executor(now);
      start_ready();
    }
  } catch (const Error& error) {
    lose(error.what());
  }
  return pending || waiter_left_ || resident_.needs_tending() || has_records_.load();
}

void Engine::tend_deadlines(std::int64_t now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const RecordPtr record = std::move(deadlines_.begin()->second);
    deadlines_.erase(deadlines_.begin());
    record->in_deadlines.reset();
    fail_if_unmet(record, true);
  }
}

/// Records that have failed would otherwise stay until their signals change, which may be never.
void Engine::sweep_signal_watches() {
  const auto gone = [](const RecordPtr& record) { return record->stage != Record::Stage::held; };
  for (auto& [signal, watch] : signal_watches_) {
    std::erase_if(watch.thresholds, [&](const auto& entry) { return gone(entry.second); });
    std::erase_if(watch.others, gone);
  }
  std::erase_if(signal_watches_, [](const auto& entry) { return entry.second.empty(); });
}

void Engine::tend_executor(std::int64_t now) {
  if (keeping_awake_ + warm_queues_ != 0) {
    resident_.wake();
  }
  if (resident_.parked()) {
    // A condition may have lapsed for the executor's last look, and have come to hold again since.
    if (now >= doubt_ns_) {
      for (Record* record : lane_waiters_) {
        record->conditions_seen = 0;
      }
    }
    wake_for_conditions(false);
  } else if (resident_.probe_is_due(now)) {
    doubt_ns_ = now + kDoubtNs;
    wake_for_conditions(true);
  }
  resident_.tend(now, [this] {
    return std::ranges::all_of(queues_,
                               [](const auto& queue) { return queue->ring->is_written(); });
  });
}

/// Hardware and other processes change signals without waking the executor, so while it is parked
/// the dispatcher watches for its lanes: from how the conditions stood before the executor's last
/// look.
void Engine::wake_for_conditions(bool only_note) {
  for (Record* record : lane_waiters_) {
    const u64 hash = hash_of_conditions(*record);
    if (std::exchange(record->conditions_seen, hash) != hash && !only_note) {
      resident_.wake();
    }
  }
}

void Engine::lose(const std::string& fault) {
  if (doom_) {
    return;
  }
  retire_passed();
  doom_ =
      make_cause(ErrorCode::device_lost,
                 fmt::format("{} is lost: {}. In flight: {}. The process must start again to use "
                             "it; take the launch path to debug a kernel",
                             device_.info.id, fault, kernels_in_flight()));
  doomed_.store(true, std::memory_order_release);
  resident_.dismiss();
  end_everything(doom_, false);
}

bool Engine::is_still() {
  const Lock lock(mutex_);
  retire_passed();
  const bool streams_idle = std::ranges::none_of(
      live_, [](const RecordPtr& record) { return record->channel != nullptr; });
  return (streams_idle || device_.backend->fault()) && device_.backend->stopped() &&
         device_.threads.idle();
}

bool Engine::close() {
  stopping_.store(true);
  device_.dispatcher_bell.ring();
  if (dispatcher_.joinable()) {
    dispatcher_.join();
  }
  {
    const Lock lock(mutex_);
    if (!doom_) {
      doom_ = make_cause(ErrorCode::cancelled,
                         fmt::format("{} was closed before the task could end; keep a handle on it "
                                     "until its tasks have",
                                     device_.info.id));
      doomed_.store(true, std::memory_order_release);
      freeze();
    }
    resident_.dismiss();
  }
  bool still = false;
  for (Backoff backoff(true, kCloseTimeout); !(still = is_still()) && backoff.pause();) {
    resident_.drain();
  }
  if (still) {
    device_.backend->detach();  // Idle workers still look at what blocked lanes wait for.
  }
  {
    const Lock lock(mutex_);
    if (still) {
      for (const std::shared_ptr<QueueState>& queue : queues_) {
        collect(*queue);
      }
    }
    end_everything(doom_, still);
  }
  if (still) {
    const Lock lock(mutex_);
    for (const std::shared_ptr<QueueState>& queue : std::exchange(queues_, {})) {
      queue->channels.clear();
      queue->occupants = {};
    }
    internal_ = nullptr;
  }
  // The last jobs are callbacks, and functions to destroy.
  for (Backoff backoff(true, still ? kCloseTimeout : Timeout{});
       !device_.threads.idle() && backoff.pause();) {
  }
  device_.threads.stop();
  return still;
}

/// Keeps every lane from starting anything more, and every graph from going round again.
void Engine::freeze() {
  retire_passed();
  try {
    for (const RecordPtr& record : std::vector(live_.begin(), live_.end())) {
      const auto* graph = record->work.as<GraphWork>();
      if (graph != nullptr && (graph->repeats || !graph->image->waits().empty())) {
        abort_run(record, doom_);
      }
    }
  } catch (const Error&) {
    return;  // The device is lost, and runs nothing anyway.
  }
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    queue->ring->hold();
    for (const u64 number : queue->ring->unfinished()) {
      queue->ring->spoil(number - 1);
    }
  }
  for (const RecordPtr& record : live_) {
    if (record->ring && record->ring != record->owner->ring) {
      record->ring->spoil(record->main);
    }
  }
}

}  // namespace ringlane::detail
