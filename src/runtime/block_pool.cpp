#include "runtime/block_pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/integers.hpp"

namespace ringlane::detail {

BlockPool::~BlockPool() {
  for (std::byte* chunk : chunks_) {
    allocator_.release(chunk, kChunkBytes, memory_);
  }
}

unsigned BlockPool::class_of(std::size_t size_bytes) {
  return std::max<unsigned>(kSmallestLog2, std::countr_zero(std::bit_ceil(size_bytes)));
}

Block BlockPool::allocate(std::size_t size_bytes) {
  Block block;
  block.address_ = {
      pools(size_bytes) ? take(class_of(size_bytes)) : allocator_.allocate(size_bytes, memory_),
      {this, size_bytes}};
  return block;
}

Block BlockPool::allocate_zeroed(std::size_t size_bytes) {
  Block block = allocate(size_bytes);
  std::memset(block.as<void>(), 0, size_bytes);
  return block;
}

void* BlockPool::take(unsigned size_class) {
  constexpr std::size_t kAlignment = 256;
  const std::scoped_lock lock(mutex_);
  if (std::vector<void*>& free = free_[size_class]; !free.empty()) {
    void* const address = free.back();
    free.pop_back();
    return address;
  }
  const std::size_t size_bytes = std::size_t{1} << size_class;
  const std::size_t alignment = std::min(size_bytes, kAlignment);
  std::size_t offset = round_up(used_bytes_, alignment);
  if (offset + size_bytes > kChunkBytes) {
    chunks_.push_back(static_cast<std::byte*>(allocator_.allocate(kChunkBytes, memory_)));
    offset = 0;
  }
  used_bytes_ = offset + size_bytes;
  return chunks_.back() + offset;
}

void Block::Release::operator()(void* address) const noexcept {
  if (!pool->pools(size_bytes)) {
    return pool->allocator_.release(address, size_bytes, pool->memory_);
  }
  const std::scoped_lock lock(pool->mutex_);
  pool->free_[BlockPool::class_of(size_bytes)].push_back(address);
}

}  // namespace ringlane::detail
