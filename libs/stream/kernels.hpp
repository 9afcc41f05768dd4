// The program of device/kernels.cu or device/kernels.cl, and how its kernels are launched.
#pragma once

#include <cstddef>
#include <ringlane/device.hpp>

namespace ringlane::stream::detail {

Program compile_kernels(const Device& device);

/// A stage that copies its input.
Kernel copy_kernel(const Device& device);

/// For one of those kernels that sweeps once over `bytes`.
Launch sweep_launch(const Device& device, const Kernel& kernel, std::size_t bytes);

/// Adapts the kernel now, if it can run resident, so that the first pages need not be launched.
void prepare_resident(const Device& device, const Kernel& kernel, Launch launch,
                      Arguments arguments);

}  // namespace ringlane::stream::detail
