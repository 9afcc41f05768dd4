#include "backends/cuda/transfers.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/host_memory.hpp"
#include "backends/cuda/mapping.hpp"
#include "backends/cuda/memory.hpp"

namespace ringlane::cuda {
namespace {

// Large enough to hide the cost of a call, and small enough to stay in the CPU's cache.
constexpr std::size_t kChunkBytes = std::size_t{512} << 10U;
constexpr std::string_view kCopyAction = "copy a buffer";

Region locate_trusted(const void* address, std::size_t size_bytes) {
  return pinned_by_map(address, size_bytes) ? Region{} : locate(address, size_bytes);
}

bool needs_staging(const Region& region) {
  return region.kind == Region::Kind::pageable ||
         (region.kind == Region::Kind::pinned && !region.whole);
}

void finish(CUstream stream) { check(driver().cuStreamSynchronize(stream), kCopyAction); }

/// Two chunks of pinned memory: the CPU works on one while the GPU has the other.
struct Chunks {
  [[nodiscard]] std::byte* holding(std::size_t at) const {
    return block.as<std::byte>() + at % (2 * kChunkBytes);
  }

  void upload(CUstream stream, std::byte* to, const std::byte* from, std::size_t size_bytes) const {
    for (std::size_t at = 0; at < size_bytes; at += kChunkBytes) {
      const std::size_t bytes = std::min(kChunkBytes, size_bytes - at);
      std::memcpy(holding(at), from + at, bytes);
      if (at > 0) {
        finish(stream);  // Frees the other chunk for the next turn.
      }
      start_copy(stream, to + at, holding(at), bytes);
    }
    finish(stream);
  }

  void download(CUstream stream, std::byte* to, const std::byte* from,
                std::size_t size_bytes) const {
    const auto bytes_at = [&](std::size_t at) { return std::min(kChunkBytes, size_bytes - at); };
    start_copy(stream, holding(0), from, bytes_at(0));
    for (std::size_t at = 0; at < size_bytes; at += kChunkBytes) {
      finish(stream);
      if (const std::size_t next = at + kChunkBytes; next < size_bytes) {
        start_copy(stream, holding(next), from + next, bytes_at(next));
      }
      std::memcpy(to + at, holding(at), bytes_at(at));
    }
  }

  detail::Block block;
};

}  // namespace

void copy_now(Context& context, void* to, const void* from, std::size_t size_bytes) {
  if (size_bytes == 0) {
    return;
  }
  const ContextScope scope(context.gpu.context);
  const Region target = locate_trusted(to, size_bytes);
  const Region source = locate_trusted(from, size_bytes);
  if (target.on_host() && source.on_host()) {
    std::memmove(to, from, size_bytes);
    return;
  }
  const StreamHandle stream = context.stream_pool.take(context.gpu.top_priority);
  if (!needs_staging(source) && !needs_staging(target)) {
    start_copy(stream.get(), to, from, size_bytes);
    return finish(stream.get());
  }
  const Chunks chunks{context.host_pool.allocate(2 * kChunkBytes)};
  std::invoke(needs_staging(source) ? &Chunks::upload : &Chunks::download, chunks, stream.get(),
              static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size_bytes);
}

void fill_now(Context& context, void* to, std::size_t size_bytes,
              std::span<const std::byte> pattern) {
  const ContextScope scope(context.gpu.context);
  if (locate(to, size_bytes).on_host()) {
    cpu::fill_pattern(to, size_bytes, pattern);
  } else {
    const auto calls = context.services.fill(to, size_bytes, pattern);
    run_now(context, {calls.data(), calls.size()}, "fill a buffer");
  }
}

void run_now(Context& context, std::span<const OwnedCall> calls, std::string_view action) {
  const ContextScope scope(context.gpu.context);
  const StreamHandle stream = context.stream_pool.take(context.gpu.top_priority);
  context.recall_runs();
  for (const OwnedCall& call : calls) {
    launch_now(call.call(), stream.get());
  }
  check(driver().cuStreamSynchronize(stream.get()), action);
}

bool suits_copy_engine(const Gpu& gpu, const void* to, const void* from, std::size_t size_bytes) {
  const ContextScope scope(gpu.context);
  const Region target = locate(to, size_bytes);
  const Region source = locate(from, size_bytes);
  const auto is_pinned = [](const Region& region) { return region.kind == Region::Kind::pinned; };
  const auto is_local = [&](const Region& region) {
    return region.reachable && (is_pinned(region) || region.ordinal == gpu.ordinal);
  };
  const auto is_split = [&](const Region& region) { return is_pinned(region) && !region.whole; };
  return !is_local(target) || !is_local(source) ||
         !((is_pinned(target) && is_pinned(source)) || is_split(target) || is_split(source));
}

void start_copy(CUstream stream, void* to, const void* from, std::size_t size_bytes) {
  check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), size_bytes, stream),
        kCopyAction);
}

}  // namespace ringlane::cuda
