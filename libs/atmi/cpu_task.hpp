// Calling a CPU implementation for each work-item of a grid.
#pragma once

#include <span>

#include "atmi/kernel.hpp"
#include "atmi/work.hpp"
#include "compat/dispatch.hpp"

namespace ringlane::atmi {

/// ATMI calls functions of up to 37.
inline constexpr std::size_t kMaxCpuArguments = 64;

/// Copies the arguments.
HostWork make_cpu_task(atmi_generic_fp function, std::span<const std::size_t> sizes,
                       std::span<void* const> arguments, const compat::Extents& items,
                       GroupHandle group);

/// Whether this thread is running a CPU task.
bool in_cpu_task();

}  // namespace ringlane::atmi
