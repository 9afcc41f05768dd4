// Starting records, in a ring, on a stream or on a thread.
#include <algorithm>

#include "graph/graph_image.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using Stage = Record::Stage;

/// Enough for the longest task and the packet that closes the lane.
constexpr u32 kAsideSlots = 64;
constexpr std::size_t kMaxAside = 512;
/// Beyond this, CUDA would make the caller wait, with the engine's lock held.
constexpr std::size_t kMaxInStream = 128;
constexpr std::size_t kMaxUnorderedStreams = 8;

void enqueue(Stream& stream, Record& record) {
  if (const auto* kernel = record.work.as<KernelWork>()) {
    stream.launch(*kernel->kernel->loaded, kernel->launch, kernel->argument_bytes(), &record);
  } else if (const auto* copy = record.work.as<CopyWork>()) {
    stream.copy(copy->to.address(), copy->from.address(), copy->from.size);
  } else if (const auto* fill = record.work.as<FillWork>()) {
    stream.fill(fill->to.address(), fill->to.size, fill->pattern);
  } else {
    record.work.as<NativeWork>()->enqueue(stream.native());
  }
}

}  // namespace

// Rings.

bool Engine::can_wait_on_device(const Record& record) const {
  return std::ranges::all_of(record.predecessors,
                             [](const RecordPtr& predecessor) {
                               return predecessor->end_word.load() != nullptr;
                             }) &&
         std::ranges::all_of(record.waits,
                             [&](const Await& wait) { return &wait.signal->device() == &device_; });
}

Record::Words& Engine::words_of(Record& record) {
  if (!record.words) {
    record.words = device_.host_pool.allocate_zeroed(sizeof(Record::Words));
  }
  return *record.words.as<Record::Words>();
}

protocol::Wait Engine::wait_for(Record& record) {
  if (record.ring) {
    return record.ring->wait_for(record.number);
  }
  record.awaited_by_lane = true;
  Record::Words& words = words_of(record);
  const bool direct =
      record.end_word.load() != nullptr || (record.work.is_streamed() && record.updates.empty());
  if (!direct) {
    set_eager(record, true);
  }
  return {direct ? &words.streamed : &words.beacon, 1, nullptr, nullptr, abi::Until::at_least};
}

/// Also sets record.main, counting from the first packet.
std::vector<Packet> Engine::packets_of(Record& record, const Ring* ring) {
  std::vector<Packet> packets;
  for (const RecordPtr& predecessor : record.predecessors) {
    if (predecessor->stage != Stage::retired && predecessor->ring.get() != ring) {
      packets.push_back(make_packet(Op::wait, wait_for(*predecessor)));
    }
  }
  for (std::size_t index = record.waits_met; index < record.waits.size(); ++index) {
    packets.push_back(make_packet(Op::wait, record.waits[index].operands()));
  }
  record.main = packets.size();
  if (const auto* kernel = record.work.as<KernelWork>()) {
    if (kernel->is_large() && !record.large_arguments) {
      record.large_arguments = device_.host_pool.allocate(kMaxArgumentBytes);
      std::ranges::copy(kernel->argument_bytes(), record.large_arguments.as<std::byte>());
    }
    kernel->describe(packets.emplace_back(), record.large_arguments.as<void>());
  } else if (const auto* graph = record.work.as<GraphWork>()) {
    packets.push_back(graph->prologue ? make_fork(graph->prologue.as<Slot>())
                                      : graph->image->launcher());
    packets.push_back(make_packet(Op::wait, graph->image->end_of(graph->run)));
  } else {
    packets.push_back(make_packet(Op::nothing));
  }
  for (const auto& lane : record.work.children()) {
    packets.push_back(make_packet(Op::wait, lane->drained()));
  }
  for (const Alter& update : record.updates) {
    packets.push_back(make_packet(Op::update, update.operands()));
  }
  if (packets.back().op != Op::kernel) {
    packets.back().flags |= kEndsTask;
  }
  return packets;
}

