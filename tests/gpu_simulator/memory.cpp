#include "memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>

namespace simulator {
namespace {

// Follows each allocation, so that an overrun does not land in the next.
constexpr u64 kGuardBytes = 4096;

std::mutex ranges_mutex;
auto& ranges = *new std::map<u64, Range>;  // The device's thread outlives static destructors.
// Counts removals. Relaxed: the driver's lock orders a removal before the next kernel.
std::atomic<u64> generation = 1;

std::byte* map_pages(u64 size_bytes, int protection) {
  void* pages =
      mmap(nullptr, size_bytes + kGuardBytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(pages);
}

void add_range(const Range& range) {
  const std::lock_guard lock(ranges_mutex);
  ranges[range.address] = range;
}

}  // namespace

Mapping::Mapping(Range::Kind kind, u64 size_bytes) : range{.size_bytes = size_bytes, .kind = kind} {
  range.bytes = map_pages(size_bytes, PROT_READ | PROT_WRITE);
  range.address =
      std::bit_cast<u64>(range.is_host_visible() ? range.bytes : map_pages(size_bytes, PROT_NONE));
  std::fill_n(range.bytes, size_bytes, kGarbage);
  add_range(range);
}

Mapping::Mapping(void* memory, u64 size_bytes, bool read_only)
    : range{std::bit_cast<u64>(memory), size_bytes, Range::Kind::pinning, read_only,
            static_cast<std::byte*>(memory)} {
  add_range(range);
}

Mapping::~Mapping() {
  const std::lock_guard lock(ranges_mutex);
  ranges.erase(range.address);
  generation.fetch_add(1, std::memory_order_relaxed);
  if (range.kind != Range::Kind::pinning) {
    munmap(range.bytes, range.size_bytes + kGuardBytes);
  }
  if (!range.is_host_visible()) {
    munmap(std::bit_cast<void*>(range.address), range.size_bytes + kGuardBytes);
  }
}

std::optional<Range> find_range(u64 address, u64 size_bytes) {
  const std::lock_guard lock(ranges_mutex);
  const auto after = ranges.lower_bound(address + size_bytes);
  if (after == ranges.begin()) {
    return std::nullopt;
  }
  const Range& range = std::prev(after)->second;
  return address < range.address + range.size_bytes ? std::optional(range) : std::nullopt;
}

const Range& cached_range(u64 address) {
  static std::array<std::pair<u64, Range>, 251> cache;
  auto& [seen, range] = cache[address / kGuardBytes % cache.size()];
  const u64 now = generation.load(std::memory_order_relaxed);
  if (seen != now || !range.holds(address, 1)) {
    seen = now;
    range = find_range(address).value_or(Range{});
  }
  return range;
}

}  // namespace simulator
