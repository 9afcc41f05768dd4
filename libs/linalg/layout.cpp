#include "linalg/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <ringlane/error.hpp>
#include <utility>

namespace ringlane::linalg {
namespace {

// Holds the product of any two sizes.
__extension__ using Wide = __int128;

// What BLAS takes, and the kernels for all but addresses.
constexpr std::int64_t kMaxExtent = std::numeric_limits<std::int32_t>::max();

[[noreturn]] void refuse(std::string_view name, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", name, cause));
}

void check_extent(std::string_view name, std::string_view field, std::int64_t value) {
  if (value < 0 || value > kMaxExtent) {
    refuse(name, fmt::format("{} is {}; it must be from 0 to {}", field, value, kMaxExtent));
  }
}

void check_bytes(const Buffer& buffer, std::string_view name, Wide count,
                 std::size_t element_bytes) {
  if (count * element_bytes > buffer.size_bytes()) {
    refuse(name, fmt::format("it needs {} bytes, but its buffer has {}", count * element_bytes,
                             buffer.size_bytes()));
  }
  if (count > 0 && std::bit_cast<std::uintptr_t>(buffer.data()) % element_bytes != 0) {
    refuse(name, fmt::format("its buffer must start at a multiple of {} bytes", element_bytes));
  }
}

}  // namespace

Matrix checked(Matrix matrix, std::string_view name) {
  check_extent(name, "rows", matrix.rows);
  check_extent(name, "columns", matrix.columns);
  check_extent(name, "leading_dimension", matrix.leading_dimension);
  check_extent(name, "batch", matrix.batch);
  const bool by_rows = matrix.order == Order::row_major;
  const std::int64_t lines = by_rows ? matrix.rows : matrix.columns;
  const std::int64_t length = by_rows ? matrix.columns : matrix.rows;
  std::int64_t& pitch = matrix.leading_dimension;
  std::int64_t& stride = matrix.batch_stride;
  pitch = pitch == 0 ? length : pitch;
  stride = stride == 0 ? pitch * lines : stride;
  if (pitch < length) {
    refuse(name, fmt::format("leading_dimension is {}, but a {} has {} entries", pitch,
                             by_rows ? "row" : "column", length));
  }
  if (is_empty(matrix)) {
    return matrix;
  }
  const std::int64_t span = (lines - 1) * pitch + length;
  const Wide last_start = Wide{stride} * (matrix.batch - 1);
  const bool side_by_side = stride >= length && last_start + length <= pitch;
  if (matrix.batch > 1 && stride < span && !side_by_side) {
    refuse(name, fmt::format("batch_stride is {}, but each matrix spans {} entries", stride, span));
  }
  check_bytes(matrix.buffer, name, last_start + span, size_of(matrix.scalar));
  return matrix;
}

void check_room(const Buffer& buffer, std::string_view name, std::size_t count,
                std::size_t element_bytes) {
  check_bytes(buffer, name, count, element_bytes);
}

void check_scalar(const Device& device, Scalar scalar, std::string_view user) {
  if (scalar == Scalar::float64 && !device.capabilities().float64) {
    throw Error(ErrorCode::unsupported,
                fmt::format("{}: {} has no float64; use float32, or another device", user,
                            device.info().id));
  }
}

Matrix transposed(Matrix matrix) {
  std::swap(matrix.rows, matrix.columns);
  matrix.order = matrix.order == Order::row_major ? Order::column_major : Order::row_major;
  return matrix;
}

Matrix as_lower(const Matrix& matrix, Triangle triangle) {
  return triangle == Triangle::lower ? matrix : transposed(matrix);
}

abi::Strides strides(const Matrix& matrix) {
  const bool by_rows = matrix.order == Order::row_major;
  return {.origin = 0,
          .batch = matrix.batch_stride,
          .row = by_rows ? matrix.leading_dimension : 1,
          .column = by_rows ? 1 : matrix.leading_dimension};
}

abi::Strides strides(const Block& block) {
  abi::Strides result =
      strides(Matrix{.order = block.order, .leading_dimension = block.leading_dimension});
  result.origin = block.offset;
  return result;
}

abi::Strides upside_down(abi::Strides strides, std::int64_t rows) {
  strides.origin += (rows - 1) * strides.row;
  strides.row = -strides.row;
  return strides;
}

abi::Strides transposed(abi::Strides strides) {
  std::swap(strides.row, strides.column);
  return strides;
}

}  // namespace ringlane::linalg
