#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/stream/external.hpp>
#include <string>

namespace ringlane::stream::detail {

/// Settles BoardOptions::packet_bytes, and returns how much of a BAR of `bar_bytes` is used. Throws
/// Error, about `name`, if the options do not suit the engine.
std::size_t check_board_options(BoardOptions& options, std::size_t bar_bytes,
                                const std::string& name);

/// What the last of BoardOptions::startup for that register writes, if any does.
std::optional<std::uint32_t> startup_value(const BoardOptions& options, std::size_t offset);

}  // namespace ringlane::stream::detail
