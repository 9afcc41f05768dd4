// The program of device/kernels.cu or device/kernels.cl, and how its kernels are launched.
#pragma once

#include <cstddef>
#include <ringlane/device.hpp>

namespace ringlane::stream::detail {

Program compile_kernels(const Device& device);

/// For one of those kernels that sweeps once over `bytes`.
Launch sweep_launch(const Device& device, const Kernel& kernel, std::size_t bytes);

}  // namespace ringlane::stream::detail
