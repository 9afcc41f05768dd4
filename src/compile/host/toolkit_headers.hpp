// Most headers of NVIDIA's toolkit cannot be compiled for the CPU, and give hundreds of errors.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ringlane::host {

/// If the first error in a compiler's log comes from such a header, or from its absence: one
/// sentence that names it, with the way out.
std::optional<std::string> explain_toolkit_header(std::string_view log, std::string_view source);

}  // namespace ringlane::host
