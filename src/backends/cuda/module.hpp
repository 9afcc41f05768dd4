// A user's program on a GPU.
#pragma once

#include <memory>

#include "backends/cuda/linker.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// Adds what the driver knows of a kernel. Needs the context current.
detail::LoadedKernel complete(const Gpu& gpu, KernelInfo info, CUfunction function);

/// Loads the image as it is, for the launch path, and has `linker` make resident what can be.
std::unique_ptr<detail::Module> load_module(const Gpu& gpu, const detail::Image& image,
                                            Linker& linker);

}  // namespace ringlane::cuda
