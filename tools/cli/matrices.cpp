#include "cli/matrices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>
#include <utility>

#include "cli/parse.hpp"
#include "io/file.hpp"
#include "io/npy_header.hpp"

namespace ringlane::cli {
namespace {

using linalg::Triangle;

// How far the triangles may differ, as a part of the largest entry.
constexpr double kFloat64Asymmetry = 1e-10;
constexpr double kFloat32Asymmetry = 1e-6;

std::string in_quotes(const std::string& path) { return fmt::format("'{}'", path); }

/// A pipe can be read only once, so only a regular file is looked into.
bool can_reopen(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool starts_as_npy(const std::string& path) {
  constexpr std::string_view kMagic = "\x93NUMPY";
  std::array<std::byte, kMagic.size()> start{};
  io::InputFile(path).read(start);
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
io::Array widen(const io::Array& array) {
  io::Array result = io::Array::zeros(io::kFloat64, array.shape);
  const std::span<double> values = result.values<double>();
  const auto copy_as = [&]<class... T>(T...) {
    const auto copy = [&]<class Element>(Element) {
      if (sizeof(Element) == array.dtype.size_bytes) {
        std::ranges::copy(array.values<Element>(), values.begin());
      }
    };
    (copy(T{}), ...);
  };
  if (array.dtype.kind == io::DType::Kind::floating) {
    std::ranges::transform(array.values<std::uint16_t>(), values.begin(), from_half);
  } else if (array.dtype.kind == io::DType::Kind::signed_integer) {
    copy_as(std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{});
  } else {
    copy_as(std::uint8_t{}, std::uint16_t{}, std::uint32_t{}, std::uint64_t{});
  }
  return result;
}

}  // namespace

MatrixFile::MatrixFile(std::string path) : path_(std::move(path)) {
  if (can_reopen(path_) && (io::has_extension(path_, ".npy") || starts_as_npy(path_))) {
    io::InputFile file(path_);
    const io::NpyHeader header = io::read_npy_header(file);
    array_ = {header.dtype, header.shape};
  } else if (io::has_extension(path_, ".npy")) {
    array_ = io::read_npy(path_);
  } else {
    market_.emplace(path_);
    array_ = {io::kFloat64, {market_->rows(), market_->columns()}};
  }
  if (dtype().kind == io::DType::Kind::complex) {
    refuse(in_quotes(path_), fmt::format("it is {}; the matrix must be real", to_string(dtype())));
  }
}

io::Array MatrixFile::read() {
  if (market_) {
    return market_->read();
  }
  io::Array array = can_reopen(path_) ? io::read_npy(path_) : array_;
  check_unchanged(array.dtype, array.shape);
  return to_floating(std::move(array));
}

void MatrixFile::check_unchanged(io::DType found_dtype, const io::Shape& found_shape) const {
  if (found_shape != shape() || found_dtype != dtype()) {
    refuse(in_quotes(path_), "it changed while it was being read");
  }
}

io::Array to_floating(io::Array array) {
  if (array.dtype == io::kFloat32 || array.dtype == io::kFloat64) {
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

double largest_entry(const io::Array& array) {
  double largest = 0;
  with_values(array, [&](auto values) {
    for (const double value : values) {
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    }
  });
  return largest;
}

Flaw worst_asymmetry(const io::Array& matrix) {
  Flaw worst;
  for_each_pair(matrix, [&](double lower, double upper, std::size_t row, std::size_t column) {
    worst.note(asymmetry(lower, upper, row, column));
  });
  return worst;
}

void check_asymmetry(const Flaw& worst, double largest, const MatrixFile& file, io::DType dtype) {
  const bool narrow = file.dtype() == io::kFloat32;
  const bool rounded = narrow || dtype == io::kFloat32;
  if (worst.gravity <= (rounded ? kFloat32Asymmetry : kFloat64Asymmetry) * largest) {
    return;
  }
  const auto as_stored = [narrow](double value) {
    return narrow ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  };
  refuse(in_quotes(file.path()),
         fmt::format("the matrix is not symmetric: entry ({0}, {1}) is {2}, but ({1}, {0}) is {3}, "
                     "counting from 1. To take one triangle regardless, pass --triangle lower or "
                     "upper",
                     worst.row + 1, worst.column + 1, as_stored(worst.value),
                     as_stored(worst.mirrored)));
}

void mirror(io::Array& matrix, Triangle triangle) {
  for_each_pair(matrix, [&](auto& lower, auto& upper, std::size_t, std::size_t) {
    lower = upper = triangle == Triangle::lower ? lower : upper;
  });
}

void keep_only(io::Array& values, const Window& window, Triangle triangle) {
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
  refuse(in_quotes(path),
         fmt::format("entry ({}, {}) is {}, too large for float32; pass --dtype float64",
                     entry.row + 1, entry.column + 1, entry.value));
}

io::Array convert(io::Array array, io::DType dtype, const std::string& path) {
  if (array.dtype == dtype) {
    return array;
  }
  io::Array result = io::Array::zeros(dtype, array.shape);
  if (dtype == io::kFloat64) {
    std::ranges::copy(array.values<float>(), result.values<double>().begin());
    return result;
  }
  const std::size_t columns = io::count_columns(array.shape);
  const std::span<float> narrow = result.values<float>();
  for (std::size_t index = 0; const double value : array.values<double>()) {
    if (overflows_float32(value)) {
      refuse_overflow({.row = index / columns, .column = index % columns, .value = value}, path);
    }
    narrow[index++] = static_cast<float>(value);
  }
  return result;
}

void check_matrix_path(const std::string& path) {
  if (io::has_extension(path, ".gz")) {
    refuse(in_quotes(path), "output is not compressed; end the name in .npy or .mtx");
  }
  io::check_writable(path);
}

bool names_matrix_market(const std::string& path) {
  return io::has_extension(path, ".mtx") || io::has_extension(path, ".mm");
}

void write_matrix(const std::string& path, const io::Array& array) {
  if (names_matrix_market(path)) {
    io::write_matrix_market(path, array);
  } else {
    io::write_npy(path, array);
  }
}

}  // namespace ringlane::cli
