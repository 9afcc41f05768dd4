#include "runtime/block_pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ringlane::detail {

Block::~Block() {
  if (address_ != nullptr) {
    pool_->release(address_, size_bytes_);
  }
}

BlockPool::~BlockPool() {
  for (std::byte* chunk : chunks_) {
    allocator_.release(chunk, kChunkBytes, memory_);
  }
}

bool BlockPool::pools(std::size_t size_bytes) const {
  return has_chunks_ && size_bytes <= std::size_t{1} << kLargestLog2;
}

unsigned BlockPool::class_of(std::size_t size_bytes) {
  return std::max<unsigned>(kSmallestLog2, std::countr_zero(std::bit_ceil(size_bytes)));
}

Block BlockPool::allocate(std::size_t size_bytes) {
  Block block;
  block.pool_ = this;
  block.size_bytes_ = size_bytes;
  if (!pools(size_bytes)) {
    block.address_ = allocator_.allocate(size_bytes, memory_);
    return block;
  }
  const unsigned size_class = class_of(size_bytes);
  const std::scoped_lock lock(mutex_);
  if (std::vector<void*>& free = free_[size_class]; !free.empty()) {
    block.address_ = free.back();
    free.pop_back();
  } else {
    block.address_ = carve(std::size_t{1} << size_class);
  }
  return block;
}

Block BlockPool::allocate_zeroed(std::size_t size_bytes) {
  Block block = allocate(size_bytes);
  std::memset(block.address_, 0, size_bytes);
  return block;
}

void* BlockPool::carve(std::size_t size_bytes) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t alignment = std::min(size_bytes, kAlignment);
  std::size_t offset = (used_bytes_ + alignment - 1) / alignment * alignment;
  if (offset + size_bytes > kChunkBytes) {
    chunks_.push_back(static_cast<std::byte*>(allocator_.allocate(kChunkBytes, memory_)));
    offset = 0;
  }
  used_bytes_ = offset + size_bytes;
  return chunks_.back() + offset;
}

void BlockPool::release(void* address, std::size_t size_bytes) noexcept {
  if (!pools(size_bytes)) {
    allocator_.release(address, size_bytes, memory_);
    return;
  }
  const std::scoped_lock lock(mutex_);
  free_[class_of(size_bytes)].push_back(address);
}

}  // namespace ringlane::detail
