#include "cli/guarded_buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <new>
#include <vector>

namespace ringlane::cli {
namespace {

// More than a spare block of 1,024 threads usually touches, and a multiple of every page size.
constexpr std::size_t kMarginBytes = std::size_t{64} << 10;
// Address space only. It stops a kernel that skips a few rows of an image as well.
constexpr std::size_t kGuardBytes = std::size_t{16} << 20;
// As an integer or a float, a number that kernels are unlikely to write.
constexpr std::byte kMarginValue{0x5a};

std::array<Buffer, 2> margins(const Buffer& whole) {
  return {whole.view(0, kMarginBytes), whole.view(whole.size_bytes() - kMarginBytes, kMarginBytes)};
}

}  // namespace

GuardedBuffer::GuardedBuffer(const Device& device, std::span<const std::byte> contents) {
  const std::size_t size_bytes = contents.size() + 2 * kMarginBytes;
  if (device.capabilities().host_memory) {
    const std::size_t mapped_bytes = size_bytes + 2 * kGuardBytes;
    void* start = mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw std::bad_alloc();
    }
    mapping_.reset(start, [mapped_bytes](void* mapping) { munmap(mapping, mapped_bytes); });
    std::byte* usable = static_cast<std::byte*>(start) + kGuardBytes;
    if (mprotect(usable, size_bytes, PROT_READ | PROT_WRITE) != 0) {
      throw std::bad_alloc();
    }
    with_margins_ = device.wrap(usable, size_bytes);
  } else {
    with_margins_ = device.allocate(size_bytes);
  }
  for (const Buffer& margin : margins(with_margins_)) {
    margin.fill(kMarginValue);
  }
  buffer_ = with_margins_.view(kMarginBytes, contents.size());
  buffer_.upload(contents);
}

bool GuardedBuffer::margins_intact() const {
  return std::ranges::all_of(margins(with_margins_), [](const Buffer& margin) {
    std::vector<std::byte> bytes(kMarginBytes);
    margin.download(std::span{bytes});
    return bytes == std::vector(kMarginBytes, kMarginValue);
  });
}

}  // namespace ringlane::cli
