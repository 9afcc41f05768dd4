#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <ringlane/stream/guarded_buffer.hpp>
#include <vector>

#include "stream/support.hpp"

namespace ringlane::stream {
namespace {

// Before the first array. A multiple of every page size.
constexpr std::size_t kFrontMarginBytes = std::size_t{64} << 10U;
// Address space only. It stops a kernel that skips a few rows of an image as well.
constexpr std::size_t kGuardBytes = std::size_t{16} << 20U;
// Kernels are unlikely to write it. As a float of any size it is tiny, so adding to it shows too.
constexpr std::byte kMarginValue{0xA5};

Buffer allocate_between_guard_pages(const Device& device, std::size_t size_bytes) {
  const std::size_t mapped_bytes = size_bytes + 2 * kGuardBytes;
  const auto lack_room = [&] {
    throw Error(ErrorCode::out_of_memory, fmt::format("cannot allocate {} bytes", size_bytes));
  };
  void* start = mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    lack_room();
  }
  const std::shared_ptr<void> mapping(start,
                                      [mapped_bytes](void* at) { munmap(at, mapped_bytes); });
  std::byte* usable = static_cast<std::byte*>(start) + kGuardBytes;
  if (mprotect(usable, size_bytes, PROT_READ | PROT_WRITE) != 0) {
    lack_room();
  }
  return device.wrap(usable, size_bytes, mapping);
}

/// `bytes` is not empty.
bool is_untouched(std::span<const std::byte> bytes) {
  return bytes[0] == kMarginValue &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

GuardedBuffer::GuardedBuffer(const Device& device, std::span<const std::byte> contents)
    : GuardedBuffer(device, Shape{.array_bytes = contents.size()}) {
  first_.upload(contents);
}

GuardedBuffer::GuardedBuffer(const Device& device, const Shape& shape)
    : stride_bytes_(round_up(shape.array_bytes + shape.margin_bytes, shape.alignment)) {
  const std::size_t size_bytes = kFrontMarginBytes + shape.arrays * stride_bytes_;
  whole_ = device.capabilities().host_memory ? allocate_between_guard_pages(device, size_bytes)
                                             : device.allocate(size_bytes, shape.memory);
  whole_.fill(kMarginValue);
  first_ = whole_.view(kFrontMarginBytes, shape.array_bytes);
  if (whole_.memory() == Memory::host) {
    const std::span<std::byte> arrays = strided().host_span<std::byte>();
    for (std::size_t at = 0; at < arrays.size(); at += stride_bytes_) {
      std::memset(&arrays[at], 0, shape.array_bytes);
    }
  }
}

Buffer GuardedBuffer::strided() const {
  return whole_.view(kFrontMarginBytes, whole_.size_bytes() - kFrontMarginBytes);
}

GuardedBuffer::Damage GuardedBuffer::damage(std::size_t first, std::size_t count) const {
  Damage worst = first == 0 ? damage_at(0, kFrontMarginBytes) : Damage::none;
  for (std::size_t array = first; array < first + count; ++array) {
    worst =
        std::max(worst, damage_at(kFrontMarginBytes + array * stride_bytes_ + first_.size_bytes(),
                                  stride_bytes_ - first_.size_bytes()));
  }
  return worst;
}

GuardedBuffer::Damage GuardedBuffer::damage_at(std::size_t offset_bytes,
                                               std::size_t size_bytes) const {
  const Buffer view = whole_.view(offset_bytes, size_bytes);
  std::vector<std::byte> copy(view.memory() == Memory::host ? 0 : size_bytes);
  if (!copy.empty()) {
    view.download(std::span{copy});
  }
  const std::span<const std::byte> margin = copy.empty() ? view.host_span<std::byte>() : copy;
  if (is_untouched(margin)) {
    return Damage::none;
  }
  // Writes just after one array and just before the next leave the middle alone.
  const std::size_t third = size_bytes / 3;
  return is_untouched(margin.subspan(third, third)) || is_untouched(margin.last(third))
             ? Damage::margin
             : Damage::beyond;
}

}  // namespace ringlane::stream
