// Opening and closing the lanes of queues, of their children and of graphs.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/device_state.hpp"

namespace ringlane::detail {

std::shared_ptr<QueueState> Engine::make_queue(QueueOptions options) {
  if (options.timestamps) {
    device_.clock.refresh();  // Times are converted best between samples.
    takes_times_.store(true);
  }
  const Lock lock(mutex_);
  auto queue =
      std::make_shared<QueueState>(device_.shared_from_this(), std::move(options), queue_count_++);
  queue->bit = device_.graveyard.enrol(queue->ring);
  if (queue->options.keep_warm && !doom_) {
    open_ring(*queue);
    ++warm_queues_;
    device_.backend->keep_warm(true);
  }
  queues_.push_back(queue);
  return queue;
}

void Engine::abandon(const std::shared_ptr<QueueState>& queue) {
  {
    const Lock lock(mutex_);
    queue->closing = true;
    if (queue->options.keep_warm && queue->opened) {
      device_.backend->keep_warm(--warm_queues_ != 0);
    }
  }
  device_.dispatcher_bell.ring();
}

void Engine::open_ring(QueueState& queue) {
  if (queue.opened) {
    return;
  }
  if (resident_.free_lanes() == 0) {
    const std::scoped_lock graphs_lock(graphs_mutex_);
    for (const u32 lane : std::exchange(dismissed_lanes_, {})) {
      resident_.release_lane(lane);
    }
  }
  const u32 lane = resident_.acquire_lane();
  try {
    queue.ring->furnish(device_.host_pool, device_.executor_pool, lane);
  } catch (...) {
    resident_.release_lane(lane);
    throw;
  }
  if (queue.options.timestamps && queue.options.ordered) {
    queue.notes.resize(queue.options.capacity_tasks);
  } else if (queue.options.timestamps) {
    queue.occupants.resize(queue.options.capacity_tasks);
  }
  resident_.command(queue.ring->opening(queue.options.priority, queue.options.keep_warm));
  queue.opened = true;
}

void Engine::await_room(QueueState& queue, u64 count) {
  Ring& ring = *queue.ring;
  for (Backoff backoff(device_.shares_cores()); !ring.has_room(ring.tail() + count);) {
    if (const CausePtr cause = doom()) {
      std::rethrow_exception(cause->error);
    }
    if (!queue.notes.empty() && ring.end_of(ring.collected() + 1).passed()) {
      const Lock lock(mutex_);
      collect(queue);
      continue;
    }
    const Milestone room = ring.room();
    backoff.pause(room.word, room.value + count - 1);
  }
}

/// Collects times, and closes the queues that have been abandoned. Returns whether any is closing.
bool Engine::tend_queues() {
  bool closing = false;
  std::erase_if(queues_, [&](const std::shared_ptr<QueueState>& queue) {
    collect(*queue);
    if (!queue->closing) {
      return false;
    }
    const bool closed = close_queue(*queue);
    closing |= !closed;
    return closed;
  });
  return closing;
}

/// Takes the next step, and returns whether that was the last.
bool Engine::close_queue(QueueState& queue) {
  Ring& ring = *queue.ring;
  if (!queue.records.empty() || !queue.ring_records.empty() || ring.outstanding(ring.tail())) {
    return false;
  }
  if (queue.opened) {
    collect(queue);
    if (const auto [position, refusal] = ring.reserve(true); refusal == Ring::Refusal::none) {
      ring.write(position, make_packet(Op::close, protocol::Close{}, abi::kLast));
      resident_.wake();
      queue.opened = false;
    }
    return false;
  }
  if (ring.furnished()) {
    resident_.release_lane(ring.lane());
    ring.strip();
  }
  device_.graveyard.strike(ring);
  std::ranges::move(std::exchange(queue.channels, {}), std::back_inserter(spare_channels_));
  queue.children = nullptr;
  queue.notes = {};
  queue.occupants = {};
  queue.backlog.clear();
  return true;
}

std::shared_ptr<ChildLane> Engine::child_lane(QueueState& queue) {
  const Lock lock(mutex_);
  if (queue.children) {
    return queue.children;
  }
  const u64 capacity = queue.options.capacity_tasks;
  const auto spare = std::ranges::find_if(child_lanes_, [&](const auto& lane) {
    return lane.use_count() == 1 && lane->capacity == capacity;
  });
  if (spare != child_lanes_.end()) {
    return queue.children = *spare;
  }
  auto lane = std::make_shared<ChildLane>();
  lane->memory = device_.executor_pool.allocate_zeroed((capacity + 1) * sizeof(Slot));
  lane->capacity = capacity;
  const abi::ChildRing ring{lane->slots(), capacity, 0, 0};
  device_.backend->copy(lane->ring(), &ring, sizeof ring);
  const protocol::LaneSetup setup{.slots = lane->slots(),
                                  .host_done = nullptr,
                                  .device_done = &lane->ring()->unfinished,
                                  .host_taken = nullptr,
                                  .times = nullptr,
                                  .mask = static_cast<u32>(capacity - 1),
                                  .kind = protocol::LaneKind::children,
                                  .priority = static_cast<u8>(Priority::normal),
                                  .warm = false};
  resident_.command(make_packet(Op::open, protocol::Open{setup, 0, resident_.acquire_lane()}));
  child_lanes_.push_back(lane);
  return queue.children = lane;
}

bool Engine::has_lanes_to_spare() {
  const Lock lock(mutex_);
  const std::scoped_lock graphs_lock(graphs_mutex_);
  return resident_.free_lanes() + dismissed_lanes_.size() > protocol::kMaxLanes * 3 / 4;
}

std::vector<u32> Engine::admit_graph(std::size_t lanes, u64 width) {
  const Lock lock(mutex_);
  const std::scoped_lock graphs_lock(graphs_mutex_);
  if (graph_width_ + width > protocol::kMaxReadyStrands) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("{}: its graphs could have more than {} nodes ready at once; destroy "
                            "some, or order their nodes more",
                            device_.info.id, protocol::kMaxReadyStrands));
  }
  // Lanes pass straight from graph to graph, which saves resetting them.
  while (dismissed_lanes_.size() < lanes) {
    dismissed_lanes_.push_back(resident_.acquire_lane());
  }
  graph_width_ += width;
  std::vector<u32> admitted(dismissed_lanes_.end() - static_cast<std::ptrdiff_t>(lanes),
                            dismissed_lanes_.end());
  dismissed_lanes_.resize(dismissed_lanes_.size() - lanes);
  return admitted;
}

void Engine::dismiss_graph(const std::vector<u32>& lanes, u64 width) {
  const std::scoped_lock lock(graphs_mutex_);
  dismissed_lanes_.insert(dismissed_lanes_.end(), lanes.begin(), lanes.end());
  graph_width_ -= width;
}

}  // namespace ringlane::detail
