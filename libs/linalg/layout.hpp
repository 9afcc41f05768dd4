// Where the entries of a Matrix are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/blocks.hpp>
#include <string_view>

#include "linalg/device/abi.hpp"

namespace ringlane::linalg {

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

template <class MatrixOrView>
constexpr bool is_empty(const MatrixOrView& matrix) {
  return matrix.rows == 0 || matrix.columns == 0 || matrix.batch == 0;
}

/// Throws Error (invalid_argument): "NAME: CAUSE".
[[noreturn]] void refuse(std::string_view name, std::string_view cause);

/// `matrix` with its default distances filled in. Throws Error, calling it `name`, unless all of
/// its entries lie apart and inside its buffer.
Matrix checked(Matrix matrix, std::string_view name);

/// The matrix whose lower triangle is the factor. Throws Error unless it is square, and of a scalar
/// that the device computes in.
Matrix checked_lower(const Device& device, const Factor& factor);

/// Throws Error, calling it `name`, unless all of its entries lie inside its buffer.
void check_view(const View& view, std::string_view name);

void check_jitter(const JitterOptions& jitter);

/// Throws Error unless `buffer` starts with room for `count` aligned elements.
void check_room(const Buffer& buffer, std::string_view name, std::size_t count,
                std::size_t element_bytes);

/// Throws Error, in the name of `user`, unless the device computes in `scalar`.
void check_scalar(const Device& device, Scalar scalar, std::string_view user);

/// The same entries with rows and columns swapped.
Matrix transposed(Matrix matrix);
View transposed(View view);

/// The matrix whose lower triangle is this triangle of `matrix`.
template <class MatrixOrView>
MatrixOrView as_lower(const MatrixOrView& matrix, Triangle triangle) {
  return triangle == Triangle::lower ? matrix : transposed(matrix);
}

/// Of a checked matrix.
abi::Strides strides(const Matrix& matrix);
abi::Strides strides(const View& view);
abi::Strides strides(const Block& block);

/// Each as one column.
View diagonals_of(View view);

/// Whether two views of one shape have their entries in the same places.
bool is_same(const View& one, const View& other);

/// A checked matrix with no gaps, like `like` but for its buffer and its columns.
Matrix dense_like(const Matrix& like, const Buffer& buffer, std::int64_t columns);

/// A new, checked batch with no gaps, of matrices with the shape of `like`.
Matrix allocate_like(const Device& device, const Matrix& like, std::int64_t batch);
Matrix allocate_like(const Device& device, const View& like, std::int64_t batch);

/// Aligned views with these sizes, of the buffer that reserve(size_bytes) gives.
template <std::size_t kCount, class Reserve>
std::array<Buffer, kCount> carve(const std::array<std::size_t, kCount>& sizes_bytes,
                                 const Reserve& reserve) {
  constexpr std::int64_t kAlignment = 256;
  std::array<std::size_t, kCount + 1> starts{};
  for (std::size_t i = 0; i < kCount; ++i) {
    starts[i + 1] = starts[i] + divide_up(sizes_bytes[i], kAlignment) * kAlignment;
  }
  const Buffer whole = reserve(starts.back());
  std::array<Buffer, kCount> views;
  for (std::size_t i = 0; i < kCount; ++i) {
    views[i] = whole.view(starts[i], sizes_bytes[i]);
  }
  return views;
}

/// Entry (row, column) of matrix `index` of a checked batch that the host can reach.
template <class T>
T* entry(const Matrix& matrix, std::int64_t index, std::int64_t row, std::int64_t column) {
  return static_cast<T*>(matrix.buffer.data()) + strides(matrix).at(index, row, column);
}

}  // namespace ringlane::linalg
