#include "backends/cpu/hosted.hpp"

#include <fmt/core.h>
#include <unistd.h>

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

void* HostedBackend::allocate_on_host(std::size_t size_bytes) const {
  const bool too_large = size_bytes > host_memory_bytes();
  void* address = too_large ? nullptr : operator new(size_bytes, kAlignment, std::nothrow);
  if (address == nullptr) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("{}: cannot allocate {} bytes, with {} in all; ask for less{}",
                            info_.id, size_bytes, host_memory_bytes(),
                            too_large ? "" : ", free some, or raise ulimit -v"));
  }
  return address;
}

void HostedBackend::release_on_host(void* address) noexcept {
  operator delete(address, kAlignment);
}

}  // namespace ringlane::cpu
