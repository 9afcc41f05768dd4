#include "hsa/address_space.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <span>

namespace ringlane::hsa {
namespace {

constexpr std::size_t kPageBytes = 4096;

}  // namespace

struct AddressSpace::Block {
  [[nodiscard]] std::uintptr_t end() const { return handle_of(start) + size_bytes; }
  [[nodiscard]] bool holds(const void* address) const {
    return handle_of(start) <= handle_of(address) && handle_of(address) < end();
  }
  [[nodiscard]] std::size_t offset_of(const void* address) const {
    return handle_of(address) - handle_of(start);
  }
  [[nodiscard]] bool is_system() const { return pool == nullptr || pool->owner->is_host(); }

  void allocate_on(Agent& agent, Memory memory) {
    start =
        buffers.emplace(&agent, agent.device().allocate(size_bytes, memory)).first->second.data();
  }

  /// Wraps it the first time.
  Buffer buffer_for(Agent& agent) {
    const std::scoped_lock lock(mutex);
    auto found = buffers.find(&agent);
    if (found == buffers.end()) {
      found = buffers.emplace(&agent, agent.device().wrap(start, size_bytes, pages)).first;
    }
    return found->second;
  }

  /// It must not call Buffer::data(), which keeps the pages pinned until all tasks have ended. By
  /// then the program may have other pages at this address.
  void pin_for(Agent& agent) { buffer_for(agent); }

