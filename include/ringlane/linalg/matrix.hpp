// How matrices lie in buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/buffer.hpp>

namespace ringlane::linalg {

enum class Scalar : std::uint8_t { float32, float64 };
enum class Order : std::uint8_t { row_major, column_major };
enum class Triangle : std::uint8_t { lower, upper };

/// In bytes.
constexpr std::size_t size_of(Scalar scalar) {
  return scalar == Scalar::float32 ? sizeof(float) : sizeof(double);
}

/// A dense matrix at the start of a buffer, or a batch of them. Sizes count elements.
struct Matrix {
  Buffer buffer{};
  Scalar scalar = Scalar::float64;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Order order = Order::row_major;
  /// From one row to the next, or from one column to the next if column-major. 0: no gap.
  std::int64_t leading_dimension = 0;
  std::int64_t batch = 1;
  /// From one matrix to the next. 0: leading_dimension times the rows, or the columns.
  std::int64_t batch_stride = 0;
};

/// A batch of matrices that is only read, with any strides, as an array of NumPy may have. They
/// count elements, and may be negative or 0.
struct View {
  Buffer buffer{};
  Scalar scalar = Scalar::float64;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t batch = 1;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch_stride = 0;
  std::int64_t offset = 0;  ///< Of the first entry.
};

/// One entry of a matrix. It counts from 0.
struct Entry {
  std::int64_t row = 0;
  std::int64_t column = 0;
  double value = 0;
};

/// The same entries. Throws Error if they overlap, or do not lie in the buffer.
[[nodiscard]] View view_of(const Matrix& matrix);

}  // namespace ringlane::linalg
