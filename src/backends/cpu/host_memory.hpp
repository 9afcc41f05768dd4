// The host's own memory, for the back ends whose host memory needs no driver.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace ringlane::cpu {

[[nodiscard]] std::size_t host_memory_bytes();

/// Aligned to 256 bytes. Throws Error, which names `device`.
[[nodiscard]] void* allocate_on_host(std::size_t size_bytes, std::string_view device);
void release_on_host(void* address) noexcept;

/// The pattern's size divides `size_bytes`.
void fill_pattern(void* to, std::size_t size_bytes, std::span<const std::byte> pattern);

}  // namespace ringlane::cpu
