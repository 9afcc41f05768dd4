// From a Submission to a Record that is placed in a ring or held.
#include <algorithm>

#include "graph/graph_image.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

/// A lane waits for this many tasks, and as many conditions, itself. The host waits for more.
constexpr std::size_t kMaxLaneWaits = 8;
/// While this many rings are set aside for unordered tasks, further blocked ones stay on the host.
constexpr std::size_t kMaxWaitingAside = 256;
constexpr u64 kOutsideRing = u64{1} << 63U;  // In a TaskKey.

std::mutex dataflow_mutex;  // One for the process, since a task can mark buffers of any device.

/// A failure that the program has heard of no longer taints the data.
bool is_over(const RecordPtr& record) {
  const Status status = record->status(0);
  return status.ended && (!status.cause || status.cause->reported.load());
}

bool conflict(const Touch& one, const Touch& other) {
  const Region& left = one.region;
  const Region& right = other.region;
  return (one.writes || other.writes) && left.buffer == right.buffer &&
         left.offset < right.offset + right.size && right.offset < left.offset + left.size;
}

bool sends_messages(const Record& record) {
  if (const auto* graph = record.work.as<GraphWork>()) {
    return graph->image->sends_messages() || !record.updates.empty();
  }
  const auto* kernel = record.work.as<KernelWork>();
  return !record.updates.empty() || (kernel != nullptr && kernel->arguments.uses_signals);
}

std::size_t most_packets(const Submission& submission) {
  constexpr std::size_t kOwn = 2;
  constexpr std::size_t kImplied = 2;  // The task before it outside the ring, and a helper.
  const std::size_t tasks = submission.touches.empty()
                                ? submission.after.size() + submission.behind.size()
                                : kMaxLaneWaits;
  return std::min(tasks, kMaxLaneWaits) + std::min(submission.waits.size(), kMaxLaneWaits) +
         kImplied + kOwn + submission.work.children().size() + submission.updates.size();
}

}  // namespace

/// A record whose dependencies are being gathered.
struct Engine::Draft {
  RecordPtr record;
  std::vector<Dependency> dependencies{};  // Those that have not retired.
  std::vector<Crossing> crossings{};
  CausePtr failure{};  // Of one that has failed already.
};

Engine::Engine(DeviceState& device) : device_(device), resident_(device.resident) {}

Task Engine::submit(QueueState& queue, Submission&& submission) {
  std::unique_lock turn(queue.submit_mutex, std::defer_lock);
  if (queue.options.ordered) {
    turn.lock();
  }
  // A second record finishes what the first one's own path cannot.
  const bool foreign_updates = std::ranges::any_of(submission.updates, [&](const Alter& update) {
    return &update.signal->device() != &device_;
  });
  const bool resident = submission.work.is_resident();
  std::optional<Submission> sequel;
  if (!resident && !submission.work.children().empty()) {
    sequel = {.work = BarrierWork{submission.work.children()}};
  } else if (resident && foreign_updates) {
    sequel = {.work = JoinWork{}};
  }
  if (!sequel) {
    return Access::task(submit_one(queue, std::move(submission), nullptr), 0);
  }
  std::swap(sequel->updates, submission.updates);
  sequel->touches = submission.touches;
  const RecordPtr leader = submit_one(queue, std::move(submission), nullptr);
  sequel->after = {Access::task(leader, 0)};
  if (sequel->work.is_resident() && foreign_updates) {
    Submission last{.work = JoinWork{}, .updates = std::exchange(sequel->updates, {})};
    last.after = {Access::task(submit_one(queue, std::move(*sequel), leader), 0)};
    sequel = std::move(last);
  }
  return Access::task(submit_one(queue, std::move(*sequel), leader), 0);
}

