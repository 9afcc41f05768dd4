// Solves with a Cholesky factor that is dealt to a grid.
#pragma once

#include "mpi/lockstep.hpp"
#include "mpi/part.hpp"

namespace ringlane::mpi::detail {

/// Collective. Replaces `b`, whose rows are dealt as those of `a`, with the X for which A X = B.
/// That triangle of `a` holds the factor.
void substitute(Lockstep& lockstep, const Part& a, linalg::Triangle triangle, const Part& b);

}  // namespace ringlane::mpi::detail
