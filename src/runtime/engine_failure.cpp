// Failing and cancelling records, and withdrawing their packets from the device.
#include <fmt/core.h>

#include <algorithm>

#include "graph/graph_image.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using Stage = Record::Stage;

/// A task that is past its timeout, but whose conditions hold for now, is looked at again so often.
constexpr std::int64_t kRecheckNs = 10'000'000;

}  // namespace

/// One failure, as it spreads.
struct Engine::Withdrawal {
  struct Span {
    std::shared_ptr<Ring> ring;
    u64 first;
    u64 end;
  };

  CausePtr cause;
  std::deque<RecordPtr> doomed{};  // Still to be failed. None of them can have started.
  std::vector<Span> spans{};
  std::map<const QueueState*, std::pair<u64, u64>> failed_behind{};
  std::vector<RecordPtr> over{};

  void add(const std::shared_ptr<Ring>& ring, u64 first, u64 end) {
    if (first < end) {
      spans.push_back({ring, first, end});
    }
  }

  /// Turns the packets into ones that do nothing, except those that a lane has passed. No lane gets
  /// further until all have settled, so nothing that waits can see a withdrawn task end too soon.
  void carry_out(Resident& resident) {
    std::map<Ring*, std::vector<u64>> positions;
    for (const Span& span : spans) {
      for (u64 position = span.first; position < span.end; ++position) {
        span.ring->spoil(position);
        positions[span.ring.get()].push_back(position);
      }
    }
    for (auto& [ring, spoilt] : positions) {
      const u64 reached = resident.settled_position(*ring).value_or(~u64{0});
      std::erase_if(spoilt, [&](u64 position) { return position < reached; });
      std::ranges::sort(spoilt, std::greater{});  // The lane stays put until the first is blank.
      spoilt.erase(std::unique(spoilt.begin(), spoilt.end()), spoilt.end());
    }
    for (const auto& [ring, spoilt] : positions) {
      for (const u64 position : spoilt) {
        ring->blank(position);
      }
    }
    if (!spans.empty()) {
      resident.revise();
    }
  }
};

void Engine::fail(const RecordPtr& record, const CausePtr& cause, bool started) {
  if (record->cause || record->stage == Stage::retired) {
    return;
  }
  Withdrawal withdrawal{cause};
  fail_one(record, started, withdrawal);
  while (!withdrawal.doomed.empty()) {
    const RecordPtr next = std::move(withdrawal.doomed.front());
    withdrawal.doomed.pop_front();
    if (!next->cause && next->stage != Stage::retired) {
      fail_one(next, false, withdrawal);
    }
  }
  withdrawal.carry_out(resident_);
  // A record in a ring retires only when its lane has passed it.
  for (const RecordPtr& over : withdrawal.over) {
    if (over->ring) {
      end(*over);
    } else {
      finish(over);
    }
  }
}

void Engine::fail_one(const RecordPtr& record, bool started, Withdrawal& withdrawal) {
  QueueState& queue = *record->owner;
  const CausePtr& cause = withdrawal.cause;
  if (!queue.internal) {
    queue.unreported.emplace(cause->id, cause);
  }
  if (queue.options.ordered) {
    fail_behind(queue, record->rank(), withdrawal);
  }
  if (record->ring == queue.ring) {
    queue.mark_failed(record->first + 1, record->number, cause, started);
  }
  if (record->ring) {
    // One that has started still waits for its graph or its children, but updates nothing.
    withdrawal.add(record->ring, started ? record->number - record->updates.size() : record->first,
                   record->number);
  }
  for (const Alter& update : record->updates) {
    update.signal->set_failure(cause);
  }
  if (const auto* graph = record->work.as<GraphWork>()) {
    graph->image->fail(cause);
  }
  for (const auto& [successor, inherits_failure] : record->successors) {
    const auto* join = successor->work.as<JoinWork>();
    if (join != nullptr && join->any ? --successor->unmet == 0 && successor->stage == Stage::held
                                     : inherits_failure) {
      withdrawal.doomed.push_back(successor);
    }
  }
  if (record->helper) {
    withdrawal.doomed.push_back(record->helper);
  }
  if (!started) {
    withdrawal.over.push_back(record);
  }
  record->cause = cause;
  record->failed.store(true, std::memory_order_release);
}

void Engine::fail_behind(QueueState& queue, std::pair<u64, u64> rank, Withdrawal& withdrawal) {
  const auto [earlier, is_first] = withdrawal.failed_behind.emplace(&queue, rank);
  if (!is_first && earlier->second <= rank) {
    return;
  }
  earlier->second = rank;
  const u64 tail = queue.ring->hold();
  u64 first = rank.first;
  queue.last_outside = nullptr;
  queue.ring_follows_outside = false;
  for (const RecordPtr& record : queue.records) {
    if (record->rank() > rank) {
      withdrawal.doomed.push_back(record);
    } else if (record->rank() == rank && record->ring) {
      first = record->number;
    } else if (record->rank() < rank && !record->ring && !record->work.is_resident()) {
      queue.last_outside = record;
    }
  }
  // Plain tasks have no records, so the whole rest of the ring goes.
  if (first < tail) {
    queue.mark_failed(first + 1, tail, withdrawal.cause, false);
    withdrawal.add(queue.ring, first, tail);
  }
}

bool Engine::stop(const RecordPtr& record) {
  if (record->stage != Stage::placed) {
    return record->stage == Stage::held || record->stage == Stage::ready;
  }
  record->ring->spoil(record->main);
  return resident_.settled_position(*record->ring).value_or(~u64{0}) <= record->main;
}

