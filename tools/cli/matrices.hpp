// The matrices that `cholesky` reads and writes, on the host. Messages count entries from 1.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <ringlane/linalg.hpp>
#include <string>
#include <vector>

#include "io/matrix_market.hpp"
#include "io/npy.hpp"

namespace ringlane::cli {

/// A .npy or Matrix Market file of real numbers, whose shape is known before its entries are read.
class MatrixFile {
 public:
  explicit MatrixFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::vector<std::size_t>& shape() const { return array_.shape; }
  [[nodiscard]] io::DType dtype() const { return array_.dtype; }

  /// The entries, as float32 if they are stored so, else as float64. Call it once.
  io::Array read();

  /// Throws Error unless a second look at the file found what the first did.
  void check_unchanged(io::DType found_dtype, const io::Shape& found_shape) const;

  /// Null for a .npy file.
  [[nodiscard]] io::MatrixMarketReader* market() { return market_ ? &*market_ : nullptr; }

 private:
  std::string path_;
  std::optional<io::MatrixMarketReader> market_;
  io::Array array_;  // Without its bytes until they are read.
};

/// Part of a matrix.
struct Window {
  std::size_t row = 0;
  std::size_t column = 0;
  std::size_t height = 0;
  std::size_t width = 0;
};

/// The entry that a refusal names: the gravest, and of those the first by rows, in whatever order
/// they were looked at.
struct Flaw {
  double gravity = 0;  ///< 0: there is none.
  std::size_t row = 0;
  std::size_t column = 0;
  double value = 0;
  double mirrored = 0;

  void note(const Flaw& other) {
    const bool earlier = other.row < row || (other.row == row && other.column < column);
    if (other.gravity > gravity || (other.gravity == gravity && earlier)) {
      *this = other;
    }
  }
};

/// How far an entry below the diagonal is from its mirror image. Two NaNs, or two equal infinities,
/// give a NaN, which is never noted.
inline Flaw asymmetry(double lower, double upper, std::size_t row, std::size_t column) {
  const bool one_nan = std::isnan(lower) != std::isnan(upper);
  return {one_nan ? std::numeric_limits<double>::infinity() : std::abs(lower - upper), row, column,
          lower, upper};
}

inline bool overflows_float32(double value) {
  return std::isfinite(value) && std::abs(value) > std::numeric_limits<float>::max();
}

/// Calls visit(values) with the elements of a float32 or float64 array.
template <class A, class Visit>
void with_values(A& array, Visit visit) {
  if (array.dtype == io::kFloat32) {
    visit(array.template values<float>());
  } else {
    visit(array.template values<double>());
  }
}

/// A real array as it is if it is float32 or float64, and otherwise as float64.
io::Array to_floating(io::Array array);

/// "3 x 4".
std::string format_shape(const std::vector<std::size_t>& shape);

/// The greatest finite magnitude.
double largest_entry(const io::Array& array);

Flaw worst_asymmetry(const io::Array& matrix);

/// Throws Error, naming the pair, if `worst` is more than rounding explains, in `file` or in
/// `dtype`.
void check_asymmetry(const Flaw& worst, double largest, const MatrixFile& file, io::DType dtype);

/// Copies `triangle` over the other one.
void mirror(io::Array& matrix, linalg::Triangle triangle);

/// Zeroes the other triangle, in the `window` of a matrix that `values` holds.
void keep_only(io::Array& values, const Window& window, linalg::Triangle triangle);

[[noreturn]] void refuse_overflow(const Flaw& entry, const std::string& path);

/// Between float32 and float64. Throws Error, naming the entry, if one would become infinite.
io::Array convert(io::Array array, io::DType dtype, const std::string& path);

/// Throws Error now if write_matrix would refuse `path` later.
void check_matrix_path(const std::string& path);

/// Whether the name ends in .mtx or .mm.
bool names_matrix_market(const std::string& path);

/// Matrix Market if the name says so, else .npy.
void write_matrix(const std::string& path, const io::Array& array);

}  // namespace ringlane::cli
