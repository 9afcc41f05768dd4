// Copies, fills and kernels that block until they are done. Each takes a stream of its own, which a
// Quiescence does not pause. Any thread may call them, and they throw Error.
#pragma once

#include "backends/cuda/context.hpp"

namespace ringlane::cuda {

/// Host memory that is not known to be pinned goes through pinned memory of our own. The driver
/// would do the same, but it refuses a range that is pinned in part, and trusts a pinning that is
/// stale.
void copy_now(Context& context, void* to, const void* from, std::size_t size_bytes);
void fill_now(Context& context, void* to, std::size_t size_bytes,
              std::span<const std::byte> pattern);
/// `action` completes "cannot ...".
void run_now(Context& context, std::span<const OwnedCall> calls, std::string_view action);

/// Whether cuMemcpyAsync would do. The driver copies from host to host on the calling thread, once
/// the stream has drained, and refuses a range that spans two pinnings.
bool suits_copy_engine(const Gpu& gpu, const void* to, const void* from, std::size_t size_bytes);
void start_copy(CUstream stream, void* to, const void* from, std::size_t size_bytes);

}  // namespace ringlane::cuda