RecordPtr Engine::submit_one(QueueState& queue, Submission&& submission, const RecordPtr& leader) {
  const bool timed = queue.options.timestamps && !leader;
  const std::int64_t submitted_ns = timed || submission.wait_timeout != kForever ? now_ns() : 0;
  const bool resident = submission.work.is_resident();
  for (const auto* tasks : {&submission.after, &submission.behind}) {
    for (const Task& task : *tasks) {
      static_cast<void>(task.done());  // Throws for one that was only recorded.
    }
  }
  Lock lock(mutex_);
  if (queue.options.ordered) {
    queue.ring->hold();
  }
  if (resident && !doom_) {
    open_ring(queue);
  }
  const u64 packets = most_packets(submission);
  if (resident && queue.options.ordered && !doom_ &&
      !queue.ring->has_room(queue.ring->tail() + packets)) {
    lock.unlock();
    await_room(queue, packets);
    lock.lock();
  }
  if (doom_) {
    std::rethrow_exception(doom_->error);
  }

  Draft draft{enlist(queue, std::move(submission.work))};
  Record& record = *draft.record;
  record.label = std::move(submission.label);
  record.waits = std::move(submission.waits);
  record.updates = std::move(submission.updates);
  record.leader = leader;
  record.sends_messages = sends_messages(record);
  if (record.sends_messages) {
    resident_.count_senders(1);
  }
  record.timed = timed;
  record.times.submitted_ns = submitted_ns;
  record.first = queue.ring->tail();
  if (const auto* kernel = record.work.as<KernelWork>()) {
    kernel->kernel->tasks(kernel->route.reason).add(1);
  }
  for (const Task& task : submission.after) {
    depend(draft, task, true);
  }
  for (const Task& task : submission.behind) {
    depend(draft, task, false);
  }
  follow_dataflow(draft, submission.touches);
  record.touches = std::move(submission.touches);
  if (queue.options.ordered) {
    follow_queue(draft);
  }
  if (!record.waits.empty() && submission.wait_timeout != kForever) {
    record.wait_timeout = submission.wait_timeout;
    record.in_deadlines =
        deadlines_.emplace(deadline_ns(submitted_ns, submission.wait_timeout), draft.record);
  }
  link(draft);
  fail_if_unmet(draft.record, false);
  abort_if_hopeless(draft.record);
  // Plain kernels can take the fast path again once the ring alone keeps the queue's order.
  const bool in_order =
      !queue.options.ordered || (queue.ring_follows_outside && queue.unreported.empty());
  if (resident && in_order && queue.occupants.empty()) {
    queue.ring->let_go();
  }
  start_ready();
  lock.unlock();
  cross(draft.crossings);
  return std::move(draft.record);
}

RecordPtr Engine::enlist(QueueState& queue, Work&& work) {
  auto record = std::make_shared<Record>(queue.shared_from_this(), std::move(work));
  record->name = record->work.name();
  record->serial = device_.graveyard.serials.next++;
  record->key = {queue.id, kOutsideRing | record->serial};
  record->in_engine = live_.insert(live_.end(), record);
  record->in_queue = queue.records.insert(queue.records.end(), record);
  queue.eventful.store(true);
  GraphWork* graph = record->work.as<GraphWork>();
  if (graph != nullptr) {
    graph->image->runs.push_back(record);
  }
  record->keeps_awake =
      !record->work.children().empty() || (graph != nullptr && graph->image->stirs_unseen());
  keeping_awake_ += record->keeps_awake ? 1 : 0;
  if (!has_records_.exchange(true)) {
    device_.dispatcher_bell.ring();
  }
  return record;
}

/// Null if the task has ended, in which case its status says how.
RecordPtr Engine::record_of(const Task& task) {
  const std::shared_ptr<Completion>& owner = Access::owner(task);
  if (owner->status(Access::number(task)).ended) {
    return nullptr;
  }
  RecordPtr record = std::dynamic_pointer_cast<Record>(owner);
  return record ? record : promote(owner->queue(), Access::number(task));
}

