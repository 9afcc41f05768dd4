// Knowing a buffer by its address, so that a bare pointer orders copies as the Buffer does.
#pragma once

#include <map>

#include "runtime/work.hpp"

namespace ringlane::detail {

/// A device's buffers whose addresses have been given out. Thread-safe.
class ExposedBuffers {
 public:
  using Found = boost::container::small_vector<std::shared_ptr<const BufferState>, 4>;

  void add(const BufferState& buffer);
  void remove(const BufferState& buffer);

  [[nodiscard]] bool is_empty() const { return is_empty_.load(std::memory_order_relaxed); }
  /// Those that an aligned word of a kernel's arguments points into, apart from the `known` ones.
  Found find(std::span<const std::byte> arguments, std::span<const BufferState* const> known = {});
  /// Adds those to the arguments' resources.
  void add_to(BoundArguments& arguments);

 private:
  SpinLock lock_;
  std::multimap<const std::byte*, const BufferState*> by_address_;
  std::atomic<bool> is_empty_{true};
};

}  // namespace ringlane::detail
