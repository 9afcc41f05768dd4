// Matrices in .npy and Matrix Market files. These calls block, and throw Error at bad input.
// Messages count entries from 1. See docs/cholesky.md.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <ringlane/linalg/matrix.hpp>
#include <string>
#include <vector>

namespace ringlane::io {
class MatrixReader;
}  // namespace ringlane::io

namespace ringlane::linalg {

/// A vector or a row-major matrix, with no gaps, in the host's memory.
struct HostMatrix {
  Scalar scalar = Scalar::float64;
  std::vector<std::size_t> shape{};
  std::vector<std::byte> bytes{};

  /// The entry at that place in `bytes`.
  [[nodiscard]] double operator[](std::size_t index) const;
};

/// Part of a matrix. It counts from 0.
struct Window {
  std::size_t row = 0;
  std::size_t column = 0;
  std::size_t height = 0;
  std::size_t width = 0;
};

struct SymmetricOptions {
  /// The triangle that is copied over the other.
  Triangle triangle = Triangle::lower;
  /// Refuses a matrix if two mirrored entries differ by more than rounding explains: 1e-10 of
  /// sqrt(a[i][i] a[j][j]), or 4e-6 of it if the file or the result is float32.
  bool check = true;
};

struct SymmetricMatrix {
  HostMatrix entries{};
  /// The first entry of the triangle that is infinite or NaN, in the order of the pivots.
  std::optional<Entry> not_finite{};
};

/// A file of real numbers, whose shape is known before its entries are read. Matrix Market may be
/// gzipped. An archive, or another compression, is refused by its name.
class MatrixFile {
 public:
  explicit MatrixFile(std::string path);
  MatrixFile(MatrixFile&&) noexcept;
  MatrixFile& operator=(MatrixFile&&) noexcept;
  ~MatrixFile();

  [[nodiscard]] const std::vector<std::size_t>& shape() const;
  /// float32 if it is stored so, and otherwise float64.
  [[nodiscard]] Scalar scalar() const;
  /// "3 x 4", or "a vector of 3".
  [[nodiscard]] std::string describe_shape() const;
  /// "int32", or "symmetric Matrix Market".
  [[nodiscard]] std::string describe_format() const;

  /// Call one of these two, once. Both refuse an entry that is too large for `scalar`, and read()
  /// one that is not finite.
  [[nodiscard]] HostMatrix read(Scalar scalar);
  [[nodiscard]] SymmetricMatrix read_symmetric(Scalar scalar, const SymmetricOptions& options = {});

  /// For <ringlane/mpi/files.hpp>.
  [[nodiscard]] io::MatrixReader& reader() { return *reader_; }

 private:
  std::unique_ptr<io::MatrixReader> reader_;
};

/// A window of one row-major factor, with zeros in the other triangle. No task may be writing it.
[[nodiscard]] HostMatrix download_factor(const Matrix& factor, Triangle triangle,
                                         const Window& window);

/// Throws Error now if write_matrix would refuse `path` later.
void check_matrix_path(const std::string& path);

/// Matrix Market if the name ends in .mtx or .mm, and otherwise .npy. The file appears whole or not
/// at all.
void write_matrix(const std::string& path, const HostMatrix& matrix);

}  // namespace ringlane::linalg
