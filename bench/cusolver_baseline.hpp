// cuSOLVER on column-major matrices. Each Call does the work and waits for it. Handles and
// workspace are made beforehand.
#pragma once

#include <functional>
#include <ringlane/linalg.hpp>

namespace ringlane::bench::cusolver {

using Call = std::function<void()>;

/// potrf, or potrfBatched.
Call potrf(const Device& device, const linalg::Matrix& a, linalg::Triangle triangle);

/// The 64-bit interface, which has kernels of its own. For one matrix.
Call xpotrf(const Device& device, const linalg::Matrix& a, linalg::Triangle triangle);

/// potrs, or potrsBatched, which takes one right-hand side. `l` is a lower triangle.
Call potrs(const Device& device, const linalg::Matrix& l, const linalg::Matrix& b);

/// Replaces one lower triangle with that of the inverse.
Call potri(const Device& device, const linalg::Matrix& l);

}  // namespace ringlane::bench::cusolver
