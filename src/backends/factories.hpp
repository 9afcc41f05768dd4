#pragma once

#include "runtime/backend.hpp"

namespace ringlane::detail {

BackendFactory cpu_factory();
BackendFactory cuda_factory();
BackendFactory opencl_factory();

}  // namespace ringlane::detail