RecordPtr Engine::promote(QueueState& queue, u64 number) {
  if (const auto found = queue.ring_records.find(number); found != queue.ring_records.end()) {
    return found->second;
  }
  RecordPtr record = enlist(queue, BarrierWork{});
  if (const auto entry = queue.ring->entry_of(number)) {
    record->name = device_.name_of_entry(*entry);
  }
  record->ring = queue.ring;
  record->first = number - 1;
  record->main = number - 1;
  record->number = number;
  placed(record);
  return record;
}

void Engine::depend(Draft& draft, const Task& task, bool inherits_failure) {
  const std::shared_ptr<Completion>& owner = Access::owner(task);
  if (!owner) {
    return;
  }
  QueueState& queue = owner->queue();
  const bool foreign = queue.device.get() != &device_;
  if (draft.record->timed && !foreign && draft.record->arrows.size() < Trace::kMaxArrows) {
    const auto* known = dynamic_cast<const Record*>(owner.get());
    draft.record->arrows.push_back(known == nullptr ? TaskKey{queue.id, Access::number(task)}
                                   : known->leader  ? known->leader->key
                                                    : known->key);
  }
  if (!foreign) {
    if (const RecordPtr record = record_of(task)) {
      depend(draft, record, inherits_failure);
      return;
    }
  }
  if (const Status status = owner->status(Access::number(task)); status.ended) {
    if (status.cause && inherits_failure && !draft.failure) {
      draft.failure = status.cause;
    }
    return;
  }
  const RecordPtr gate = enlist(*internal_, GateWork{"a task on " + queue.device->info.id});
  gate->stage = Record::Stage::started;
  draft.crossings.push_back({task, gate, inherits_failure});
  depend(draft, gate, inherits_failure);
}

void Engine::depend(Draft& draft, const RecordPtr& record, bool inherits_failure) {
  if (record->cause && inherits_failure && !draft.failure) {
    draft.failure = record->cause;
  }
  if (record->stage != Record::Stage::retired) {
    draft.dependencies.push_back({record, inherits_failure});
  }
}

void Engine::follow_dataflow(Draft& draft, const std::vector<Touch>& touches) {
  if (touches.empty()) {
    return;
  }
  const std::scoped_lock lock(dataflow_mutex);
  bool past_failure = false;
  for (const auto& [region, writes] : touches) {
    if (!region.buffer) {
      continue;
    }
    const auto follow = [&](const RecordPtr& earlier) {
      const Status status = earlier->status(0);
      past_failure |= status.cause != nullptr;
      depend(draft, Access::task(earlier, 0), !status.cause || !status.cause->reported.load());
    };
    region.buffer->dataflow.access(region.offset, region.offset + region.size, writes, draft.record,
                                   follow, is_over);
  }
  // A writer that failed may have ended before the tasks that it hid from this one.
  for (auto earlier = live_.begin(); past_failure && earlier != live_.end(); ++earlier) {
    if (std::ranges::find_first_of((*earlier)->touches, touches, conflict) !=
        (*earlier)->touches.end()) {
      depend(draft, *earlier, (*earlier)->cause == nullptr);
    }
  }
}

/// The order of an ordered queue. Failures need no edges here: fail_behind() passes them on.
void Engine::follow_queue(Draft& draft) {
  Record& record = *draft.record;
  QueueState& queue = *record.owner;
  if (!queue.unreported.empty() && !draft.failure) {
    draft.failure = queue.unreported.begin()->second;
  }
  if (draft.failure) {
    return;
  }
  const RecordPtr previous = queue.last_outside;
  if (record.work.is_resident()) {
    if (previous && !queue.ring_follows_outside) {
      depend(draft, previous, false);
    }
    queue.ring_follows_outside = true;
    return;
  }
  if (const u64 tail = queue.ring->tail(); tail != 0 && !queue.ring->end_of(tail).passed()) {
    depend(draft, promote(queue, tail), false);
  }
  // Behind a task in the same stream, it is enough that the task has been issued, unless it can
  // fail.
  if (previous && previous->work.is_streamed() && record.work.is_streamed() &&
      previous->updates.empty() && !previous->cause && !device_.info.capabilities.survives_faults) {
    if (previous->stage != Record::Stage::started) {
      previous->next_in_stream = draft.record;
      record.predecessors.push_back(previous);
      ++record.unmet;
    }
  } else if (previous) {
    depend(draft, previous, false);
  }
  queue.last_outside = draft.record;
  queue.ring_follows_outside = false;
}

