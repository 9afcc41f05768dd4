// Why a kernel took its path, for users.
#pragma once

#include <string>

#include "backends/cuda/kernel.hpp"
#include "runtime/stream.hpp"

namespace ringlane::cuda {

std::string explain(const Kernel& kernel, detail::Reason reason);

}  // namespace ringlane::cuda
