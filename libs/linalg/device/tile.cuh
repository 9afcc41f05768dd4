// Tiles of a matrix, in global memory, in shared memory and in registers.
#pragma once

#include "abi.hpp"
#include "instructions.cuh"

namespace ringlane::linalg {

/// Elements in the widest copy, which needs rows or columns that start at multiples of 16 bytes.
constexpr int kVector = 16 / sizeof(Real);

/// Products go through shared memory in slabs of this many columns.
constexpr int kSlab = 128 / sizeof(Real);

/// Evenly spaced elements, one after another.
template <class Element>
struct Walk {
  Element* address;
  long long stride;

  __device__ Element* next() {
    Element* const current = address;
    address = advance(address, stride);
    return current;
  }
};

/// A matrix of any strides, seen from one of its entries.
template <class Element>
struct Strided {
  Element* data;
  long long row_stride;
  long long column_stride;

  __device__ Strided(Element* base, const abi::Strides& strides, long long matrix, int row = 0,
                     int column = 0)
      : data(base + strides.at(matrix, row, column)),
        row_stride(strides.row),
        column_stride(strides.column) {}

  __device__ Element* at(int row, int column) const {
    return data + row * row_stride + column * column_stride;
  }
  __device__ Walk<Element> down(int step = 1) const { return {data, step * row_stride}; }
  __device__ Walk<Element> across(int step = 1) const { return {data, step * column_stride}; }
};

/// A block of a matrix in shared memory, in the matrix's own order.
template <bool kByColumns, int kRows, int kColumns>
struct alignas(16) SharedTile {
  static constexpr int kLines = kByColumns ? kColumns : kRows;
  static constexpr int kLineLength = kByColumns ? kRows : kColumns;

  /// The padding spreads the elements of a tensor instruction over all banks.
  Real lines[kLines][kLineLength + (kByColumns && kSingle ? 8 : 4)];

  __device__ Real& operator()(int row, int column) {
    return kByColumns ? lines[column][row] : lines[row][column];
  }
  __device__ Real operator()(int row, int column) const {
    return kByColumns ? lines[column][row] : lines[row][column];
  }
};

/// A dense matrix from one of its entries on, with the rows and columns that are left of it.
struct Band {
  const Real* data;
  long long leading_dimension;
  int rows;
  int columns;
};

/// What a Copier does where its slab lies outside the matrix.
enum class Edge {
  skip,  ///< Rows past the end keep stale values, which reach only results that are unused.
  pad,   ///< Rows and columns past the end become zeros.
};

/// One thread's share of copying slabs of kRows rows to shared memory, kLength elements at a time.
template <bool kByColumns, int kRows, int kThreads, int kLength, Edge kEdge>
class Copier {
 public:
  using Slab = SharedTile<kByColumns, kRows, kSlab>;

  /// The first slab is at the start of `band`, and each later one `step` columns further on.
  __device__ explicit Copier(const Band& band, int step = kSlab)
      : band_{band.data + line() * band.leading_dimension + offset(), band.leading_dimension,
              band.rows - (kByColumns ? offset() : line()),
              band.columns - (kByColumns ? line() : offset())},
        step_(step) {}

  /// Starts copying the next slab, if `wanted`.
  __device__ void start_next(Slab& slab, bool wanted) {
    const int lines = kByColumns ? band_.columns : band_.rows;
    const int length = min(max(kByColumns ? band_.rows : band_.columns, 0), kLength);
    Walk<const Real> source{band_.data, kLinesPerPass * band_.leading_dimension};
#pragma unroll
    for (int pass = 0; pass < Slab::kLines; pass += kLinesPerPass) {
      Real* const to = &slab.lines[line() + pass][offset()];
      const Real* const from = source.next();
      if constexpr (kEdge == Edge::pad) {
        start_padded_copy_if<kLength>(wanted, to, from, pass < lines ? length : 0);
      } else {
        start_copy_if<kLength>(wanted && (kByColumns ? 0 : pass) < band_.rows, to, from);
      }
    }
    band_.data += kByColumns ? step_ * band_.leading_dimension : step_;
    band_.columns -= step_;
  }

 private:
  static constexpr int kThreadsPerLine = Slab::kLineLength / kLength;
  static constexpr int kLinesPerPass = kThreads / kThreadsPerLine;

  __device__ static int line() { return threadIdx.x % kThreads / kThreadsPerLine; }
  __device__ static int offset() { return threadIdx.x % kThreadsPerLine * kLength; }

  Band band_;  // From this thread's first element.
  int step_;
};

/// A value that is known at compile time.
template <auto kValue>
struct Constant {
  static constexpr auto value = kValue;
};

/// Calls use(Constant<kIfTrue>{}) or use(Constant<kIfFalse>{}), so that a loop is compiled for
/// both.
template <auto kIfTrue, auto kIfFalse, class Use>
__device__ inline void choose(bool condition, Use use) {
  if (condition) {
    use(Constant<kIfTrue>{});
  } else {
    use(Constant<kIfFalse>{});
  }
}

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

  /// The same, with the address that each element has in a matrix seen from this lane's first.
  template <class Element, class Visit>
  __device__ void for_each_in(const Strided<Element>& matrix, Visit visit) {
    Walk<Element> rows = matrix.down(8);
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      Walk<Element> pairs{rows.next(), kFragmentColumns * matrix.column_stride};
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Element* const pair = pairs.next();
        visit(values[i / 2][j][i % 2 * 2], 8 * i, j * kFragmentColumns, pair);
        visit(values[i / 2][j][i % 2 * 2 + 1], 8 * i, j * kFragmentColumns + 1,
              advance(pair, matrix.column_stride));
      }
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
