// A record's life, from when its dependencies have ended until it retires.
#include <algorithm>

#include "graph/graph_image.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using Stage = Record::Stage;

}  // namespace

/// A held record's dependencies have ended: watches its next condition, or starts it.
void Engine::advance(const RecordPtr& record) {
  if (record->stage != Stage::held || doom_) {
    return;
  }
  for (; record->waits_met < record->waits.size(); ++record->waits_met) {
    const Await& wait = record->waits[record->waits_met];
    const u64 seen = wait.signal->value();
    if (abi::holds(seen, wait.until, wait.value)) {
      continue;
    }
    SignalWatch& signal_watch = signal_watches_[wait.signal.get()];
    signal_watch.stale |= signal_watch.signal && signal_watch.seen != seen;
    signal_watch.signal = wait.signal;
    signal_watch.seen = seen;
    if (wait.until == abi::Until::at_least) {
      signal_watch.thresholds.emplace(wait.value, record);
    } else {
      signal_watch.others.push_back(record);
    }
    set_eager(*record, true);
    return;
  }
  record->stage = Stage::ready;
  QueueState& queue = *record->owner;
  const bool needs_room = record->work.is_resident() || record->work.is_streamed();
  if ((needs_room && !queue.backlog.empty()) || !start(record)) {
    if (queue.backlog.empty()) {
      backlogged_.push_back(record->owner);
    }
    queue.backlog.push_back(record);
    set_eager(*record, true);
  }
}

/// Returns false if the record has to wait for room.
bool Engine::start(const RecordPtr& record) {
  try {
    if (record->work.is_resident()) {
      return place_unordered(record);
    }
    if (record->work.is_streamed()) {
      return issue(record);
    }
  } catch (const Error&) {
    const auto cause = std::make_shared<Cause>(std::current_exception());
    if (record->cause) {
      finish(record);  // It had failed already, and its stream has gone since.
    } else {
      fail(record, cause, false);
    }
    return true;
  }
  record->times.ready_ns = record->timed ? now_ns() : 0;
  if (record->work.as<HostWork>() != nullptr) {
    set_eager(*record, false);
    device_.threads.post([this, record] { run_on_host(record); }, record->owner->options.priority);
  } else if (record->work.as<ReleaseWork>() != nullptr) {
    // The stream answers with 2, and only then is it done with the word.
    record->stage = Stage::started;
    u64* word = &words_of(*record).streamed;
    abi::store<Order::release>(word, 1);
    resident_.count_stream_holds(-1);
    set_eager(*record, false);
    watch(record, {word, 2});
  } else {
    finish(record);
  }
  return true;
}

void Engine::watch(const RecordPtr& record, Milestone end) {
  auto& waiting = watches_[end.word];
  waiting.emplace_hint(waiting.end(), end.value, record);
}

/// What the record does is over, or will never happen.
void Engine::finish(const RecordPtr& record) {
  if (record->stage == Stage::retired) {
    return;
  }
  if (record->sends_messages) {
    resident_.drain();  // Its messages name signals that it keeps alive.
  }
  if (!record->cause && !record->ring) {
    try {
      for (const Alter& update : record->updates) {
        update.signal->apply(update.request, update.value);
      }
    } catch (const Error&) {
      fail(record, std::make_shared<Cause>(std::current_exception()), false);
      return;
    }
  }
  if (record->timed && !record->cause) {
    trace(*record);
  }
  // If it has failed, the only lanes that still wait for it are those that do not mind.
  if (record->awaited_by_lane) {
    abi::store<Order::sequential>(&words_of(*record).streamed, 1);
    abi::store<Order::sequential>(&words_of(*record).beacon, 1);
  }
  end(*record);
  retire(record);
}

/// Tells whoever waits.
void Engine::end(Record& record) {
  if (!record.in_queue) {
    return;
  }
  abi::store<Order::sequential>(&record.ended, 1);
  announce(&record.ended);
  if (const u64* word = record.end_word.load(); word != nullptr && record.cause) {
    announce(word);
  }
  for (auto& callback : std::exchange(record.callbacks, {})) {
    device_.threads.post(
        [callback = std::move(callback), cause = record.cause] { callback(cause); });
  }
  if (record.in_deadlines) {
    deadlines_.erase(*std::exchange(record.in_deadlines, std::nullopt));
  }
  QueueState& queue = *record.owner;
  queue.records.erase(*std::exchange(record.in_queue, std::nullopt));
  queue.eventful.store(!queue.records.empty() || !queue.unreported.empty());
}

