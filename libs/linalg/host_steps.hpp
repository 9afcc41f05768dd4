// The steps of a factorisation, on the calling thread, over OpenBLAS.
#pragma once

#include <cmath>
#include <cstdint>
#include <ringlane/linalg.hpp>

#include "linalg/openblas.hpp"

namespace ringlane::linalg::host {

/// Rows or columns.
struct Range {
  int first = 0;
  int size = 0;

  [[nodiscard]] int end() const { return first + size; }
};

/// A matrix in the host's memory. To BLAS, a row-major one is the transpose of a column-major one.
template <class T>
struct Tile {
  T* data;
  int rows;
  int columns;
  int pitch;
  bool by_columns;

  [[nodiscard]] T& operator()(std::int64_t i, std::int64_t j) const {
    return data[by_columns ? i + j * pitch : j + i * pitch];
  }
  [[nodiscard]] std::int64_t entries() const { return std::int64_t{rows} * columns; }
  [[nodiscard]] Tile part(Range i, Range j) const {
    return {&(*this)(i.first, j.first), i.size, j.size, pitch, by_columns};
  }
  [[nodiscard]] Tile rows_in(Range i) const { return part(i, {0, columns}); }
  [[nodiscard]] Tile columns_in(Range j) const { return part({0, rows}, j); }
  [[nodiscard]] Tile transposed() const { return {data, columns, rows, pitch, !by_columns}; }
  [[nodiscard]] const char* name_of(Triangle triangle) const {
    return by_columns == (triangle == Triangle::lower) ? "L" : "U";
  }
};

template <class T>
inline constexpr T kOne = 1;
template <class T>
inline constexpr T kMinusOne = -1;

/// Up to this many multiplications, plain loops end sooner than a call of OpenBLAS takes to start.
inline constexpr std::int64_t kFewProducts = 1000;

template <class T>
T dot(const Tile<T>& a, int i, const Tile<T>& b, int j, Range columns) {
  T sum = 0;
  for (int k = columns.first; k < columns.end(); ++k) {
    sum += a(i, k) * b(j, k);
  }
  return sum;
}

/// Returns LAPACK's info.
template <class T>
int factor_with_loops(const Tile<T>& a) {
  for (int j = 0; j < a.rows; ++j) {
    const T pivot = a(j, j) - dot(a, j, a, j, {0, j});
    if (!(pivot > 0)) {
      return j + 1;
    }
    a(j, j) = std::sqrt(pivot);
    for (int i = j + 1; i < a.rows; ++i) {
      a(i, j) = (a(i, j) - dot(a, i, a, j, {0, j})) / a(j, j);
    }
  }
  return 0;
}

/// Blocks::factor.
template <class T>
void factor(const Tile<T>& a, int pivots_before, std::int32_t& info, bool refuse_infinity = false) {
  int bad_pivot = 0;
  if (a.entries() * a.rows / 6 <= kFewProducts) {
    bad_pivot = factor_with_loops(a);
  } else {
    blas<T>().potrf(a.name_of(Triangle::lower), &a.rows, a.data, &a.pitch, &bad_pivot);
  }
  // OpenBLAS lets a NaN pass for a pivot.
  for (int i = 0; i < (bad_pivot == 0 ? a.rows : bad_pivot); ++i) {
    if (std::isnan(a(i, i)) || (refuse_infinity && std::isinf(a(i, i)))) {
      bad_pivot = i + 1;
    }
  }
  if (pivots_before == 0 || info == 0) {
    info = bad_pivot == 0 ? 0 : pivots_before + bad_pivot;
  }
}

/// C = alpha A B' + beta C.
template <class T>
void multiply(const Tile<T>& c, const Tile<T>& a, const Tile<T>& b, T alpha, T beta) {
  if (!c.by_columns) {
    multiply(c.transposed(), b, a, alpha, beta);
    return;
  }
  blas<T>().gemm(a.by_columns ? "N" : "T", b.by_columns ? "T" : "N", &c.rows, &c.columns,
                 &a.columns, &alpha, a.data, &a.pitch, b.data, &b.pitch, &beta, c.data, &c.pitch);
}

/// C -= A B'.
template <class T>
void subtract_product(const Tile<T>& c, const Tile<T>& a, const Tile<T>& b) {
  multiply(c, a, b, kMinusOne<T>, kOne<T>);
}

/// The lower triangle of C -= A A', where both are in one order.
template <class T>
void subtract_square(const Tile<T>& c, const Tile<T>& a) {
  blas<T>().syrk(c.name_of(Triangle::lower), a.by_columns ? "N" : "T", &c.rows, &a.columns,
                 &kMinusOne<T>, a.data, &a.pitch, &kOne<T>, c.data, &c.pitch);
}

/// Replaces B with the X for which X T' = B.
template <class T>
void solve(const Tile<T>& b, const Tile<T>& t, Triangle triangle) {
  if (b.entries() * t.rows / 2 <= kFewProducts) {
    for (int step = 0; step < t.rows; ++step) {
      const int j = triangle == Triangle::lower ? step : t.rows - 1 - step;
      const Range solved{triangle == Triangle::lower ? 0 : j + 1, step};
      for (int i = 0; i < b.rows; ++i) {
        b(i, j) = (b(i, j) - dot(b, i, t, j, solved)) / t(j, j);
      }
    }
    return;
  }
  if (b.rows == 1) {
    const int step = b.by_columns ? b.pitch : 1;
    blas<T>().trsv(t.name_of(triangle), t.by_columns ? "N" : "T", "N", &t.rows, t.data, &t.pitch,
                   b.data, &step);
    return;
  }
  // OpenBLAS multiplies three times as fast as it solves, and halving turns most of a solve into
  // products.
  constexpr int kNarrow = 32;
  if (t.rows > kNarrow) {
    const Range left{0, t.rows / 2};
    const Range right{left.size, t.rows - left.size};
    const Range sooner = triangle == Triangle::lower ? left : right;
    const Range later = triangle == Triangle::lower ? right : left;
    solve(b.columns_in(sooner), t.part(sooner, sooner), triangle);
    subtract_product(b.columns_in(later), b.columns_in(sooner), t.part(later, sooner));
    solve(b.columns_in(later), t.part(later, later), triangle);
    return;
  }
  const Tile<T> stored = b.by_columns ? b : b.transposed();
  blas<T>().trsm(b.by_columns ? "R" : "L", t.name_of(triangle),
                 b.by_columns == t.by_columns ? "T" : "N", "N", &stored.rows, &stored.columns,
                 &kOne<T>, t.data, &t.pitch, b.data, &b.pitch);
}

}  // namespace ringlane::linalg::host
