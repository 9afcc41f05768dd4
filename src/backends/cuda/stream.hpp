// The launch path.
#pragma once

#include <memory>

#include "backends/cuda/services.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cuda {

/// LoadedKernel::handle must be a CUfunction. The executor's `workers` are left out of the room for
/// cooperative launches. `gpu` and `services` must outlive the stream.
std::unique_ptr<detail::Stream> make_stream(const Gpu& gpu, const Services& services,
                                            std::uint32_t workers, Priority priority);

/// Backend::signal_from and Backend::hold. The latter needs a traffic::Pass.
void signal_from(const Gpu& gpu, CUstream stream, std::uint64_t* word);
void hold(const Gpu& gpu, CUstream stream, std::uint64_t* word);

}  // namespace ringlane::cuda
