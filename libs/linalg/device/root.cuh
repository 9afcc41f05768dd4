// The square root of a pivot.
#pragma once

#include "abi.hpp"
#include "instructions.cuh"

namespace ringlane::linalg {

struct Root {
  Real value;
  Real inverse;
};

/// The next pivot waits for the inverse alone, so that comes first and with no division. The value
/// is NaN unless x is positive, normal and finite.
__device__ inline Root quick_root(Real x) {
  const Real estimate = estimate_rsqrt(x);
  const Real error = fma(-x * estimate, estimate, Real{1});
  const Real inverse = kSingle ? fma(estimate / 2, error, estimate)
                               : fma(estimate * error, Real{0.5} + Real{0.375} * error, estimate);
  const Real root = x * inverse;
  return {fma(fma(-root, root, x), inverse / 2, root), inverse};
}

/// For any x. Rarely needed, so kept out of the way.
__device__ __noinline__ inline Root careful_root(Real x) {
  const Real root = sqrt(x);
  return {root, 1 / root};
}

/// quick_root gives a NaN for every pivot that is bad.
__device__ inline bool is_bad_pivot(Real x, const abi::Panel& panel) {
  return !(x > 0) || (panel.refuse_infinity && isinf(x));
}

}  // namespace ringlane::linalg
