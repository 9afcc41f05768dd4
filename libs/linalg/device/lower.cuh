// The triangle that is being factored.
//
// The build defines LINALG_COLUMN_MAJOR. An upper triangle is the lower one of the other order, so
// the kernels know only lower triangles.
#pragma once

#include "tile.cuh"

namespace ringlane::linalg {

constexpr bool kColumnMajor = LINALG_COLUMN_MAJOR;

/// A lower triangle, seen from one of its entries.
struct Lower {
  Real* data;
  long long leading_dimension;
  int rows;          // From here to the end of the matrix.
  int diagonal = 0;  // The column in which this row meets the diagonal.

  __device__ static constexpr bool by_columns() { return kColumnMajor; }
  __device__ Real* at(int row, int column) const {
    return data + (kColumnMajor ? row + column * leading_dimension  //
                                : column + row * leading_dimension);
  }
  __device__ bool holds(int row, int column) const {
    return column - row <= diagonal && row < rows;
  }
  __device__ Lower from(int row, int column) const {
    return {at(row, column), leading_dimension, rows - row, diagonal + row - column};
  }
  /// For a Copier, which must stay below the diagonal.
  __device__ Band band(int row, int column) const {
    return {at(row, column), leading_dimension, rows - row, 0};
  }
};

/// One matrix of the batch, from the panel's first pivot.
__device__ inline Lower remaining_part(Real* matrices, const abi::Panel& panel, long long matrix) {
  return {matrices + panel.target.at(matrix, panel.first, panel.first),
          kColumnMajor ? panel.target.column : panel.target.row, panel.n - panel.first};
}

}  // namespace ringlane::linalg
