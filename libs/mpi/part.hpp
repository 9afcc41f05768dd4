// What one rank has of a matrix.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <ringlane/linalg/blocks.hpp>
#include <ringlane/mpi/matrix.hpp>
#include <string_view>
#include <vector>

#include "mpi/lockstep.hpp"

namespace ringlane::mpi::detail {

/// Indices [first, last), of rows or of columns.
struct Span {
  std::int64_t first = 0;
  std::int64_t last = 0;

  [[nodiscard]] std::int64_t size() const { return last - first; }
};

/// An axis, seen from this rank's place on it.
struct Side {
  Axis axis;
  int place = 0;
  MPI_Comm ranks = MPI_COMM_NULL;  ///< One at each place, with the same place on the other axis.

  [[nodiscard]] std::int64_t blocks() const { return (axis.extent + axis.block - 1) / axis.block; }
  [[nodiscard]] Span block(std::int64_t index) const {
    return {index * axis.block, std::min((index + 1) * axis.block, axis.extent)};
  }
  [[nodiscard]] std::int64_t widest() const { return block(0).size(); }
  [[nodiscard]] Span all() const { return {0, axis.extent}; }

  [[nodiscard]] int owner(Span block) const { return axis.owner(block.first); }
  [[nodiscard]] bool owns(Span block) const { return owner(block) == place; }
  /// The local indices of those of `global` that this rank has.
  [[nodiscard]] Span local(Span global) const {
    return {axis.before(place, global.first), axis.before(place, global.last)};
  }
  [[nodiscard]] std::int64_t count(Span global) const { return local(global).size(); }
  [[nodiscard]] std::int64_t global(std::int64_t local) const { return axis.global(place, local); }
};

/// Its calls take global indices, which start at the edge of a block.
struct Part {
  linalg::Block entries;
  Side rows;
  Side columns;

  [[nodiscard]] linalg::Block at(Span i, Span j) const {
    return entries.part(rows.local(i).first, columns.local(j).first, rows.count(i),
                        columns.count(j));
  }
  /// The entries of at(i, j) that are in the lower triangle.
  [[nodiscard]] linalg::Stairs lower(Span i, Span j) const {
    const std::int64_t tile = rows.axis.block;
    return {
        tile, rows.axis.places, columns.axis.places,
        rows.global(rows.local(i).first) / tile - columns.global(columns.local(j).first) / tile};
  }
  /// The matrix whose lower triangle is this triangle.
  [[nodiscard]] Part as_lower(linalg::Triangle triangle) const {
    return triangle == linalg::Triangle::lower ? *this : Part{entries.transposed(), columns, rows};
  }
};

/// Collective. Throws a SharedError, calling the matrix `name`, unless all ranks describe the same
/// one, and each has room for its part.
Part part_of(const Grid& grid, const Matrix& matrix, std::string_view name);

/// The same, for a square matrix with square blocks, of which all ranks mean the same triangle.
Part square_part_of(const Grid& grid, const Matrix& matrix, std::string_view name,
                    linalg::Triangle triangle = linalg::Triangle::lower);

/// Collective. The whole diagonal of a square matrix, on every rank.
std::vector<double> gather_diagonal(const Job& job, Lockstep& lockstep, const Part& part);

}  // namespace ringlane::mpi::detail
