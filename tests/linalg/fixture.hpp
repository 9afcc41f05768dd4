// What the tests of Cholesky and of Handle share.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "io/matrix_market.hpp"
#include "matrices.hpp"
#include "support/checks.hpp"

namespace ringlane::test {

using Infos = std::vector<std::int32_t>;

inline constexpr std::array kScalars{Scalar::float32, Scalar::float64};

inline std::string describe(const Layout& layout, int n) {
  return fmt::format("n {}, float{}, {}-major, {}, {}aligned", n, 8 * size_of(layout.scalar),
                     layout.order == Order::row_major ? "row" : "column",
                     layout.triangle == Triangle::lower ? "lower" : "upper",
                     layout.aligned ? "" : "un");
}

/// Every scalar, order and triangle, and each variant of the kernels once.
inline std::vector<Layout> each_layout() {
  std::vector<Layout> layouts;
  for (const Scalar scalar : kScalars) {
    for (const Order order : {Order::row_major, Order::column_major}) {
      layouts.push_back({scalar, order, Triangle::lower, true});
      layouts.push_back({scalar, order, Triangle::upper, false});
    }
  }
  return layouts;
}

template <class T>
std::vector<T> read_all(const Buffer& buffer) {
  std::vector<T> values(buffer.size_bytes() / sizeof(T));
  buffer.download(std::span{values});
  return values;
}

/// Within 4 times LAPACK's residual, or under 1 and within 10 times.
inline void expect_as_accurate(double ours, double lapacks) {
  EXPECT_LE(ours, std::max(4 * lapacks, std::min(1.0, 10 * lapacks))) << "LAPACK has " << lapacks;
}

/// A few roundings of the largest entry, whatever n is.
inline void expect_factor(const Dense& a, const Dense& l, Scalar scalar) {
  EXPECT_LT(residual_ratio(a, l, scalar) * a.rows, 12);
  for (int i = 0; i < a.rows; ++i) {
    ASSERT_GT(l(i, i), 0);
  }
}

inline void expect_solution(const Dense& a, const Dense& x, const Dense& b, Scalar scalar) {
  for (int i = 0; i < b.rows; ++i) {
    for (int j = 0; j < b.columns; ++j) {
      long double sum = 0;
      double size = 0;
      for (int k = 0; k < a.rows; ++k) {
        sum += static_cast<long double>(a(i, k)) * x(k, j);
        size += std::abs(a(i, k) * x(k, j));
      }
      ASSERT_NEAR(static_cast<double>(sum), b(i, j), 64 * roundoff(scalar) * size)
          << i << ", " << j;
    }
  }
}

inline Dense sides(int n, int count, int seed = 0) {
  return tabulate(n, count, [&](int i, int j) { return (i * 7 + j * 13 + seed) % 17 - 8.5; });
}

/// Where the public matrices are, if they are anywhere.
inline std::filesystem::path real_matrices() {
  const char* data = std::getenv("RINGLANE_TEST_DATA");
  return std::filesystem::path(data == nullptr ? "" : data) / "matrices/spd";
}

/// Calls visit(name, a) for each of them with up to `largest` rows.
template <class Visit>
void for_each_real_matrix(int largest, Visit visit) {
  for (const auto& file : std::filesystem::directory_iterator(real_matrices())) {
    io::MatrixMarketReader reader(file.path());
    if (const int n = static_cast<int>(reader.rows()); n <= largest) {
      Dense a(n, n);
      std::ranges::copy(reader.read().values<double>(), a.values.begin());
      visit(file.path().stem().string(), a);
    }
  }
}

}  // namespace ringlane::test
