// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "io/dtype.hpp"
#include "io/npy_header.hpp"

namespace ringlane::io {

/// NumPy's own limit.
inline constexpr std::size_t kMaxDimensions = 64;

/// Elements in C order and in the host's byte order.
struct Array {
  DType dtype{};
  std::vector<std::size_t> shape{};  ///< Empty for a single value.
  std::vector<std::byte> bytes{};

  /// Throws Error if it would not fit in this machine's memory.
  static Array zeros(DType dtype, std::vector<std::size_t> shape);

  [[nodiscard]] std::size_t size() const { return bytes.size() / dtype.size_bytes; }

  /// The elements, in place. T must be the type that dtype names.
  template <class T>
  [[nodiscard]] std::span<T> values() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <class T>
  [[nodiscard]] std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

/// "float32 5x128x128", for people.
std::string describe(const Array& array);

/// Takes versions 1 to 3, either byte order, and C or Fortran order, from a file or a pipe. Throws
/// Error, before it reads the elements, if the file is anything else or its size is wrong.
Array read_npy(const std::string& path);

/// The same, for a file whose header has been read.
Array read_npy_array(InputFile& file, const NpyHeader& header);

/// Reads chosen elements of a vector or a matrix from a regular file. Every call throws Error.
class NpyMatrixReader {
 public:
  explicit NpyMatrixReader(const std::string& path);

  [[nodiscard]] const NpyHeader& header() const { return header_; }
  /// Whether the file's *lines*, whose elements are adjacent, are the columns rather than the rows.
  [[nodiscard]] bool by_columns() const {
    return header_.fortran_order || header_.shape.size() < 2;
  }

  /// A row for each of `lines`, with its elements at `places`.
  Array read(std::span<const std::size_t> lines, std::span<const std::size_t> places);

 private:
  InputFile file_;
  NpyHeader header_;
  std::size_t data_offset_bytes_;
};

/// The file appears whole or not at all. Throws Error.
void write_npy(const std::string& path, const Array& array);

}  // namespace ringlane::io