/// The ring is ordered, held, and has room.
void Engine::place(const RecordPtr& record, const std::shared_ptr<Ring>& ring) {
  const std::vector<Packet> packets = packets_of(*record, ring.get());
  record->ring = ring;
  record->first = ring->tail();
  record->main += record->first;
  record->number = record->first + packets.size();
  for (const Packet& packet : packets) {
    ring->write(ring->reserve(true).position, packet);
  }
  placed(record);
  resident_.wake();
}

void Engine::placed(const RecordPtr& record) {
  QueueState& queue = *record->owner;
  record->stage = Stage::placed;
  if (record->ring == queue.ring) {
    queue.ring_records.emplace(record->number, record);
    if (queue.options.ordered || !record->timed) {
      record->key.number = record->number;
    }
  }
  if (!record->waits.empty()) {
    lane_waiters_.insert(record.get());
  }
  const Milestone end = record->ring->end_of(record->number);
  record->show(end);
  watch(record, end);
  set_eager(*record,
            !record->callbacks.empty() || record->awaited_by_lane || record->sends_messages);
}

/// Gives an unordered task an ordered ring to itself, in which it can wait without stopping others.
bool Engine::place_aside(const RecordPtr& record, std::size_t limit) {
  if (rings_aside_ >= limit) {
    return false;
  }
  std::deque<std::shared_ptr<Ring>>& spares = spare_rings_[record->timed ? 1 : 0];
  std::shared_ptr<Ring> ring;
  if (!spares.empty() && spares.front()->end_of(spares.front()->tail()).passed()) {
    ring = std::move(spares.front());
    spares.pop_front();
  } else {
    if (rings_aside_ + spare_rings_[0].size() + spare_rings_[1].size() >= 2 * kMaxAside ||
        resident_.free_lanes() == 0) {
      return false;
    }
    ring = std::make_shared<Ring>(Ring::Shape{kAsideSlots, true, record->timed});
    ring->furnish(device_.host_pool, device_.executor_pool, resident_.acquire_lane());
  }
  ring->set_collected(ring->tail());
  const Packet opening = ring->opening(record->owner->options.priority);
  place(record, ring);
  ring->write(ring->reserve(true).position, make_packet(Op::close, protocol::Close{}, abi::kLast));
  resident_.command(opening);
  ++rings_aside_;
  return true;
}

/// The record has nothing left to wait for. Returns false if there is no room.
bool Engine::place_unordered(const RecordPtr& record) {
  QueueState& queue = *record->owner;
  const std::vector<Packet> packets = packets_of(*record, nullptr);
  if (packets.size() > 1) {
    return place_aside(record, kMaxAside);
  }
  const auto [position, refusal] = queue.ring->reserve(true);
  if (refusal != Ring::Refusal::none) {
    return false;
  }
  if (!queue.occupants.empty()) {
    // The slot's last task has ended, and its times are about to be overwritten.
    if (const RecordPtr last =
            std::exchange(queue.occupants[position % queue.occupants.size()], record)) {
      finish(last);
    }
  }
  queue.ring->write(position, packets.front());
  record->ring = queue.ring;
  record->first = position;
  record->main = position;
  record->number = position + 1;
  placed(record);
  resident_.wake();
  return true;
}

// Streams and threads.

Channel* Engine::channel_for(QueueState& queue) {
  const auto least = std::ranges::min_element(
      queue.channels, {}, [](const auto& channel) { return channel->in_flight; });
  const std::size_t most = queue.options.ordered ? 1 : kMaxUnorderedStreams;
  if (least != queue.channels.end() &&
      ((*least)->in_flight == 0 || queue.channels.size() == most)) {
    return (*least)->in_flight < kMaxInStream ? least->get() : nullptr;
  }
  const Priority priority = queue.options.priority;
  const auto spare = std::ranges::find(spare_channels_, priority,
                                       [](const auto& channel) { return channel->priority; });
  if (spare != spare_channels_.end()) {
    queue.channels.push_back(std::move(*spare));
    spare_channels_.erase(spare);
  } else {
    queue.channels.push_back(
        std::make_unique<Channel>(device_.backend->make_stream(priority), priority));
  }
  return queue.channels.back().get();
}

