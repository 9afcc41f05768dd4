#include "atmi/program_memory.hpp"

#include <link.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <optional>
#include <ringlane/error.hpp>
#include <sstream>
#include <string>

namespace ringlane::atmi {
namespace {

/// A stack without a limit is taken to have this one.
constexpr rlim_t kMaxStackBytes = rlim_t{1} << 30U;

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

/// A line of /proc/self/maps.
struct Mapping {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::string permissions;
  bool is_heap = false;
  bool is_stack = false;
};

std::vector<Mapping> read_mappings() {
  std::vector<Mapping> mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Mapping& mapping = mappings.emplace_back();
    char dash = 0;
    std::istringstream(line) >> std::hex >> mapping.begin >> dash >> mapping.end >>
        mapping.permissions;
    mapping.is_heap = line.ends_with(" [heap]");
    mapping.is_stack = line.ends_with(" [stack]");
  }
  return mappings;
}

/// The end of the block that holds `address`, by walking glibc's heap from its start: each block
/// follows a word that holds its size and three flags. Empty if the words do not add up.
std::optional<std::uintptr_t> end_of_block(std::uintptr_t address, std::uintptr_t heap_begin,
                                           std::uintptr_t heap_end) {
  constexpr std::size_t kWord = sizeof(std::size_t);
  constexpr std::size_t kFlags = 7;
  for (std::uintptr_t header = heap_begin + kWord; header + kWord <= address;) {
    std::size_t size = 0;
    std::memcpy(&size, reinterpret_cast<const void*>(header), kWord);
    size &= ~kFlags;
    if (size == 0 || size % (2 * kWord) != 0 || size > heap_end - header) {
      break;
    }
    header += size;
    if (address < header) {
      return header;
    }
  }
  return std::nullopt;
}

}  // namespace

ProgramMemory::ProgramMemory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);

  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  for (const Mapping& mapping : read_mappings()) {
    if (mapping.is_heap && heap_begin_ == 0) {
      heap_begin_ = mapping.begin;
    } else if (mapping.is_stack) {
      stack_ = {mapping.end - std::min(limit.rlim_cur, kMaxStackBytes), mapping.end};
    }
  }

  // The executable is the first object, and its segments are in ascending order.
  const auto read_first = [](dl_phdr_info* object, std::size_t /*size*/, void* result) {
    Range& range = *static_cast<Range*>(result);
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_LOAD) {
        const std::uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
        range = {range.begin != 0 ? range.begin : begin, begin + segment.p_memsz};
      }
    }
    return 1;
  };
  dl_iterate_phdr(read_first, &executable_);
}

ProgramMemory::Range ProgramMemory::heap() const {
  return heap_begin_ == 0 ? Range{} : Range{heap_begin_, number_of(sbrk(0))};
}

bool ProgramMemory::contains(const void* address) const {
  const std::uintptr_t number = number_of(address);
  return heap().contains(number) || stack_.contains(number) || executable_.contains(number);
}

/// Neighbours are joined, unless only one is writable.
std::vector<ProgramMemory::Range> ProgramMemory::mapped_ranges() const {
  std::vector<Range> ranges;
  for (const Mapping& mapping : read_mappings()) {
    const bool is_ours =
        mapping.is_heap || stack_.contains(mapping.begin) || executable_.contains(mapping.begin);
    if (!is_ours || !mapping.permissions.starts_with('r')) {
      continue;
    }
    const bool writable = mapping.permissions.starts_with("rw");
    if (!ranges.empty() && ranges.back().end == mapping.begin &&
        ranges.back().writable == writable) {
      ranges.back().end = mapping.end;
    } else {
      ranges.push_back({mapping.begin, mapping.end, writable});
    }
  }
  return ranges;
}

void ProgramMemory::pin(const Device& device) {
  const std::scoped_lock lock(mutex_);
  Pins& pins = pins_[device.info().id];
  // All that the main thread's stack holds for a kernel lies above this call's frame.
  const std::uintptr_t frame = number_of(__builtin_frame_address(0));
  const std::uintptr_t heap_end = heap().end;
  const bool stack_is_pinned = stack_.contains(frame) && frame >= pins.stack_begin;
  if (stack_is_pinned && heap_end == pins.heap_end) {
    return;
  }
  std::vector<Buffer> buffers;
  std::uintptr_t stack_begin = UINTPTR_MAX;
  for (const Range& range : mapped_ranges()) {
    try {
      // Pages that the earlier buffers cover are not pinned again.
      buffers.push_back(device.wrap(reinterpret_cast<void*>(range.begin), range.end - range.begin));
    } catch (const Error& error) {
      if (range.writable) {
        throw Error(error.code(),
                    std::string(error.what()) + "; get kernels' memory from atmi_malloc");
      }
      // Not every GPU can pin read-only pages, and few kernels read the program's constants.
    }
    stack_begin = stack_.contains(range.begin) ? std::min(stack_begin, range.begin) : stack_begin;
  }
  pins = {std::move(buffers), heap_end, stack_begin};
}

std::span<std::byte> ProgramMemory::extent_at(const void* address) const {
  const std::uintptr_t number = number_of(address);
  const auto up_to = [&](std::uintptr_t end) {
    return std::span(static_cast<std::byte*>(const_cast<void*>(address)), end - number);
  };
  if (const Range whole = heap(); whole.contains(number)) {
    return up_to(end_of_block(number, whole.begin, whole.end).value_or(whole.end));
  }
  for (const Range& range : contains(address) ? mapped_ranges() : std::vector<Range>{}) {
    if (range.contains(number)) {
      return up_to(range.end);
    }
  }
  return {};
}

}  // namespace ringlane::atmi