void Engine::retire(const RecordPtr& record) {
  QueueState& queue = *record->owner;
  if (record->work.as<ReleaseWork>() != nullptr && record->stage != Stage::started) {
    abi::store<Order::release>(&words_of(*record).streamed, 1);
    resident_.count_stream_holds(-1);
  }
  waiter_left_ |= record->stage == Stage::held && record->waits_met < record->waits.size();
  record->stage = Stage::retired;
  for (const auto& [successor, inherits_failure] : std::exchange(record->successors, {})) {
    const auto* join = successor->work.as<JoinWork>();
    const bool enough = join != nullptr && join->any;
    if (successor->stage == Stage::held && (enough ? !record->cause : --successor->unmet == 0)) {
      unblocked_.push_back(successor);
    }
  }
  if (lane_waiters_.erase(record.get()) != 0 || record->awaited_by_lane) {
    resident_.wake();
  }
  if (record->sends_messages) {
    resident_.count_senders(-1);
  }
  if (record->ring == queue.ring) {
    queue.ring_records.erase(record->number);
  } else if (record->ring) {
    spare_rings_[record->ring->shape().timed ? 1 : 0].push_back(record->ring);
    --rings_aside_;
  }
  if (record->channel != nullptr) {
    --record->channel->in_flight;
  }
  if (queue.last_outside == record) {
    queue.last_outside = nullptr;
  }
  if (const RecordPtr run = std::exchange(record->graph_run, nullptr); run && !doom_) {
    if (record->cause) {
      fail(run, record->cause, true);
    }
    resident_.command(make_fork(record->resume_at, record->cause != nullptr));
  }
  if (const auto* graph = record->work.as<GraphWork>()) {
    graph->image->forget(*record);
  }
  set_eager(*record, false);
  keeping_awake_ -= record->keeps_awake ? 1 : 0;
  discard(std::exchange(record->work, BarrierWork{}));
  record->large_arguments = {};
  record->predecessors = {};
  record->next_in_stream = nullptr;
  record->helper = nullptr;
  record->waits = {};
  record->updates = {};
  record->touches = {};
  live_.erase(record->in_engine);
  Graveyard::Serials& serials = device_.graveyard.serials;
  serials.oldest.store(live_.empty() ? serials.next.load() : live_.front()->serial);
  has_records_.store(!live_.empty());
}

/// A user's function may own anything, even the last handle on this device, so it is destroyed
/// without the lock, and not on the dispatcher's thread. Buffers go at once: see Device::wrap.
void Engine::discard(Work&& work) {
  std::shared_ptr<const void> functions;
  if (const auto* graph = work.as<GraphWork>()) {
    functions = graph->image->functions();
    work = BarrierWork{};  // First, so that the pool's is the last reference.
  } else if (work.as<HostWork>() != nullptr || work.as<NativeWork>() != nullptr) {
    functions = std::make_shared<Work>(std::move(work));
  }
  if (functions) {
    device_.threads.post([held = std::move(functions)] {}, Priority::low);
  }
}

void Engine::set_eager(Record& record, bool eager) {
  if (std::exchange(record.eager, eager) == eager) {
    return;
  }
  if (eager) {
    ++eager_;
    device_.dispatcher_bell.ring();
  } else {
    --eager_;
  }
}

bool Engine::retire_passed() {
  std::vector<RecordPtr> passed;
  for (auto entry = watches_.begin(); entry != watches_.end();) {
    auto& [word, waiting] = *entry;
    const u64 value = abi::load<Order::acquire>(word);
    while (!waiting.empty() && waiting.begin()->first <= value) {
      passed.push_back(std::move(waiting.begin()->second));
      waiting.erase(waiting.begin());
    }
    entry = waiting.empty() ? watches_.erase(entry) : std::next(entry);
  }
  for (const RecordPtr& record : passed) {
    finish(record);
  }
  return !passed.empty();
}

bool Engine::start_ready() {
  const bool any = !unblocked_.empty();
  while (!unblocked_.empty()) {
    const RecordPtr record = std::move(unblocked_.front());
    unblocked_.pop_front();
    try {
      advance(record);
    } catch (const Error&) {
      fail(record, std::make_shared<Cause>(std::current_exception()), false);
    }
  }
  return any;
}

// For other threads.

void Engine::stream_advanced() {
  if (eager_.load() != 0) {
    device_.dispatcher_bell.ring();
  }
}

void Engine::notice() {
  if (has_records_.load()) {
    if (!resident_.parked()) {
      resident_.wake();  // A parked executor is woken only for a task that the change lets go on.
    }
    device_.dispatcher_bell.ring();
  }
}

void Engine::retire_ended() {
  const Lock lock(mutex_);
  try {
    if (!doom_) {
      retire_passed();
      start_ready();
    }
  } catch (const Error& error) {
    lose(error.what());
  }
}

RecordPtr Engine::unended(QueueState& queue, u64 serial) {
  const Lock lock(mutex_);
  // The latest is likely to end last, and the earliest to have ended unnoticed.
  const auto latest =
      std::ranges::find_if(queue.records.rbegin(), queue.records.rend(),
                           [&](const RecordPtr& one) { return one->serial < serial; });
  if (latest != queue.records.rend() && !(*latest)->status(0).ended) {
    return *latest;
  }
  retire_passed();
  start_ready();
  const bool any = !queue.records.empty() && queue.records.front()->serial < serial;
  return any ? queue.records.front() : nullptr;
}

CausePtr Engine::unreported(QueueState& queue) {
  const Lock lock(mutex_);
  return queue.unreported.empty() ? nullptr : queue.unreported.begin()->second;
}

CausePtr Engine::doom() const { return doomed_.load(std::memory_order_acquire) ? doom_ : nullptr; }

}  // namespace ringlane::detail