/// Returns false if the queue's streams are full.
bool Engine::issue(const RecordPtr& record) {
  Channel* channel = channel_for(*record->owner);
  if (channel == nullptr) {
    return false;
  }
  Stream& stream = *channel->stream;
  Record::Words& words = words_of(*record);
  record->stage = Stage::started;
  try {
    if (record->timed) {
      record->times.ready_ns = now_ns();
      stream.store_time(&words.started_ns);
    }
    enqueue(stream, *record);
    if (record->timed) {
      stream.store_time(&words.ended_ns);
    }
  } catch (...) {
    fail(record, std::make_shared<Cause>(std::current_exception()), true);
  }
  stream.store(&words.streamed, 1);
  record->channel = channel;
  ++channel->in_flight;
  watch(record, {&words.streamed, 1});
  if (record->updates.empty()) {
    record->show({&words.streamed, 1});
  }
  set_eager(*record,
            !record->callbacks.empty() || record->resume_at != nullptr || record->sends_messages);
  if (const RecordPtr next = std::exchange(record->next_in_stream, nullptr);
      next && --next->unmet == 0) {
    unblocked_.push_back(next);
  }
  return true;
}

void Engine::run_on_host(const RecordPtr& record) {
  Lock lock(mutex_);
  if (record->stage != Stage::ready || doom_) {
    return;
  }
  record->stage = Stage::started;
  std::function<void()> function = std::move(record->work.as<HostWork>()->function);
  record->work = BarrierWork{};
  lock.unlock();

  CausePtr cause;
  const std::int64_t started_ns = now_ns();
  try {
    function();
  } catch (...) {
    cause = std::make_shared<Cause>(std::current_exception());
  }
  const std::int64_t ended_ns = now_ns();

  // What it captured goes first, so that whoever waits can count on that. But a last handle would
  // close the device, which would find this task unfinished, so the device is kept open till then.
  const std::shared_ptr<DeviceOwner> owner = device_.owner.lock();
  function = nullptr;
  lock.lock();
  record->times.started_ns = started_ns;
  record->times.ended_ns = ended_ns;
  if (cause) {
    fail(record, cause, false);
  } else {
    finish(record);
  }
  start_ready();
  lock.unlock();
}

bool Engine::call(u64 node) {
  const auto& site =
      *reinterpret_cast<const GraphImage::Site*>(node);  // NOLINT(performance-no-int-to-ptr)
  try {
    const Work& work = *site.image->work(site.node);
    if (const auto* host = work.as<HostWork>()) {
      host->function();
    } else if (const auto* copy = work.as<CopyWork>()) {
      copy_now(copy->to, copy->from);
    } else if (const auto* fill = work.as<FillWork>()) {
      device_.backend->fill(fill->to.address(), fill->to.size, fill->pattern);
    }
    return true;
  } catch (...) {
    const Lock lock(mutex_);
    retire_passed();
    if (const RecordPtr run = site.image->current_run()) {
      fail(run, std::make_shared<Cause>(std::current_exception()), true);
    }
    start_ready();
    return false;
  }
}

/// A graph has reached a node that the host must start.
void Engine::start_node(u64 node) {
  const auto& site =
      *reinterpret_cast<const GraphImage::Site*>(node);  // NOLINT(performance-no-int-to-ptr)
  const RecordPtr run = site.image->current_run();
  site.image->catch_up(*run);
  const RecordPtr record = enlist(*internal_, site.image->work(site.node)->clone());
  record->graph_run = run;
  record->resume_at = site.next;
  unblocked_.push_back(record);
}

}  // namespace ringlane::detail