bool Engine::cancel(const Task& task) {
  const Lock lock(mutex_);
  RecordPtr record = record_of(task);
  if (record && record->leader) {
    record = record->leader;
  }
  if (!record || record->cause || doom_ || !stop(record)) {
    return false;
  }
  fail(record, make_cause(ErrorCode::cancelled, record->title() + " was cancelled"), false);
  start_ready();
  return true;
}

/// Fails a record that has not started if a condition of its does not hold, and either its signal
/// has failed or the time is up.
void Engine::fail_if_unmet(const RecordPtr& record, bool timed_out) {
  if (record->cause || record->stage == Stage::retired) {
    return;
  }
  const Record& waiter = record->waits_met != 0 && record->helper ? *record->helper : *record;
  for (std::size_t index = waiter.waits_met; index < waiter.waits.size(); ++index) {
    const Await& wait = waiter.waits[index];
    CausePtr cause = wait.signal->failure();
    if (!cause && !timed_out) {
      continue;
    }
    const u64 seen = wait.signal->value();
    if (abi::holds(seen, wait.until, wait.value)) {
      continue;
    }
    if (!cause) {
      cause = make_cause(
          ErrorCode::timeout,
          fmt::format("{} waited {} for {}, but it is {}; update the signal or allow more time",
                      record->title(), format_duration(record->wait_timeout), wait.describe(),
                      seen));
    }
    if (stop(record)) {
      fail(record, cause, false);
    }
    return;
  }
  if (timed_out && (record->stage == Stage::held || record->stage == Stage::placed)) {
    record->in_deadlines = deadlines_.emplace(now_ns() + kRecheckNs, record);
  }
}

/// Fails a graph's run. One that has started has its waits and its loop ended.
void Engine::abort_run(const RecordPtr& run, const CausePtr& cause) {
  const std::shared_ptr<GraphImage> image = run->work.as<GraphWork>()->image;
  const bool stopped = !run->cause && stop(run);
  fail(run, cause, !stopped);
  if (!stopped && image->current_run() == run) {
    image->abort();
    resident_.wake();
  }
}

/// Aborts a graph's run if a wait of its is unmet on a signal that has failed.
void Engine::abort_if_hopeless(const RecordPtr& run) {
  const auto* graph = run->work.as<GraphWork>();
  if (graph == nullptr) {
    return;
  }
  for (const Await& wait : graph->image->waits()) {
    if (const CausePtr cause = wait.signal->failure(); cause && !wait.holds()) {
      abort_run(run, cause);
      return;
    }
  }
}

void Engine::report(QueueState& queue, const CausePtr& cause) {
  cause->reported.store(true);
  const Lock lock(mutex_);
  queue.unreported.erase(cause->id);
  queue.eventful.store(!queue.records.empty() || !queue.unreported.empty());
}

void Engine::packet_failed(const void* slots, u64 position, abi::u16 entry, std::string cause) {
  const Lock lock(mutex_);
  retire_passed();
  const Name kernel = device_.name_of_entry(entry);
  const auto blame = [&](const RecordPtr& record) {
    const std::string where = record->name == kernel ? "" : fmt::format(" in kernel '{}'", *kernel);
    fail(record,
         make_cause(ErrorCode::task_failed,
                    fmt::format("{} failed{}: {}", record->title(), where, cause)),
         true);
  };
  std::vector<RecordPtr> culprits;
  for (const RecordPtr& record : live_) {
    const auto* graph = record->work.as<GraphWork>();
    const bool its_packet =
        record->ring && record->ring->slots() == slots && record->main == position;
    const bool its_node =
        graph != nullptr && graph->image->current_run() == record && graph->image->contains(slots);
    const bool its_child =
        record->ring && std::ranges::any_of(record->work.children(), [&](const auto& lane) {
          return lane->slots() == slots;
        });
    if (its_packet || its_node || its_child) {
      culprits.push_back(record);
    }
  }
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    if (culprits.empty() && queue->ring->slots() == slots) {
      culprits.push_back(promote(*queue, position + 1));
    }
  }
  std::ranges::for_each(culprits, blame);
  start_ready();
}

void Engine::launch_failed(void* task, std::string cause) {
  const Lock lock(mutex_);
  const RecordPtr record = static_cast<Record*>(task)->shared_from_this();
  fail(record,
       make_cause(ErrorCode::task_failed, fmt::format("{} failed: {}", record->title(), cause)),
       true);
  start_ready();
}

/// Nothing will run any more. Unless `can_free`, something still may touch what the records hold.
void Engine::end_everything(const CausePtr& cause, bool can_free) {
  retire_passed();
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    queue->ring->hold();
    queue->mark_lost(cause);
  }
  for (const RecordPtr& record : std::vector(live_.begin(), live_.end())) {
    if (!record->cause) {
      record->cause = cause;
      record->failed.store(true, std::memory_order_release);
    }
    for (const Alter& update : record->updates) {
      update.signal->set_failure(cause);
    }
    end(*record);
    if (can_free && record->stage != Stage::retired) {
      retire(record);
    }
  }
  unblocked_.clear();
  signal_watches_.clear();
  for (const std::shared_ptr<QueueState>& queue : std::exchange(backlogged_, {})) {
    queue->backlog.clear();
  }
  if (can_free) {
    watches_.clear();
  }
}

}  // namespace ringlane::detail
