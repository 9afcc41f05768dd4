// A rank's share of a matrix, on the host.
#pragma once

#include <cstddef>
#include <ringlane/mpi/matrix.hpp>
#include <span>
#include <vector>

#include "io/matrices.hpp"

namespace ringlane::mpi::detail {

using linalg::Window;

/// Which entries of a matrix this rank has. It keeps them by columns, with no gaps.
struct Share {
  /// Collective. Throws a SharedError unless the layout is one.
  static Share of(const Grid& grid, const Matrix& layout);

  Share(const Grid& ranks, const Matrix& matrix);

  /// Collective. Throws a SharedError unless each rank's `own` has the size of its entries.
  void check_size(std::span<const std::byte> own) const;

  /// Room for them.
  [[nodiscard]] io::Array zeros(io::DType type) const {
    return io::Array::zeros(type, {columns.size(), rows.size()});
  }

  /// Calls visit(index, row, column) for each.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t index = 0; const std::size_t column : columns) {
      for (const std::size_t row : rows) {
        visit(index++, row, column);
      }
    }
  }

  /// The index of an entry, if it is one of them.
  [[nodiscard]] std::optional<std::size_t> find(std::size_t row, std::size_t column) const;

  /// Collective. Brings each rank the part of the matrix that `windows` names for it, by rows.
  /// `own` holds this rank's entries, in `dtype`. Ranks past the end of `windows` get nothing.
  [[nodiscard]] io::Array collect(std::span<const std::byte> own,
                                  std::vector<Window> windows) const;

  Grid grid;
  io::DType dtype;  ///< The matrix's.
  Axis row_axis;
  Axis column_axis;
  std::vector<std::size_t> rows;
  std::vector<std::size_t> columns;
};

}  // namespace ringlane::mpi::detail
