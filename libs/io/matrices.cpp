#include "io/matrices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>
#include <ringlane/error.hpp>
#include <utility>

#include "io/containers.hpp"
#include "io/file.hpp"
#include "io/npy_header.hpp"

namespace ringlane::io {
namespace {

using linalg::Triangle;

// The most that asymmetry() may give: a few dozen roundings in float32, and in float64 enough for
// a matrix that was printed with 11 digits.
constexpr double kFloat64Asymmetry = 1e-10;
constexpr double kFloat32Asymmetry = 4e-6;

[[noreturn]] void refuse_matrix(const std::string& path, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}': {}", path, cause));
}

/// A pipe can be read only once, so only a regular file is looked into.
bool can_reopen(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool starts_as_npy(const std::string& path) {
  constexpr std::string_view kMagic = "\x93NUMPY";
  std::array<std::byte, kMagic.size()> start{};
  InputFile(path).read(start);
  return std::memcmp(start.data(), kMagic.data(), start.size()) == 0;
}

/// Calls visit(lower, upper, row, column) for each pair of entries that mirror each other.
template <class A, class Visit>
void for_each_pair(A& matrix, Visit visit) {
  constexpr std::size_t kBand = 64;  // Rows at a time, so that the upper entries stay in the cache.
  const std::size_t n = matrix.shape[0];
  with_values(matrix, [&](auto values) {
    for (std::size_t top = 0; top < n; top += kBand) {
      const std::size_t bottom = std::min(top + kBand, n);
      for (std::size_t column = 0; column < bottom; ++column) {
        for (std::size_t row = std::max(top, column + 1); row < bottom; ++row) {
          visit(values[row * n + column], values[column * n + row], row, column);
        }
      }
    }
  });
}

double from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double sign = bits >> 15 == 0 ? 1 : -1;
  if (exponent == 31) {
    return fraction == 0 ? sign * std::numeric_limits<double>::infinity() : std::nan("");
  }
  return sign * std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
}

/// From integers, booleans or float16.
Array widen(const Array& array) {
  Array result = Array::zeros(kFloat64, array.shape);
  const std::span<double> values = result.values<double>();
  const auto copy_as = [&]<class... T>(T...) {
    const auto copy = [&]<class Element>(Element) {
      if (sizeof(Element) == array.dtype.size_bytes) {
        std::ranges::copy(array.values<Element>(), values.begin());
      }
    };
    (copy(T{}), ...);
  };
  if (array.dtype.kind == DType::Kind::floating) {
    std::ranges::transform(array.values<std::uint16_t>(), values.begin(), from_half);
  } else if (array.dtype.kind == DType::Kind::signed_integer) {
    copy_as(std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{});
  } else {
    copy_as(std::uint8_t{}, std::uint16_t{}, std::uint32_t{}, std::uint64_t{});
  }
  return result;
}

}  // namespace

MatrixReader::MatrixReader(std::string path) : path_(std::move(path)) {
  if (can_reopen(path_) && (has_extension(path_, ".npy") || starts_as_npy(path_))) {
    InputFile file(path_);
    const NpyHeader header = read_npy_header(file);
    array_ = {header.dtype, header.shape};
  } else if (has_extension(path_, ".npy")) {
    array_ = read_npy(path_);
  } else {
    market_.emplace(path_);
    array_ = {kFloat64, {market_->rows(), market_->columns()}};
  }
  if (dtype().kind == DType::Kind::complex) {
    refuse_matrix(path_, fmt::format("it is {}; the matrix must be real", to_string(dtype())));
  }
}

Array MatrixReader::read() {
  if (market_) {
    return market_->read();
  }
  Array array = can_reopen(path_) ? read_npy(path_) : array_;
  check_unchanged(array.dtype, array.shape);
  return to_floating(std::move(array));
}

void MatrixReader::check_square() const {
  if (shape().size() != 2 || shape()[0] != shape()[1]) {
    refuse_matrix(path_, fmt::format("it is {}, not a square matrix", format_shape(shape())));
  }
}

void MatrixReader::check_unchanged(DType found_dtype, const Shape& found_shape) const {
  if (found_shape != shape() || found_dtype != dtype()) {
    refuse_matrix(path_, "it changed while it was being read");
  }
}

Array to_floating(Array array) {
  if (array.dtype == kFloat32 || array.dtype == kFloat64) {
    return array;
  }
  return widen(array);
}

std::string format_shape(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t extent : shape) {
    text += fmt::format("{}{}", text.empty() ? "" : " x ", extent);
  }
  return shape.size() >= 2 ? text : shape.empty() ? "a single number" : "a vector of " + text;
}

