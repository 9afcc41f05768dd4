#include "cli/parse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <ringlane/error.hpp>

namespace ringlane::cli {
namespace {

std::string_view without_plus(std::string_view text) {
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <class T, class... Format>
std::errc read_whole(std::string_view text, T& value, Format... format) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, format...);
  return stop == end ? error : std::errc::invalid_argument;
}

/// "255", "0xff" or "1e6", worked out in integers so that nothing is rounded.
std::optional<std::uint64_t> read_magnitude(std::string_view text) {
  std::uint64_t value = 0;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    return read_whole(text.substr(2), value, 16) == std::errc{} ? std::optional(value)
                                                                : std::nullopt;
  }
  const std::vector<std::string_view> parts = split(text, "eE");
  std::uint8_t exponent = 0;
  if (parts.size() > 2 || read_whole(parts[0], value) != std::errc{} ||
      (parts.size() == 2 && read_whole(without_plus(parts[1]), exponent) != std::errc{})) {
    return std::nullopt;
  }
  for (; exponent > 0; --exponent) {
    if (__builtin_mul_overflow(value, 10, &value)) {
      return std::nullopt;
    }
  }
  return value;
}

template <class T>
T parse_integer(std::string_view option, std::string_view text, T min, T max) {
  const bool negative = text.starts_with('-');
  const auto magnitude = read_magnitude(negative ? text.substr(1) : without_plus(text));
  T value = 0;
  if (!magnitude || __builtin_mul_overflow(*magnitude, negative ? -1 : 1, &value) || value < min ||
      value > max) {
    refuse(option, fmt::format("'{}' is not a whole number from {} to {}", text, min, max));
  }
  return value;
}

/// An axis that is left out is `min`.
std::array<std::int64_t, 3> parse_axes(std::string_view option, std::string_view text,
                                       std::int64_t min, std::int64_t max) {
  // "0x10" could be an offset of 16, or of 0 and 10, so only extents may be joined by an x.
  const std::vector<std::string_view> pieces = split(text, min == 0 ? "," : ",xX");
  std::array<std::int64_t, 3> axes{min, min, min};
  if (pieces.size() > axes.size()) {
    refuse(option, fmt::format("'{}' has more than three numbers; write X[,Y,Z]", text));
  }
  for (std::size_t axis = 0; axis < pieces.size(); ++axis) {
    axes[axis] = parse_signed(option, pieces[axis], min, max);
  }
  return axes;
}

}  // namespace

void refuse(std::string_view option, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", option, cause));
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find_first_of(separators);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) {
      return pieces;
    }
    text.remove_prefix(end + 1);
  }
}

std::string_view trim(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(" \t\r\n"));
}

std::uint64_t parse_unsigned(std::string_view option, std::string_view text, std::uint64_t min,
                             std::uint64_t max) {
  return parse_integer(option, trim(text), min, max);
}

std::int64_t parse_signed(std::string_view option, std::string_view text, std::int64_t min,
                          std::int64_t max) {
  return parse_integer(option, trim(text), min, max);
}

template <class T>
T parse_floating(std::string_view option, std::string_view text) {
  T value = 0;
  const std::errc error = read_whole(without_plus(trim(text)), value);
  if (error == std::errc::result_out_of_range) {
    refuse(option, fmt::format("'{}' is outside the range of float{}", text, 8 * sizeof(T)));
  }
  if (error != std::errc{}) {
    refuse(option, fmt::format("'{}' is not a number such as 2.5 or 1e-3", text));
  }
  return value;
}

template float parse_floating<float>(std::string_view, std::string_view);
template double parse_floating<double>(std::string_view, std::string_view);

Dim3 parse_extents(std::string_view option, std::string_view text) {
  const auto [x, y, z] = parse_axes(option, text, 1, std::numeric_limits<std::int32_t>::max());
  return {x, y, z};
}

std::array<std::int64_t, 3> parse_offsets(std::string_view option, std::string_view text) {
  return parse_axes(option, text, 0, std::numeric_limits<std::int64_t>::max());
}

std::vector<std::size_t> parse_shape(std::string_view option, std::string_view text) {
  std::vector<std::size_t> shape;
  for (const std::string_view extent : split(text, "xX,")) {
    shape.push_back(parse_unsigned(option, extent));
  }
  return shape;
}

std::size_t parse_choice(std::string_view option, std::string_view text,
                         const std::vector<std::string_view>& choices) {
  std::string names;
  for (std::size_t index = 0; index < choices.size(); ++index) {
    if (text == choices[index]) {
      return index;
    }
    names += index == 0 ? "" : index + 1 < choices.size() ? ", " : " or ";
    names += choices[index];
  }
  refuse(option, fmt::format("'{}' is not {}", text, names));
}

Path parse_path(std::string_view option, std::string_view text) {
  constexpr std::array kPaths{Path::automatic, Path::resident, Path::launch};
  return kPaths.at(parse_choice(option, text, {"auto", "resident", "launch"}));
}

Timeout parse_timeout(std::string_view option, std::string_view text) {
  // Longer than anyone waits, and short enough that a deadline in nanoseconds cannot overflow.
  constexpr std::chrono::years kLongest{100};
  constexpr std::array<std::pair<std::string_view, double>, 5> kUnits{
      {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"", 1}}};
  text = trim(text);
  const auto [suffix, seconds] =
      *std::ranges::find_if(kUnits, [&](const auto& unit) { return text.ends_with(unit.first); });
  const std::chrono::duration<double> timeout{
      seconds * parse_floating<double>(option, text.substr(0, text.size() - suffix.size()))};
  if (std::isnan(timeout.count()) || timeout.count() < 0) {
    refuse(option, fmt::format("'{}' is not a number of seconds; 0 means no limit", text));
  }
  return timeout.count() == 0 || timeout > kLongest ? kForever
                                                    : std::chrono::ceil<Timeout>(timeout);
}

}  // namespace ringlane::cli
