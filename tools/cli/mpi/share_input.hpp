// Each rank reads its share of a file, which must be a regular one. These calls are collective, and
// refuse what a single process would, in the same words.
#pragma once

#include "cli/cholesky_request.hpp"
#include "cli/mpi/share.hpp"

namespace ringlane::cli {

/// In the share's dtype.
io::Array read_share(const Share& share, MatrixFile& file);

/// The same of the request's matrix A, made exactly symmetric.
io::Array read_symmetric_share(const Share& share, CholeskyRequest& request);

}  // namespace ringlane::cli
