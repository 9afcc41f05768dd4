// Matrix Market files, as dense real matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/lines.hpp"
#include "io/npy.hpp"

namespace ringlane::io {

/// Reads the coordinate and array forms, real or integer, of any symmetry. Throws Error, with the
/// line's number, at anything else.
class MatrixMarketReader {
 public:
  /// Counts from 0.
  struct Entry {
    std::size_t row = 0;
    std::size_t column = 0;
    double value = 0;
  };

  /// Reads as far as the size, so that a caller can refuse a matrix before it takes any memory.
  explicit MatrixMarketReader(std::string path);

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t columns() const { return columns_; }

  /// The whole matrix, in float64. Duplicate entries are summed. Call it once.
  Array read();

  /// In place of read(): the entries one by one, as the file gives them, and then none.
  std::optional<Entry> next();

  /// Whether the file gives only one of each pair of entries that mirror each other.
  [[nodiscard]] bool halved() const { return symmetry_ != Symmetry::general; }
  /// Sets the one that such a file left at 0. Returns false if it gave both.
  [[nodiscard]] bool complete(double& lower, double& upper) const;
  [[noreturn]] void refuse_both(std::size_t row, std::size_t column) const;

 private:
  enum class Symmetry : std::uint8_t { general, symmetric, skew };

  void read_banner();
  void read_size();
  /// Splits the next line that is not blank or a comment into words_. Returns false at the end.
  bool next_words();
  /// The array form's order: down each column, from its top or from the diagonal.
  [[nodiscard]] Entry top_of(std::size_t column) const;
  [[nodiscard]] Entry after(const Entry& entry) const;
  Array read_coordinates();
  Array read_array();
  void mirror(Array& matrix) const;

  LineReader lines_;
  std::vector<std::string_view> words_;
  bool coordinate_ = false;
  Symmetry symmetry_ = Symmetry::general;
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t entries_ = 0;
  std::size_t entries_read_ = 0;
  Entry last_;
};

/// The two pieces of what write_matrix_market writes. The values may come some columns at a time.
std::string format_matrix_market_header(const Shape& shape);
std::string format_matrix_market_values(const Array& array);

/// Writes a float32 or float64 array of one or two dimensions in the general array form, with every
/// digit that it has. The file appears whole or not at all. Throws Error.
void write_matrix_market(const std::string& path, const Array& array);

}  // namespace ringlane::io
