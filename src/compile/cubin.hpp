// Reads a cubin's ELF headers. The driver takes a cubin with no length, and believes what it
// states.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ringlane::detail {

/// The size of the cubin that `bytes` starts with. Throws Error unless it is a 64-bit cubin, and
/// every part that it lists lies within `bytes`.
std::size_t cubin_size(std::string_view bytes);

/// 75 for a cubin that was made from PTX for compute_75, if it says. Throws as cubin_size does.
std::optional<std::uint32_t> virtual_architecture_of(std::string_view bytes);

}  // namespace ringlane::detail
