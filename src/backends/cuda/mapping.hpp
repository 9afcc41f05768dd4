// Making the user's own memory reachable by kernels.
#pragma once

#include <cstddef>

#include "backends/cuda/driver.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// Takes memory of this GPU, pinned memory, and any other host memory, which it pins. Ranges may
/// overlap and repeat. It waits for running kernels only if some of these pages were wrapped and
/// let go, and are still pinned from then.
detail::Backend::Mapping map(const Gpu& gpu, void* pointer, std::size_t size_bytes);

/// Whether map() pinned any page of this range. Unless the range is wrapped now, the user may have
/// freed that page since, and the driver's pinning may lead to what used to be there.
bool pinned_by_map(const void* address, std::size_t size_bytes);

}  // namespace ringlane::cuda
