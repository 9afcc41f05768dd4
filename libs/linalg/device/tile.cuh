// A triangle in global memory, and its tiles in shared memory and in registers.
//
// The host defines LINALG_REAL, LINALG_COLUMN_MAJOR, LINALG_ALIGNED and LINALG_STAGES. An upper
// triangle is the lower one of the other order, so the kernels know only lower triangles.
#pragma once

#include "abi.hpp"
#include "instructions.cuh"

namespace ringlane::linalg {

using Real = LINALG_REAL;
constexpr bool kSingle = sizeof(Real) == 4;
constexpr bool kColumnMajor = LINALG_COLUMN_MAJOR;
/// Elements in one copy: 16 bytes if every row or column starts on such a boundary.
constexpr int kVector = LINALG_ALIGNED ? 16 / sizeof(Real) : 1;

/// A lower triangle, seen from one of its entries.
struct Lower {
  Real* data;
  long long leading_dimension;
  int rows;          // From here to the end of the matrix.
  int diagonal = 0;  // The column in which this row meets the diagonal.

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
};

/// One matrix of the batch, from the panel's first pivot.
__device__ inline Lower remaining_part(Real* matrices, const abi::Panel& panel, long long matrix) {
  const Lower whole{matrices + matrix * panel.batch_stride, panel.leading_dimension, panel.n};
  return whole.from(panel.first, panel.first);
}

/// A block of the matrix in shared memory, in the matrix's own order.
template <int kRows, int kColumns>
struct alignas(16) SharedTile {
  static constexpr int kLines = kColumnMajor ? kColumns : kRows;
  static constexpr int kLineLength = kColumnMajor ? kRows : kColumns;

  /// The padding spreads the elements of a tensor instruction over all banks.
  Real lines[kLines][kLineLength + (kColumnMajor && kSingle ? 8 : 4)];

  __device__ Real& operator()(int row, int column) {
    return kColumnMajor ? lines[column][row] : lines[row][column];
  }
  __device__ Real operator()(int row, int column) const {
    return kColumnMajor ? lines[column][row] : lines[row][column];
  }
};

/// One thread's share of copying blocks of kRows by kColumns to shared memory, kLength elements at
/// a time. What the matrix does not hold is left as it was: it reaches only results that are
/// unused.
template <int kRows, int kColumns, int kThreads, int kLength>
class Copier {
  using Tile = SharedTile<kRows, kColumns>;
  static constexpr int kThreadsPerLine = Tile::kLineLength / kLength;
  static constexpr int kLinesPerPass = kThreads / kThreadsPerLine;

 public:
  __device__ Copier(const Lower& matrix, int top, int left)
      : source_(kColumnMajor ? matrix.from(top + offset(), left + line())
                             : matrix.from(top + line(), left + offset())) {}

  /// Starts copying the next block to the right, if `wanted`. It must lie below the diagonal.
  __device__ void start_next(Tile& tile, bool wanted) {
#pragma unroll
    for (int pass = 0; pass < Tile::kLines; pass += kLinesPerPass) {
      start_copy_if<kLength>(wanted && (kColumnMajor ? 0 : pass) < source_.rows,
                             &tile.lines[line() + pass][offset()],
                             source_.data + pass * source_.leading_dimension);
    }
    source_.data = source_.at(0, kColumns);
  }

  /// Starts copying columns [first, last) of a block on the diagonal, without the other triangle.
  __device__ void start_triangle(Tile& tile, int first, int last) const {
#pragma unroll
    for (int pass = 0; pass < Tile::kLines; pass += kLinesPerPass) {
      const int column = kColumnMajor ? line() + pass : offset();
      const bool held = (kColumnMajor ? pass : -pass) <= source_.diagonal;
      start_copy_if<kLength>(held && first <= column && column < last,
                             &tile.lines[line() + pass][offset()],
                             source_.data + pass * source_.leading_dimension);
    }
  }

 private:
  __device__ static int line() { return threadIdx.x % kThreads / kThreadsPerLine; }
  __device__ static int offset() { return threadIdx.x % kThreadsPerLine * kLength; }

  Lower source_;
};

__device__ inline int lane() { return threadIdx.x % 32; }

/// A fragment is 16 x 8 elements, spread over a warp as tensor instructions want them. A lane has
/// two rows, 8 apart, of two neighbouring columns. These are the first of each.
constexpr int kFragmentRows = 16;
constexpr int kFragmentColumns = 8;
__device__ inline int fragment_row() { return lane() / 4; }
__device__ inline int fragment_column() { return lane() % 4 * 2; }

/// One warp's part of a tile, in registers: kDown by kAcross fragments.
template <int kDown, int kAcross>
struct WarpTile {
  Real values[kDown][kAcross][4] = {};

  /// Calls visit(value, row, column) for each of this lane's elements, counting from its first.
  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      const int down = i / 4 / kAcross;
      const int across = i / 4 % kAcross;
      visit(values[down][across][i % 4], down * kFragmentRows + i % 4 / 2 * 8,
            across * kFragmentColumns + i % 2);
    }
  }

  /// Adds `sign` times `other`.
  __device__ void add(Real sign, const WarpTile& other) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      values[i / 4 / kAcross][i / 4 % kAcross][i % 4] +=
          sign * other.values[i / 4 / kAcross][i / 4 % kAcross][i % 4];
    }
  }
};

}  // namespace ringlane::linalg
