#include "runtime/graveyard.hpp"

#include <algorithm>

#include "runtime/device_state.hpp"

namespace ringlane::detail {

void bury(Resource* resource) {
  const std::shared_ptr<DeviceState> device = resource->device_;
  if (device->graveyard.bury(std::unique_ptr<Resource>(resource))) {
    device->dispatcher_bell.ring();
  }
}

u64 Graveyard::enrol(const std::shared_ptr<Ring>& ring) {
  constexpr u64 kMarks = 63;  // So that no set of queues looks like Resource::kAnyone.
  const std::scoped_lock lock(mutex_);
  rings_.push_back({ring, u64{1} << enrolled_++ % kMarks});
  return rings_.back().bit;
}

void Graveyard::strike(const Ring& ring) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(rings_, [&](const Enrolled& enrolled) { return enrolled.ring.get() == &ring; });
}

bool Graveyard::is_due(Grave& grave) const {
  while (!grave.tails.empty() &&
         !grave.tails.back().first->outstanding(grave.tails.back().second)) {
    grave.tails.pop_back();
  }
  return closed_ || (grave.tails.empty() && serials.oldest.load() >= grave.serial);
}

bool Graveyard::bury(std::unique_ptr<Resource> resource) {
  const u64 users = resource->users_.load(std::memory_order_relaxed);
  // Declared before the lock, since deleting one resource can bury another.
  Grave grave{std::move(resource), {}, users == Resource::kAnyone ? serials.next.load() : 0};
  const std::scoped_lock lock(mutex_);
  for (const Enrolled& enrolled : rings_) {
    if ((users & enrolled.bit) != 0) {
      grave.tails.emplace_back(enrolled.ring, enrolled.ring->tail());
    }
  }
  if (is_due(grave)) {
    return false;
  }
  graves_.push_back(std::move(grave));
  return true;
}

bool Graveyard::sweep() {
  const std::scoped_lock turn(sweep_mutex_);
  std::vector<Grave> due;
  const std::scoped_lock lock(mutex_);
  const auto gone = std::ranges::partition(graves_, [&](Grave& grave) { return !is_due(grave); });
  std::ranges::move(gone, std::back_inserter(due));
  graves_.erase(gone.begin(), gone.end());
  return !graves_.empty();
}

void Graveyard::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    rings_.clear();
  }
  sweep();
}

}  // namespace ringlane::detail
