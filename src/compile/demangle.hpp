#pragma once

#include <optional>
#include <string>

namespace ringlane::detail {

/// The C++ spelling of a mangled symbol. Gives nothing if it is not mangled, or if the spelling is
/// over 256 KiB: a symbol refers back to its own parts, so a short one can spell out terabytes.
std::optional<std::string> demangle(const std::string& symbol);

}  // namespace ringlane::detail
