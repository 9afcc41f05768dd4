// The global address space: every allocation, pinning and module variable.
#pragma once

#include <optional>

#include "common.hpp"

namespace simulator {

struct Range {
  enum class Kind : u8 { device, variable, managed, host, pinning };

  u64 address = 0;
  u64 size_bytes = 0;
  Kind kind = Kind::device;
  bool read_only = false;
  /// Where the contents are. The host faults if it touches device memory at `address`.
  std::byte* bytes = nullptr;

  [[nodiscard]] bool is_host_visible() const { return kind >= Kind::managed; }
  [[nodiscard]] bool holds(u64 start, u64 size) const {
    return start - address < size_bytes && size <= size_bytes - (start - address);
  }
  [[nodiscard]] std::byte* at(u64 place) const { return bytes + (place - address); }
};

/// Keeps a range in the address space.
class Mapping {
 public:
  /// New memory, full of garbage.
  Mapping(Range::Kind kind, u64 size_bytes);
  /// Pins the host's memory.
  Mapping(void* memory, u64 size_bytes, bool read_only);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  Range range;
};

/// A range that overlaps these bytes.
std::optional<Range> find_range(u64 address, u64 size_bytes = 1);

/// The same through a cache, for the device's thread alone. Empty if there is none.
const Range& cached_range(u64 address);

}  // namespace simulator
