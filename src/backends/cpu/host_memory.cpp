#include "backends/cpu/host_memory.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <ringlane/error.hpp>

namespace ringlane::cpu {
namespace {

constexpr std::align_val_t kAlignment{256};

}  // namespace

std::size_t host_memory_bytes() {
  static const auto bytes =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return bytes;
}

void* allocate_on_host(std::size_t size_bytes, std::string_view device) {
  const bool too_large = size_bytes > host_memory_bytes();
  void* address = too_large ? nullptr : operator new(size_bytes, kAlignment, std::nothrow);
  if (address == nullptr) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("{}: cannot allocate {} bytes, with {} in all; ask for less{}", device,
                            size_bytes, host_memory_bytes(),
                            too_large ? "" : ", free some, or raise ulimit -v"));
  }
  return address;
}

void release_on_host(void* address) noexcept { operator delete(address, kAlignment); }

void fill_pattern(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) {
  auto* bytes = static_cast<std::byte*>(to);
  if (pattern.size() == 1) {
    std::fill_n(bytes, size_bytes, pattern[0]);
    return;
  }
  std::size_t filled = std::min(pattern.size(), size_bytes);
  std::copy_n(pattern.data(), filled, bytes);
  for (; filled < size_bytes; filled *= 2) {
    std::memcpy(bytes + filled, bytes, std::min(filled, size_bytes - filled));
  }
}

}  // namespace ringlane::cpu
