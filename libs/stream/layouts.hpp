// Follows types and shapes from a pipeline's source through its stages.
#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <string>

namespace ringlane::stream::detail {

/// Throws Error, about `owner`, unless so many bytes can have that layout.
void check_layout(const Layout& layout, std::size_t bytes, const std::string& owner);

/// The stage whose output is a page's row, or nothing if that is the page. Throws Error if
/// Options::row_stage names none that the host gets.
std::optional<std::size_t> choose_row_stage(const Options& options);

}  // namespace ringlane::stream::detail
