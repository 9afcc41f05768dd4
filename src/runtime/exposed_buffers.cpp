#include "runtime/exposed_buffers.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/device_state.hpp"

namespace ringlane::detail {

BufferState::~BufferState() {
  if (is_exposed()) {
    device().exposed_buffers.remove(*this);
  }
}

void ExposedBuffers::add(const BufferState& buffer) {
  const std::scoped_lock lock(lock_);
  by_address_.emplace(buffer.address, &buffer);
  is_empty_.store(false, std::memory_order_relaxed);
}

void ExposedBuffers::remove(const BufferState& buffer) {
  const std::scoped_lock lock(lock_);
  const auto [first, end] = by_address_.equal_range(buffer.address);
  by_address_.erase(std::find_if(first, end, [&](auto& each) { return each.second == &buffer; }));
  is_empty_.store(by_address_.empty(), std::memory_order_relaxed);
}

ExposedBuffers::Found ExposedBuffers::find(std::span<const std::byte> arguments,
                                           std::span<const BufferState* const> known) {
  Found found;  // Destroyed after the lock is released.
  std::unique_lock lock(lock_, std::defer_lock);
  for (; arguments.size() >= sizeof(void*); arguments = arguments.subspan(sizeof(void*))) {
    const std::byte* word = nullptr;
    std::memcpy(static_cast<void*>(&word), arguments.data(), sizeof word);
    const auto holds = [&](const auto& buffer) { return buffer->holds(word); };
    if (word == nullptr || std::ranges::any_of(known, holds) || std::ranges::any_of(found, holds)) {
      continue;
    }
    if (!lock) {
      lock.lock();
    }
    // The same memory may have been wrapped more than once.
    for (auto each = std::make_reverse_iterator(by_address_.upper_bound(word));
         each != by_address_.rend() && holds(each->second); ++each) {
      if (auto buffer = each->second->weak_from_this().lock()) {
        found.push_back(std::move(buffer));
      }
    }
  }
  return found;
}

void ExposedBuffers::add_to(BoundArguments& arguments) {
  if (!is_empty()) {
    const Found found = find({arguments.bytes.data(), arguments.bytes.size()});
    arguments.resources.insert(arguments.resources.end(), found.begin(), found.end());
  }
}

}  // namespace ringlane::detail
