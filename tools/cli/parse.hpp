// Values typed on the command line. Each function takes all of `text` or throws Error, in which
// `option` says where the text came from.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <ringlane/launch.hpp>
#include <ringlane/time.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::cli {

/// Throws Error with ErrorCode::invalid_argument: "OPTION: CAUSE".
[[noreturn]] void refuse(std::string_view option, std::string_view cause);

/// The pieces of `text` between any of `separators`, empty ones included.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Without the white space around it.
std::string_view trim(std::string_view text);

/// Decimal, or hexadecimal after "0x". Also "1e6", where that is a whole number.
std::uint64_t parse_unsigned(std::string_view option, std::string_view text, std::uint64_t min = 0,
                             std::uint64_t max = std::numeric_limits<std::uint64_t>::max());
std::int64_t parse_signed(std::string_view option, std::string_view text, std::int64_t min,
                          std::int64_t max);

/// The nearest float or double. Refuses a finite number that would become infinite or zero.
template <class T>
T parse_floating(std::string_view option, std::string_view text);

/// "X[,Y,Z]" or "XxYxZ", each at least 1.
Dim3 parse_extents(std::string_view option, std::string_view text);

/// "X[,Y,Z]", each at least 0.
std::array<std::int64_t, 3> parse_offsets(std::string_view option, std::string_view text);

/// "64x64" or "64,64".
std::vector<std::size_t> parse_shape(std::string_view option, std::string_view text);

/// The place of `text` among `choices`.
std::size_t parse_choice(std::string_view option, std::string_view text,
                         const std::vector<std::string_view>& choices);

/// "auto", "resident" or "launch".
Path parse_path(std::string_view option, std::string_view text);

/// Seconds, or a number that ends in s, ms, us or ns. "0" and "inf" give kForever.
Timeout parse_timeout(std::string_view option, std::string_view text);

}  // namespace ringlane::cli
