#pragma once

#include "mpi/gather.hpp"

namespace ringlane::cli {

using mpi::detail::from_all;

}  // namespace ringlane::cli