  const Pool* pool = nullptr;  ///< Null for locked memory.
  void* start = nullptr;
  std::size_t size_bytes = 0;
  std::atomic<void*> user_data = nullptr;  ///< Any thread writes it, for the program.
  std::shared_ptr<void> pages;             ///< Unless the memory is a Buffer's or the program's.
  std::mutex mutex;                        ///< Guards `buffers`.
  std::map<const Agent*, Buffer> buffers;
};

void* AddressSpace::allocate(const Pool& pool, std::size_t size_bytes) {
  require(pool.allocates() && size_bytes <= pool.size_bytes, HSA_STATUS_ERROR_INVALID_ALLOCATION);
  const auto block = std::make_shared<Block>();
  block->pool = &pool;
  block->size_bytes = round_up(size_bytes, kGranuleBytes);

  std::unique_lock pinning(pinning_, std::defer_lock);
  if (block->is_system()) {
    pinning.lock();
    if (pinning_agents_.empty()) {
      // Whole pages, so that pinning them later touches nothing else.
      block->pages = {std::aligned_alloc(kPageBytes, round_up(size_bytes, kPageBytes)), std::free};
      block->start = block->pages.get();
      require(block->start != nullptr, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    } else {
      block->allocate_on(*pinning_agents_.front(),
                         Memory::host);  // Pooled, so much quicker than pinning.
    }
    for (Agent* agent : pinning_agents_) {
      block->pin_for(*agent);
    }
  } else {
    block->allocate_on(*pool.owner, Memory::device);
  }
  const std::scoped_lock lock(mutex_);
  allocated_.emplace(handle_of(block->start), block);
  return block->start;
}

void AddressSpace::free(void* address) {
  std::unique_lock lock(mutex_);
  const auto node = allocated_.extract(handle_of(address));
  lock.unlock();
  require(!node.empty());
}

void AddressSpace::lock(void* address, std::size_t size_bytes) {
  require(size_bytes <= UINTPTR_MAX - handle_of(address));
  if (pool_of(address) != nullptr) {
    return;
  }
  const auto block = std::make_shared<Block>();
  block->start = address;
  block->size_bytes = size_bytes;
  const std::scoped_lock pinning(pinning_);
  for (Agent* agent : pinning_agents_) {
    block->pin_for(*agent);
  }
  const std::scoped_lock lock(mutex_);
  locked_.push_back(block);
}

void AddressSpace::unlock(void* address) {
  BlockPtr last;  // Unpinned after the lock is gone.
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(locked_.rbegin(), locked_.rend(), address, &Block::start);
  if (found != locked_.rend()) {
    last = std::move(*found);
    locked_.erase(std::next(found).base());
  }
}

// Every block is pinned, not only a kernel's arguments, since it may follow pointers to any.
void AddressSpace::share_with(Agent& agent) {
  if (agent.has_full_profile() || !agent.info().capabilities.shared_addresses) {
    return;
  }
  agent.device();  // One that cannot be opened must not be relied on below.
  const std::scoped_lock pinning(pinning_);
  if (std::ranges::find(pinning_agents_, &agent) != pinning_agents_.end()) {
    return;
  }
  const std::shared_ptr<void> page(std::aligned_alloc(kPageBytes, kPageBytes), std::free);
  if (agent.device().wrap(page.get(), kPageBytes, page).data() != page.get()) {
    throw StatusError(HSA_STATUS_ERROR_OUT_OF_RESOURCES,
                      fmt::format("{} does not see the host's memory at the host's addresses; use "
                                  "ringlane's own API",
                                  agent.info().id));
  }
  std::unique_lock lock(mutex_);
  std::vector<BlockPtr> blocks = locked_;
  for (const auto& [start, block] : allocated_) {
    blocks.push_back(block);
  }
  lock.unlock();
  for (const BlockPtr& block : blocks) {
    if (block->is_system()) {
      block->pin_for(agent);
    }
  }
  pinning_agents_.push_back(&agent);
}

/// Of overlapping blocks, the one that reaches furthest.
AddressSpace::BlockPtr AddressSpace::block_at(const void* address) const {
  const std::scoped_lock lock(mutex_);
  const auto next = allocated_.upper_bound(handle_of(address));
  if (next != allocated_.begin() && std::prev(next)->second->holds(address)) {
    return std::prev(next)->second;
  }
  BlockPtr best;
  for (const BlockPtr& block : locked_) {
    if (block->holds(address) && (!best || block->end() > best->end())) {
      best = block;
    }
  }
  return best;
}

std::optional<AddressSpace::Range> AddressSpace::range_at(const void* address) const {
  const BlockPtr block = block_at(address);
  if (!block) {
    return std::nullopt;
  }
  return Range{block->pool, block->start, block->size_bytes, block->user_data.load()};
}

void AddressSpace::set_user_data(const void* start, void* user_data) {
  const BlockPtr block = block_at(start);
  require(block && block->start == start);
  block->user_data.store(user_data);
}

std::size_t AddressSpace::available_bytes(const Agent& agent) const {
  std::size_t available = agent.info().memory_bytes;
  const std::scoped_lock lock(mutex_);
  for (const auto& [start, block] : allocated_) {
    available -= block->pool->owner == &agent ? std::min(available, block->size_bytes) : 0;
  }
  return available;
}

const Pool* AddressSpace::pool_of(const void* address) const {
  const BlockPtr block = block_at(address);
  return block ? block->pool : nullptr;
}

bool AddressSpace::knows(const void* address, std::size_t size_bytes) const {
  const BlockPtr block = block_at(address);
  return block && size_bytes <= block->size_bytes - block->offset_of(address);
}

Buffer AddressSpace::buffer_at(const void* address, Agent& agent) const {
  const BlockPtr block = block_at(address);
  if (!block || !(block->is_system() || block->pool->accessible_from(agent))) {
    throw StatusError(
        HSA_STATUS_ERROR_INVALID_ARGUMENT,
        fmt::format("{} cannot use the address {}; allocate from one of its regions, or "
                    "register the memory",
                    agent.info().id, address));
  }
  const std::size_t offset = block->offset_of(address);
  return block->buffer_for(agent).view(offset, block->size_bytes - offset);
}

/// Empty if the host can touch the range. Refuses one that runs past its allocation.
Buffer AddressSpace::on_device(const void* address, std::size_t size_bytes) const {
  const BlockPtr block = block_at(address);
  if (!block || block->pool == nullptr) {
    return {};
  }
  const std::size_t offset = block->offset_of(address);
  if (size_bytes > block->size_bytes - offset) {
    throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT,
                      fmt::format("the {} bytes at {} run past the end of their allocation",
                                  size_bytes, address));
  }
  return block->pool->host_accessible()
             ? Buffer{}
             : block->buffer_for(*block->pool->owner).view(offset, size_bytes);
}

void AddressSpace::copy(void* to, const void* from, std::size_t size_bytes) const {
  if (size_bytes == 0) {
    return;
  }
  const Buffer target = on_device(to, size_bytes);
  const Buffer source = on_device(from, size_bytes);
  if (target.size_bytes() != 0 && source.size_bytes() != 0) {
    const auto [low, high] = std::minmax({handle_of(to), handle_of(from)});
    if (high - low >= size_bytes) {
      target.copy_from(source);
    } else {  // hsa_ext_amd.h says that a copy succeeds even if it overlaps.
      std::vector<std::byte> bytes(size_bytes);
      source.download(std::span{bytes});
      target.upload(std::span{bytes});
    }
  } else if (target.size_bytes() != 0) {
    target.upload(std::span{static_cast<const std::byte*>(from), size_bytes});
  } else if (source.size_bytes() != 0) {
    source.download(std::span{static_cast<std::byte*>(to), size_bytes});
  } else {
    std::memmove(to, from, size_bytes);
  }
}

void AddressSpace::fill(void* address, std::uint32_t value, std::size_t count) const {
  require(count <= SIZE_MAX / sizeof value && knows(address, count * sizeof value),
          HSA_STATUS_ERROR_INVALID_ALLOCATION);
  if (const Buffer target = on_device(address, count * sizeof value); target.size_bytes() != 0) {
    target.fill(value);
  } else {
    std::fill_n(static_cast<std::uint32_t*>(address), count, value);
  }
}

}  // namespace ringlane::hsa
