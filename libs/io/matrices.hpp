// What <ringlane/linalg/files.hpp> and <ringlane/mpi/files.hpp> share. Messages count entries
// from 1.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <ringlane/linalg/files.hpp>
#include <string>
#include <vector>

#include "io/matrix_market.hpp"
#include "io/npy.hpp"

namespace ringlane::io {

using linalg::Window;

/// A .npy or Matrix Market file of real numbers, whose shape is known before its entries are read.
class MatrixReader {
 public:
  explicit MatrixReader(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::vector<std::size_t>& shape() const { return array_.shape; }
  [[nodiscard]] DType dtype() const { return array_.dtype; }

  /// Throws Error unless it is a square matrix.
  void check_square() const;

  /// The entries, as float32 if they are stored so, else as float64. Call it once.
  Array read();

  /// Throws Error unless a second look at the file found what the first did.
  void check_unchanged(DType found_dtype, const Shape& found_shape) const;

  /// Null for a .npy file.
  [[nodiscard]] MatrixMarketReader* market() { return market_ ? &*market_ : nullptr; }

 private:
  std::string path_;
  std::optional<MatrixMarketReader> market_;
  Array array_;  // Without its bytes until they are read.
};

/// The entry that a refusal names: the most severe, and of those the first by rows, in whatever
/// order they were looked at.
struct Flaw {
  double severity = 0;  ///< 0: there is none.
  std::size_t row = 0;
  std::size_t column = 0;
  double value = 0;
  double mirrored = 0;

  void note(const Flaw& other) {
    const bool earlier = other.row < row || (other.row == row && other.column < column);
    if (other.severity > severity || (other.severity == severity && earlier)) {
      *this = other;
    }
  }
};

/// How far an entry below the diagonal is from its mirror image, relative to `scale`: the product
/// of the roots of their diagonal entries. Two NaNs, or two equal infinities, give a NaN, which is
/// never noted.
inline Flaw asymmetry(double lower, double upper, double scale, std::size_t row,
                      std::size_t column) {
  const bool is_unlike = std::isnan(lower) != std::isnan(upper) || std::isinf(lower - upper);
  const double size = std::max({std::abs(lower), std::abs(upper), scale});
  return {is_unlike ? std::numeric_limits<double>::infinity() : std::abs(lower - upper) / size, row,
          column, lower, upper};
}

inline DType dtype_of(linalg::Scalar scalar) {
  return scalar == linalg::Scalar::float32 ? kFloat32 : kFloat64;
}

inline linalg::Scalar scalar_of(DType dtype) {
  return dtype == kFloat32 ? linalg::Scalar::float32 : linalg::Scalar::float64;
}

inline linalg::HostMatrix to_host_matrix(Array array) {
  return {scalar_of(array.dtype), std::move(array.shape), std::move(array.bytes)};
}

inline bool overflows_float32(double value) {
  return std::isfinite(value) && std::abs(value) > std::numeric_limits<float>::max();
}

/// Calls visit(values) with the elements of a float32 or float64 array.
template <class A, class Visit>
void with_values(A& array, Visit visit) {
  if (array.dtype == kFloat32) {
    visit(array.template values<float>());
  } else {
    visit(array.template values<double>());
  }
}

/// A real array as it is if it is float32 or float64, and otherwise as float64.
Array to_floating(Array array);

/// "3 x 4".
std::string format_shape(const std::vector<std::size_t>& shape);

Flaw worst_asymmetry(const Array& matrix);

/// In the lower triangle, by rows.
Flaw first_not_finite(const Array& matrix);

/// Where an entry of the lower triangle lies in `triangle`, if there is one.
std::optional<linalg::Entry> entry_in(linalg::Triangle triangle, const Flaw& flaw);

/// Throws Error, naming the pair, if `worst` is more than rounding explains, in `file` or in
/// `dtype`.
void check_asymmetry(const Flaw& worst, const MatrixReader& file, DType dtype);

/// Copies `triangle` over the other one.
void mirror(Array& matrix, linalg::Triangle triangle);

/// Throws Error unless it lies inside a matrix of that size.
void check_window(const Window& window, std::size_t rows, std::size_t columns);

/// Zeroes the other triangle, in the `window` of a matrix that `values` holds.
void keep_only(Array& values, const Window& window, linalg::Triangle triangle);

[[noreturn]] void refuse_overflow(const Flaw& entry, const std::string& path);
[[noreturn]] void refuse_not_finite(const Flaw& entry, const std::string& path);

/// Between float32 and float64. Throws Error, naming the entry, if one would become infinite.
Array convert(Array array, DType dtype, const std::string& path);

/// Throws Error if the name of an output promises another format.
void check_output_name(const std::string& path);

/// Whether the name ends in .mtx or .mm.
bool names_matrix_market(const std::string& path);

}  // namespace ringlane::io
