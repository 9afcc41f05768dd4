// Where the entries of a Matrix are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/blocks.hpp>
#include <string_view>

#include "linalg/device/abi.hpp"

namespace ringlane::linalg {

constexpr std::size_t size_of(Scalar scalar) {
  return scalar == Scalar::float32 ? sizeof(float) : sizeof(double);
}

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

constexpr bool is_empty(const Matrix& matrix) {
  return matrix.rows == 0 || matrix.columns == 0 || matrix.batch == 0;
}

/// `matrix` with its default distances filled in. Throws Error, calling it `name`, unless all of
/// its entries lie apart and inside its buffer.
Matrix checked(Matrix matrix, std::string_view name);

/// Throws Error unless `buffer` starts with room for `count` aligned elements.
void check_room(const Buffer& buffer, std::string_view name, std::size_t count,
                std::size_t element_bytes);

/// Throws Error, in the name of `user`, unless the device computes in `scalar`.
void check_scalar(const Device& device, Scalar scalar, std::string_view user);

/// The same entries with rows and columns swapped.
Matrix transposed(Matrix matrix);

/// The matrix whose lower triangle is this triangle of `matrix`.
Matrix as_lower(const Matrix& matrix, Triangle triangle);

/// Of a checked matrix.
abi::Strides strides(const Matrix& matrix);
abi::Strides strides(const Block& block);

/// The same matrix with its rows in reverse order.
abi::Strides upside_down(abi::Strides strides, std::int64_t rows);

abi::Strides transposed(abi::Strides strides);

/// Entry (row, column) of matrix `index` of a checked batch that the host can reach.
template <class T>
T* entry(const Matrix& matrix, std::int64_t index, std::int64_t row, std::int64_t column) {
  return static_cast<T*>(matrix.buffer.data()) + strides(matrix).at(index, row, column);
}

}  // namespace ringlane::linalg
