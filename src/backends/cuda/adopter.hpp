// Kernels that the application's own nvcc built, and that its CUDA runtime loads.
#pragma once

#include <memory>

#include "backends/cuda/linker.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// `gpu` and `linker` must outlive it.
std::unique_ptr<detail::Adopter> make_adopter(const Gpu& gpu, Linker& linker);

}  // namespace ringlane::cuda
