#include "runtime/reclaimer.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {

void Resource::add_first_use(StreamTimeline& stream) const {
  if (whole != nullptr) {
    return whole->add_use(stream);
  }
  std::shared_ptr<Timeline> replaced;  // Destroyed after the lock is released.
  {
    const std::scoped_lock lock(lock_);
    for (StreamUse& use : stream_uses_) {
      if (const StreamTimeline* user = use.stream.load(std::memory_order_relaxed);
          user == nullptr || user->is_retired()) {
        replaced = std::exchange(use.owner, stream.shared_from_this());
        use.value.store(stream.stream().tail(), std::memory_order_relaxed);
        use.stream.store(&stream, std::memory_order_relaxed);
        return;
      }
    }
  }
  add_use(stream.tail());
}

void Resource::add_use(Timepoint task) const {
  if (whole != nullptr) {
    return whole->add_use(std::move(task));
  }
  const std::scoped_lock lock(lock_);
  if (!other_uses_.empty() && other_uses_.back().timeline == task.timeline) {
    other_uses_.back().value = std::max(other_uses_.back().value, task.value);
    return;
  }
  push_and_prune(other_uses_, std::move(task), std::mem_fn(&Timepoint::is_over));
}

std::vector<Timepoint> Resource::uses() const {
  std::vector<Timepoint> uses;
  const std::scoped_lock lock(lock_);
  for (const StreamUse& use : stream_uses_) {
    if (Timepoint point{use.owner, use.value.load(std::memory_order_relaxed)}; !point.is_over()) {
      uses.push_back(std::move(point));
    }
  }
  std::erase_if(other_uses_, std::mem_fn(&Timepoint::is_over));
  uses.insert(uses.end(), other_uses_.begin(), other_uses_.end());
  return uses;
}

Timepoint Resource::idle_stream_tail() const {
  const std::scoped_lock lock(lock_);
  for (const StreamUse& use : stream_uses_) {
    if (StreamTimeline* stream = use.stream.load(std::memory_order_relaxed);
        stream != nullptr && !stream->is_retired()) {
      if (Timepoint tail = stream->tail(); tail.is_over()) {
        return tail;
      }
    }
  }
  return {};
}

void reclaim(Resource* resource) {
  const std::shared_ptr<DeviceState> device = resource->device_;
  if (device->fork_guard.is_forked()) {
    return;  // Its locks may be held by threads that this process does not have.
  }
  if (!device->reclaimer.add(std::unique_ptr<Resource>(resource))) {
    return;
  }
  if (device->is_closed.load()) {
    device->reclaimer.sweep();
  } else {
    device->progress.request_maintenance();
  }
}

bool Reclaimer::add(std::unique_ptr<Resource> resource) {
  std::vector<Timepoint> uses = resource->uses();
  const bool is_exposed = resource->is_exposed();
  if (uses.empty() && !is_exposed && !keeps_everything_.load()) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  deferred_.push_back({std::move(resource), std::move(uses), is_exposed ? now_ns() : kNever});
  return true;
}

bool Reclaimer::sweep() {
  if (keeps_everything_.load()) {
    return false;
  }
  const std::scoped_lock sweeping(sweep_mutex_);
  std::vector<Deferred> kept;
  // Deleting one resource can add others, such as a graph's buffers.
  for (bool deleted = true; deleted;) {
    std::unique_lock lock(mutex_);
    std::vector<Deferred> candidates = std::exchange(deferred_, {});
    lock.unlock();
    deleted = false;
    for (Deferred& candidate : candidates) {
      if (const std::int64_t until_ns = std::exchange(candidate.exposed_until_ns, kNever);
          until_ns != kNever) {
        const Resource& resource = *candidate.resource;
        for (const std::shared_ptr<QueueState>& queue : resource.device().queues()) {
          queue->list_memory_users(resource.exposed_ns_.load(), until_ns, candidate.uses);
        }
      }
      while (!candidate.uses.empty() && candidate.uses.back().poll()) {
        candidate.uses.pop_back();
      }
      if (candidate.uses.empty() && !keeps_everything_.load()) {
        deleted = true;
      } else {
        kept.push_back(std::move(candidate));
      }
    }
  }
  const std::scoped_lock lock(mutex_);
  std::ranges::move(kept, std::back_inserter(deferred_));
  return !deferred_.empty();
}

}  // namespace ringlane::detail
