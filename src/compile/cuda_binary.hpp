// Plain cubins and fatbins. The driver takes them with no length, and believes what they state.
#pragma once

#include <string_view>

namespace ringlane::detail {

/// Whether the bytes start as a fatbin or an ELF file does.
bool looks_like_cuda_binary(std::string_view bytes);

/// Throws Error unless the bytes are a cubin or a fatbin that holds every part that it lists.
void check_cuda_binary(std::string_view bytes);

}  // namespace ringlane::detail