Flaw worst_asymmetry(const Array& matrix) {
  const std::size_t n = matrix.shape[0];
  std::vector<double> roots(n);
  with_values(matrix, [&](auto values) {
    for (std::size_t i = 0; i < n; ++i) {
      roots[i] = std::sqrt(std::abs(double{values[i * n + i]}));
    }
  });
  Flaw worst;
  for_each_pair(matrix, [&](double lower, double upper, std::size_t row, std::size_t column) {
    if (lower != upper) {
      worst.note(asymmetry(lower, upper, roots[row] * roots[column], row, column));
    }
  });
  return worst;
}

Flaw first_not_finite(const Array& matrix) {
  const std::size_t n = matrix.shape[0];
  Flaw first;
  with_values(matrix, [&](auto values) {
    for (std::size_t row = 0; row < n && first.severity == 0; ++row) {
      const auto line = values.subspan(row * n, row + 1);
      const auto found = std::ranges::find_if(line, [](double x) { return !std::isfinite(x); });
      if (found != line.end()) {
        first = {1, row, static_cast<std::size_t>(found - line.begin()), *found};
      }
    }
  });
  return first;
}

std::optional<linalg::Entry> entry_in(Triangle triangle, const Flaw& flaw) {
  if (flaw.severity == 0) {
    return std::nullopt;
  }
  linalg::Entry entry{std::int64_t(flaw.row), std::int64_t(flaw.column), flaw.value};
  if (triangle == Triangle::upper) {
    std::swap(entry.row, entry.column);
  }
  return entry;
}

void check_asymmetry(const Flaw& worst, const MatrixReader& file, DType dtype) {
  const bool narrow = file.dtype() == kFloat32;
  const bool rounded = narrow || dtype == kFloat32;
  if (worst.severity <= (rounded ? kFloat32Asymmetry : kFloat64Asymmetry)) {
    return;
  }
  const auto as_stored = [narrow](double value) {
    return narrow ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  };
  refuse_matrix(
      file.path(),
      fmt::format("the matrix is not symmetric: entry ({0}, {1}) is {2}, but ({1}, {0}) is {3}, "
                  "counting from 1. To take one triangle regardless, name it (in the command, "
                  "with --triangle lower or upper)",
                  worst.row + 1, worst.column + 1, as_stored(worst.value),
                  as_stored(worst.mirrored)));
}

void mirror(Array& matrix, Triangle triangle) {
  for_each_pair(matrix, [&](auto& lower, auto& upper, std::size_t, std::size_t) {
    lower = upper = triangle == Triangle::lower ? lower : upper;
  });
}

void check_window(const Window& window, std::size_t rows, std::size_t columns) {
  if (window.row > rows || window.height > rows - window.row || window.column > columns ||
      window.width > columns - window.column) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("a window of {} x {} at ({}, {}) lies outside a matrix of {} x {}",
                            window.height, window.width, window.row, window.column, rows, columns));
  }
}

void keep_only(Array& values, const Window& window, Triangle triangle) {
  const auto place_of = [&](std::size_t column) {
    return std::clamp(column, window.column, window.column + window.width) - window.column;
  };
  with_values(values, [&](auto all) {
    for (std::size_t i = 0; i < window.height; ++i) {
      const auto line = all.subspan(i * window.width, window.width);
      const std::size_t diagonal = window.row + i;
      std::ranges::fill(triangle == Triangle::lower ? line.subspan(place_of(diagonal + 1))
                                                    : line.first(place_of(diagonal)),
                        0);
    }
  });
}

void refuse_overflow(const Flaw& entry, const std::string& path) {
  refuse_matrix(path, fmt::format("entry ({}, {}) is {}, too large for float32; use float64",
                                  entry.row + 1, entry.column + 1, entry.value));
}

void refuse_not_finite(const Flaw& entry, const std::string& path) {
  refuse_matrix(path, fmt::format("entry ({}, {}) is {}, counting from 1; all must be finite",
                                  entry.row + 1, entry.column + 1, entry.value));
}

Array convert(Array array, DType dtype, const std::string& path) {
  if (array.dtype == dtype) {
    return array;
  }
  Array result = Array::zeros(dtype, array.shape);
  if (dtype == kFloat64) {
    std::ranges::copy(array.values<float>(), result.values<double>().begin());
    return result;
  }
  const std::size_t columns = count_columns(array.shape);
  const std::span<float> narrow = result.values<float>();
  for (std::size_t index = 0; const double value : array.values<double>()) {
    if (overflows_float32(value)) {
      refuse_overflow({.row = index / columns, .column = index % columns, .value = value}, path);
    }
    narrow[index++] = static_cast<float>(value);
  }
  return result;
}

void check_output_name(const std::string& path) {
  if (const Container* named = container_named(path); named != nullptr && named->name != kNpy) {
    refuse_matrix(path, fmt::format("output is not compressed, archived or in another format ({}); "
                                    "end the name in .npy or .mtx",
                                    named->name));
  }
}

bool names_matrix_market(const std::string& path) {
  return has_extension(path, ".mtx") || has_extension(path, ".mm");
}

}  // namespace ringlane::io