/// A task in an ordered ring cannot be held, so a helper waits for what its lane cannot.
void Engine::delegate(Draft& draft) {
  Record& record = *draft.record;
  const bool many_tasks = draft.dependencies.size() > kMaxLaneWaits + 1;
  const bool hard_waits = record.waits.size() > kMaxLaneWaits ||
                          std::ranges::any_of(record.waits, [&](const Await& wait) {
                            return &wait.signal->device() != &device_;
                          });
  if (!many_tasks && !hard_waits) {
    return;
  }
  Draft helper{enlist(*internal_, JoinWork{})};
  helper.dependencies = std::exchange(draft.dependencies, {});
  if (hard_waits) {
    // Conditions count only once it is the task's turn.
    if (const u64 tail = record.owner->ring->tail();
        tail != 0 && !record.owner->ring->end_of(tail).passed()) {
      depend(helper, promote(*record.owner, tail), false);
    }
    helper.record->waits = record.waits;
    record.waits_met = record.waits.size();
  }
  record.helper = helper.record;
  link(helper);
  depend(draft, helper.record, true);
}

/// Ties the record to its dependencies, and places it or holds it.
void Engine::link(Draft& draft) {
  const RecordPtr& record = draft.record;
  QueueState& queue = *record->owner;
  if (draft.failure) {
    fail(record, draft.failure, false);
    return;
  }
  const bool resident = record->work.is_resident();
  if (resident && queue.options.ordered) {
    delegate(draft);
  }
  for (const auto& [predecessor, inherits_failure] : draft.dependencies) {
    predecessor->successors.push_back({record, inherits_failure});
    record->predecessors.push_back(predecessor);
  }
  record->unmet += draft.dependencies.size();
  try {
    if (resident && queue.options.ordered) {
      place(record, queue.ring);
      return;
    }
    const bool blocked = record->unmet != 0 || !record->waits.empty();
    if (resident && blocked && record->unmet <= kMaxLaneWaits &&
        record->waits.size() <= kMaxLaneWaits && can_wait_on_device(*record) &&
        place_aside(record, kMaxWaitingAside)) {
      return;
    }
  } catch (const Error&) {
    fail(record, std::make_shared<Cause>(std::current_exception()), false);
    return;
  }
  if (record->unmet == 0) {
    unblocked_.push_back(record);
  } else {
    set_eager(*record, true);
  }
}

/// Without the lock, since it takes another engine's.
void Engine::cross(std::vector<Crossing>& crossings) {
  for (Crossing& crossing : crossings) {
    Access::owner(crossing.task)
        ->queue()
        .device->engine.on_completion(
            crossing.task, [this, gate = std::move(crossing.gate),
                            inherits = crossing.inherits_failure](const CausePtr& cause) {
              const Lock lock(mutex_);  // The gate keeps this engine alive.
              if (cause && inherits) {
                fail(gate, cause, false);
              } else {
                finish(gate);
              }
              start_ready();
            });
  }
}

