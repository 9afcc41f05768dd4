// LAPACK's solves and inverse, and the residuals by which its own tests judge them.
#pragma once

#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "matrices.hpp"

namespace ringlane::test {

inline Dense transpose(const Dense& a) {
  return tabulate(a.columns, a.rows, [&](int i, int j) { return a(j, i); });
}

/// A B, in float64.
inline Dense product(const Dense& a, const Dense& b) {
  Dense c(a.rows, b.columns);
  const double one = 1;
  const double zero = 0;
  linalg::blas<double>().gemm("N", "N", &b.columns, &a.rows, &a.columns, &one, b.values.data(),
                              &b.columns, a.values.data(), &a.columns, &zero, c.values.data(),
                              &c.columns);
  return c;
}

inline Dense sum(Dense a, double sign, const Dense& b) {
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    a.values[i] += sign * b.values[i];
  }
  return a;
}

inline std::vector<double> column_norms(const Dense& a) {
  std::vector<double> norms(a.columns);
  for (int i = 0; i < a.rows; ++i) {
    for (int j = 0; j < a.columns; ++j) {
      norms[j] += std::abs(a(i, j));
    }
  }
  return norms;
}

/// The largest, or NaN if there is one.
inline double worst(const std::vector<double>& values) {
  const bool has_nan = std::ranges::any_of(values, [](double x) { return std::isnan(x); });
  return has_nan ? kNan : std::ranges::max(values);
}

inline double norm(const Dense& a) { return worst(column_norms(a)); }

inline Dense identity(int n) {
  return tabulate(n, n, [](int i, int j) { return i == j; });
}

/// xPOT01: |L L' - A| / (n |A| eps).
inline double factor_ratio(const Dense& a, const Dense& l, Scalar scalar) {
  return norm(sum(product(l, transpose(l)), -1, a)) / norm(a) / a.rows / roundoff(scalar);
}

/// xPOT02 and xTRT02: the largest |b - A x| / (|A| |x| eps).
inline double solve_ratio(const Dense& a, const Dense& x, const Dense& b, Scalar scalar) {
  std::vector<double> ratios = column_norms(sum(product(a, x), -1, b));
  const std::vector<double> sizes = column_norms(x);
  const double unit = norm(a) * roundoff(scalar);
  for (std::size_t j = 0; j < ratios.size(); ++j) {
    ratios[j] /= sizes[j] * unit;
  }
  return worst(ratios);
}

/// xPOT03: |I - A X| / (n |A| |X| eps).
inline double inverse_ratio(const Dense& a, const Dense& x, Scalar scalar) {
  return norm(sum(product(a, x), -1, identity(a.rows))) / norm(a) / norm(x) / a.rows /
         roundoff(scalar);
}

/// Calls a routine of LAPACK, such as "potri", for the scalar T.
template <class T, class... Args>
void call_lapack(const std::string& name, Args... arguments) {
  static void* const library = dlopen("libopenblas.so.0", RTLD_NOW);
  const std::string symbol = (std::is_same_v<T, float> ? "s" : "d") + name + "_";
  int info = 0;
  reinterpret_cast<void (*)(Args..., int*)>(dlsym(library, symbol.c_str()))(arguments..., &info);
}

/// Calls change(l, b) on column-major copies in that scalar, and returns the second.
template <class Change>
Dense in_scalar(Scalar scalar, const Dense& l, const Dense& b, Change change) {
  const auto run = [&]<class T>(T) {
    const auto narrow = [](const Dense& a) {
      const Dense by_columns = transpose(a);
      return std::vector<T>(by_columns.values.begin(), by_columns.values.end());
    };
    std::vector<T> factor = narrow(l);
    std::vector<T> result = narrow(b);
    change(factor.data(), result.data());
    return tabulate(b.rows, b.columns, [&](int i, int j) { return result[j * b.rows + i]; });
  };
  return scalar == Scalar::float32 ? run(float{}) : run(double{});
}

inline Dense lapack_solve(const Dense& l, linalg::System system, const Dense& b, Scalar scalar) {
  return in_scalar(scalar, l, b, [&]<class T>(T* factor, T* x) {
    if (system == linalg::System::a) {
      call_lapack<T>("potrs", "L", &l.rows, &b.columns, factor, &l.rows, x, &l.rows);
    } else {
      call_lapack<T>("trtrs", "L", system == linalg::System::l ? "N" : "T", "N", &l.rows,
                     &b.columns, factor, &l.rows, x, &l.rows);
    }
  });
}

inline Dense lapack_inverse(const Dense& l, Scalar scalar) {
  const Dense lower = in_scalar(
      scalar, l, l, [&]<class T>(T*, T* x) { call_lapack<T>("potri", "L", &l.rows, x, &l.rows); });
  return tabulate(l.rows, l.rows, [&](int i, int j) { return j <= i ? lower(i, j) : lower(j, i); });
}

/// LAPACK's factor of a matrix that must have one, with zeros above the diagonal.
inline Dense factor_of(Dense a, Scalar scalar) {
  if (lapack_factor(a, scalar) != 0) {
    throw std::runtime_error("LAPACK cannot factor the test's matrix");
  }
  return tabulate(a.rows, a.rows, [&](int i, int j) { return j <= i ? a(i, j) : 0; });
}

}  // namespace ringlane::test
