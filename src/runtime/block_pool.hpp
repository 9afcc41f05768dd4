#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <ringlane/buffer.hpp>
#include <vector>

namespace ringlane::detail {

class Allocator {
 public:
  /// Aligned to 256 bytes. Host memory has the same address for the host and for kernels.
  virtual void* allocate(std::size_t size_bytes, Memory memory) = 0;
  virtual void release(void* address, std::size_t size_bytes, Memory memory) noexcept = 0;

 protected:
  ~Allocator() = default;
};

class BlockPool;

/// Memory from a BlockPool, which must outlive it.
class Block {
 public:
  template <class T = std::byte>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(address_.get());
  }
  explicit operator bool() const { return address_ != nullptr; }

 private:
  friend class BlockPool;

  struct Release {
    void operator()(void* address) const noexcept;

    BlockPool* pool;
    std::size_t size_bytes;
  };
  std::unique_ptr<void, Release> address_;
};

/// Serves small allocations from chunks that it keeps, since a GPU's driver takes long to allocate,
/// and cannot free while a kernel runs. Thread-safe.
class BlockPool {
 public:
  /// Without `has_chunks`, every block is an allocation of its own.
  BlockPool(Allocator& allocator, Memory memory, bool has_chunks = true)
      : allocator_(allocator), memory_(memory), has_chunks_(has_chunks) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  /// Aligned to 256 bytes if it is that large, and otherwise to 64.
  Block allocate(std::size_t size_bytes);
  /// Only of host memory.
  Block allocate_zeroed(std::size_t size_bytes);

 private:
  friend class Block;

  static constexpr unsigned kSmallestLog2 = 6;
  static constexpr unsigned kLargestLog2 = 20;
  static constexpr std::size_t kLargestBytes = std::size_t{1} << kLargestLog2;
  static constexpr std::size_t kChunkBytes = 4 * kLargestBytes;

  [[nodiscard]] bool pools(std::size_t size) const { return has_chunks_ && size <= kLargestBytes; }
  static unsigned class_of(std::size_t size_bytes);
  void* take(unsigned size_class);

  Allocator& allocator_;
  Memory memory_;
  bool has_chunks_;
  std::mutex mutex_;
  std::vector<std::byte*> chunks_;
  std::size_t used_bytes_ = kChunkBytes;  // Of the last chunk.
  std::array<std::vector<void*>, kLargestLog2 + 1> free_;
};

}  // namespace ringlane::detail
