#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ringlane::ptx {

/// PTX that defines the executor's `ringlane_entries`. An entry with no symbol does nothing.
std::string entry_table(std::span<const std::string_view> symbols);

}  // namespace ringlane::ptx