Task Engine::join_any(const std::vector<Task>& tasks) {
  for (const Task& task : tasks) {
    if (!Access::owner(task)) {
      return {};
    }
    if (const Status status = Access::owner(task)->status(Access::number(task));
        status.ended && !status.cause) {
      return task;
    }
  }
  Lock lock(mutex_);
  if (doom_) {
    std::rethrow_exception(doom_->error);
  }
  Draft draft{enlist(*internal_, JoinWork{.any = true})};
  bool succeeded = false;
  for (const Task& task : tasks) {
    const std::size_t before = draft.dependencies.size();
    depend(draft, task, true);
    succeeded |= draft.dependencies.size() == before &&
                 !Access::owner(task)->status(Access::number(task)).cause;
  }
  std::erase_if(draft.dependencies,
                [](const Dependency& one) { return one.record->cause != nullptr; });
  if (succeeded) {
    draft.dependencies.clear();
  }
  if (succeeded || !draft.dependencies.empty()) {
    draft.failure = nullptr;
  }
  link(draft);
  start_ready();
  lock.unlock();
  cross(draft.crossings);
  return Access::task(draft.record, 0);
}

Task Engine::so_far(QueueState& queue) {
  const Lock lock(mutex_);
  if (doom_) {
    std::rethrow_exception(doom_->error);
  }
  const u64 tail = queue.ring->tail();
  if (queue.options.ordered && queue.unreported.empty() && !queue.is_marked_failed(tail)) {
    // The last task stands for all, and the device can wait for it without the host.
    if (!queue.last_outside || queue.ring_follows_outside) {
      return tail == 0 ? Task{} : Access::task(queue.shared_from_this(), tail);
    }
    if (queue.last_outside->first == tail) {
      return Access::task(queue.last_outside, 0);
    }
  }
  for (const u64 number : queue.ring->unfinished()) {
    if (!queue.options.ordered || number == tail) {
      promote(queue, number);
    }
  }
  Draft draft{enlist(*internal_, JoinWork{})};
  for (const RecordPtr& record : queue.records) {
    depend(draft, record, !queue.is_marked_failed(record->ring == queue.ring ? record->number : 0));
  }
  if (!queue.unreported.empty()) {
    draft.failure = queue.unreported.begin()->second;
  }
  link(draft);
  start_ready();
  return Access::task(draft.record, 0);
}

Task Engine::follow_stream(NativeStream stream) {
  Block words = device_.host_pool.allocate_zeroed(sizeof(Record::Words));
  u64* word = &words.as<Record::Words>()->streamed;
  device_.backend->signal_from(stream, word);
  const Lock lock(mutex_);
  if (doom_) {
    std::rethrow_exception(doom_->error);
  }
  const RecordPtr gate = enlist(*internal_, GateWork{"work in a CUDA stream"});
  gate->words = std::move(words);
  gate->stage = Record::Stage::started;
  gate->show({word, 1});
  watch(gate, {word, 1});
  return Access::task(gate, 0);
}

void Engine::hold_stream(const Task& task, NativeStream stream) {
  Lock lock(mutex_);
  const RecordPtr awaited = record_of(task);
  if (!awaited) {
    return;
  }
  // A stream that waits can stall the launch of the next lease, so the present one must go on.
  resident_.count_stream_holds(1);
  Draft draft{enlist(*internal_, ReleaseWork{})};
  u64* word = &words_of(*draft.record).streamed;
  depend(draft, awaited, false);
  link(draft);
  start_ready();
  lock.unlock();
  try {
    device_.backend->hold(stream, word);
  } catch (const Error&) {
    lock.lock();
    fail(draft.record, std::make_shared<Cause>(std::current_exception()), false);
    throw;
  }
}

void Engine::on_completion(const Task& task, std::function<void(const CausePtr&)> callback) {
  const Lock lock(mutex_);
  if (const RecordPtr record = record_of(task)) {
    record->callbacks.push_back(std::move(callback));
    set_eager(*record, true);
  } else {
    device_.threads.post(
        [callback = std::move(callback),
         cause = Access::owner(task)->status(Access::number(task)).cause] { callback(cause); });
    device_.dispatcher_bell.ring();
  }
}

}  // namespace ringlane::detail
