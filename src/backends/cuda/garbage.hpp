// What can be given back to the driver only in a Quiescence, kept until one is cheap or needed.
#pragma once

#include <cstddef>
#include <functional>

#include "backends/cuda/quiescence.hpp"

namespace ringlane::cuda::garbage {

enum class Urgency : bool {
  when_idle,  ///< Once the GPU has none of our work, or much has piled up.
  at_once,    ///< As soon as running kernels allow.
};

/// `dispose` will be called in a Quiescence, with `context` current, unless the process ends first.
/// Does not block.
void add(CUcontext context, std::size_t size_bytes, std::function<void(const Quiescence&)> dispose,
         Urgency urgency = Urgency::when_idle);

/// Disposes of everything, waiting for running kernels if there is anything. Throws Error.
void collect();

/// Disposes of everything if nothing of ours is running.
void collect_if_idle();

/// Drops what a context held, which is being destroyed.
void forget(CUcontext context);

}  // namespace ringlane::cuda::garbage
