// Programs that ringlane has compiled or was given, and functions of the application's own.
#pragma once

#include <memory>

#include "backends/cuda/kernel.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// What LoadedKernel::handle points to.
struct ModuleKernel {
  std::shared_ptr<Kernel> kernel;
  std::span<const ModuleKernel> siblings;  ///< All of its module's.
};

inline const ModuleKernel& module_kernel_of(const detail::LoadedKernel& loaded) {
  return *static_cast<const ModuleKernel*>(loaded.handle);
}
inline Kernel& kernel_of(const detail::LoadedKernel& loaded) {
  return *module_kernel_of(loaded).kernel;
}

/// Whether RINGLANE_PATH sends all kernels down the launch path. Throws Error if it is malformed.
bool launches_only();
inline constexpr const char* kLaunchesOnlyReason = "RINGLANE_PATH is set to launch";

// These wait for running kernels, and throw Error.
std::unique_ptr<detail::Module> load_module(const Gpu& gpu, const detail::Image& image);
std::unique_ptr<detail::Module> adopt_function(const Gpu& gpu,
                                               const detail::GlobalFunction& function);

}  // namespace ringlane::cuda
