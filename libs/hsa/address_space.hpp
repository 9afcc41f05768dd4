#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/buffer.hpp>
#include <vector>

#include "base/integers.hpp"
#include "hsa/agent.hpp"

namespace ringlane::hsa {

/// The alignment of every allocation, and the multiple of its size.
inline constexpr std::size_t kGranuleBytes = 256;

/// HSA's bare addresses, and the Buffers behind them. Thread-safe.
class AddressSpace {
 public:
  /// An allocation, or a range that is locked.
  struct Range {
    const Pool* pool = nullptr;  ///< Null for locked memory.
    void* start = nullptr;
    std::size_t size_bytes = 0;
    void* user_data = nullptr;
  };

  void* allocate(const Pool& pool, std::size_t size_bytes);
  /// Refuses what allocate() did not give.
  void free(void* address);

  /// Lets kernels use the program's own memory, until as many calls of unlock().
  void lock(void* address, std::size_t size_bytes);
  void unlock(void* address);

  /// Pins system memory for the agent's kernels, now and from now on.
  void share_with(Agent& agent);

  /// The range that holds `address`, if any.
  [[nodiscard]] std::optional<Range> range_at(const void* address) const;
  /// Refuses an address that starts no range.
  void set_user_data(const void* start, void* user_data);
  /// The agent's memory, less what was allocated from its pools.
  [[nodiscard]] std::size_t available_bytes(const Agent& agent) const;

  /// The pool that `address` was allocated from, or null.
  [[nodiscard]] const Pool* pool_of(const void* address) const;
  /// Whether the range lies in one allocation or one locked range.
  [[nodiscard]] bool knows(const void* address, std::size_t size_bytes) const;
  /// From `address` to the end of its block, for a device that does not share addresses.
  Buffer buffer_at(const void* address, Agent& agent) const;

  /// These block. Memory that it does not know is the host's.
  void copy(void* to, const void* from, std::size_t size_bytes) const;
  void fill(void* address, std::uint32_t value, std::size_t count) const;

 private:
  struct Block;
  using BlockPtr = std::shared_ptr<Block>;

  [[nodiscard]] BlockPtr block_at(const void* address) const;
  [[nodiscard]] Buffer on_device(const void* address, std::size_t size_bytes) const;

  /// Held while pinning, which can take long, so that lookups need not wait for it.
  std::mutex pinning_;
  std::vector<Agent*> pinning_agents_;  // Those that have had a queue, and see only pinned memory.

  mutable std::mutex mutex_;  // Guards the two below. Taken after pinning_.
  std::map<std::uintptr_t, BlockPtr> allocated_;
  std::vector<BlockPtr> locked_;  // They may overlap.
};

}  // namespace ringlane::hsa
