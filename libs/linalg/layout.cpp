#include "linalg/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <ringlane/error.hpp>
#include <utility>

namespace ringlane::linalg {
namespace {

// Holds the product of any two sizes.
__extension__ using Wide = __int128;

// What BLAS takes, and the kernels for all but addresses.
constexpr std::int64_t kMaxExtent = std::numeric_limits<std::int32_t>::max();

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

void refuse(std::string_view name, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", name, cause));
}

View view_of(const Matrix& matrix) {
  const abi::Strides steps = strides(checked(matrix, "the matrix"));
  return {matrix.buffer, matrix.scalar, matrix.rows,  matrix.columns,
          matrix.batch,  steps.row,     steps.column, steps.batch};
}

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

Matrix checked_lower(const Device& device, const Factor& factor) {
  const Matrix a = checked(factor.matrix, "Cholesky: the matrix");
  if (a.rows != a.columns) {
    refuse("Cholesky", fmt::format("the matrix is {} x {}; it must be square", a.rows, a.columns));
  }
  check_scalar(device, a.scalar, "Cholesky");
  return as_lower(a, factor.triangle);
}

void check_view(const View& view, std::string_view name) {
  check_extent(name, "rows", view.rows);
  check_extent(name, "columns", view.columns);
  check_extent(name, "batch", view.batch);
  if (is_empty(view)) {
    return;
  }
  Wide lowest = view.offset;
  Wide highest = view.offset;
  for (const Wide reach :
       {Wide{view.row_stride} * (view.rows - 1), Wide{view.column_stride} * (view.columns - 1),
        Wide{view.batch_stride} * (view.batch - 1)}) {
    (reach < 0 ? lowest : highest) += reach;
  }
  if (lowest < 0) {
    refuse(name, fmt::format("it starts {} entries before its buffer; raise its offset", -lowest));
  }
  check_bytes(view.buffer, name, highest + 1, size_of(view.scalar));
}

void check_jitter(const JitterOptions& jitter) {
  // More attempts would overflow any shift in float32.
  constexpr int kMaxAttempts = 100;
  if (!std::isfinite(jitter.first) || jitter.first < 0) {
    refuse("Cholesky",
           fmt::format("the first jitter is {}; it must be finite and positive", jitter.first));
  }
  if (jitter.attempts < 0 || jitter.attempts > kMaxAttempts) {
    refuse("Cholesky", fmt::format("jitter cannot make {} attempts; use up to {}", jitter.attempts,
                                   kMaxAttempts));
  }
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

View transposed(View view) {
  std::swap(view.rows, view.columns);
  std::swap(view.row_stride, view.column_stride);
  return view;
}

abi::Strides strides(const View& view) {
  return {view.offset, view.batch_stride, view.row_stride, view.column_stride};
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

View diagonals_of(View view) {
  view.row_stride += view.column_stride;
  view.columns = 1;
  return view;
}

bool is_same(const View& one, const View& other) {
  const auto start = [](const View& view) {
    return std::bit_cast<std::uintptr_t>(view.buffer.data()) + view.offset * size_of(view.scalar);
  };
  return start(one) == start(other) && one.row_stride == other.row_stride &&
         one.column_stride == other.column_stride && one.batch_stride == other.batch_stride;
}

Matrix dense_like(const Matrix& like, const Buffer& buffer, std::int64_t columns) {
  return checked({.buffer = buffer,
                  .scalar = like.scalar,
                  .rows = like.rows,
                  .columns = columns,
                  .order = like.order,
                  .batch = like.batch},
                 "a workspace");
}

Matrix allocate_like(const Device& device, const Matrix& like, std::int64_t batch) {
  Matrix shape = like;
  shape.batch = batch;
  return dense_like(shape, device.allocate(batch * like.rows * like.columns * size_of(like.scalar)),
                    like.columns);
}

Matrix allocate_like(const Device& device, const View& like, std::int64_t batch) {
  return allocate_like(
      device, Matrix{.scalar = like.scalar, .rows = like.rows, .columns = like.columns}, batch);
}

}  // namespace ringlane::linalg
