// Programs that ringlane has compiled or was given, and functions of the application's own.
#pragma once

#include <memory>

#include "backends/cuda/kernel.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

class Context;

inline Kernel& kernel_of(const detail::LoadedKernel& loaded) {
  return **static_cast<const std::shared_ptr<Kernel>*>(loaded.handle);
}

/// Whether RINGLANE_PATH sends all kernels down the launch path. Throws Error if it is malformed.
bool launches_only();
inline constexpr const char* kLaunchesOnlyReason = "RINGLANE_PATH is set to launch";

// These wait for running kernels, and throw Error.
std::unique_ptr<detail::Module> load_module(Context& context, const detail::Image& image);
std::unique_ptr<detail::Module> adopt_function(const Gpu& gpu,
                                               const detail::GlobalFunction& function);

}  // namespace ringlane::cuda
