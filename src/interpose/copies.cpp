// The application's copies and fills. Small ones become kernels, so that they join batches and
// runs.
#include <cstring>

#include "backends/cuda/memory.hpp"
#include "interpose/process.hpp"
#include "interpose/waits.hpp"

namespace ringlane::interpose {
namespace {

using cuda::Region;

enum class Direction : u8 { upload, download, on_device, any };

struct Copy {
  CUdeviceptr to;
  CUdeviceptr from;
  std::size_t size_bytes;
  Direction direction;
  bool is_async;
};

void* address_of(CUdeviceptr pointer) { return std::bit_cast<void*>(pointer); }

/// A kernel, unlike a copy engine, needs room on a multiprocessor. A kernel of another stream may
/// have taken it all, and be waiting for this very copy.
bool takes_copies(const AppStream& stream) {
  return stream.takes_tasks() && stream.context.last_launched.load() == &stream;
}

/// A synchronous write to the device may return before it is done, and programs get away with using
/// the memory at once in another stream. They would not, if it were pending.
bool may_lag(const AppStream& stream) {
  return !stream.context.has_streams() && Process::get().is_self_contained();
}

/// In the default stream, CUDA orders a copy with the work of the contexts that own the memory too.
CUresult pass_copy(const Invocation& invocation, AppStream* stream) {
  const bool may_span_contexts =
      stream != nullptr && stream->is_legacy() && !Process::get().is_self_contained();
  return invocation.pass(may_span_contexts ? nullptr : stream);
}

/// Says which way it goes. Nothing unless it is small, and each side is sure to be valid.
std::optional<Direction> check(AppContext& context, const Copy& copy) {
  if (copy.size_bytes == 0 || copy.size_bytes > cuda::Stream::kSmallCopyBytes || copy.to == 0 ||
      copy.from == 0) {
    return std::nullopt;
  }
  const bool to_device = context.is_allocated(copy.to, copy.size_bytes);
  const bool from_device = context.is_allocated(copy.from, copy.size_bytes);
  const bool overlaps =
      copy.to < copy.from + copy.size_bytes && copy.from < copy.to + copy.size_bytes;
  const Direction direction = !from_device ? Direction::upload
                              : to_device  ? Direction::on_device
                                           : Direction::download;
  const bool is_as_named = copy.direction == Direction::any || copy.direction == direction;
  return (to_device || from_device) && !overlaps && is_as_named ? std::optional(direction)
                                                                : std::nullopt;
}

/// In a program with queues, a blocking copy goes behind the tasks of the one that is busy, as it
/// would go behind the launches that they were.
bool try_copy_in_queue(AppStream& legacy, const detail::HostCopy& copy) {
  AppContext& context = legacy.context;
  Process::get().show_queues(&context);
  cuda::Context* const engine = context.engine();
  if (engine == nullptr ||
      !(legacy.coverage.has_only_tasks() || context.coverage.has_only_tasks())) {
    return false;
  }
  const auto list = engine->lock_streams();
  cuda::Stream* busy = nullptr;
  cuda::Stream* used = nullptr;
  for (cuda::Stream* stream : engine->streams()) {
    if (stream->is_blocking() && stream->completed() < stream->tail() &&
        (std::exchange(busy, stream) != nullptr || stream->is_borrowed())) {
      return false;
    }
    used = stream->is_blocking() && !stream->is_borrowed() && stream->tail() != 0 ? stream : used;
  }
  cuda::Stream* const chosen = busy != nullptr ? busy : used;
  const bool may_read_early = copy.is_upload && busy != nullptr && context.shares_pageable_memory;
  return chosen != nullptr && !may_read_early && chosen->try_copy_now(copy, chosen->tail());
}

CUresult download(AppStream& stream, const Copy& copy) {
  std::optional<cuda::Stream::Staging> staging;
  stream.add_task([&](cuda::Stream& engine) {
    staging = engine.download(address_of(copy.from), copy.size_bytes);
  });
  stream.engine()->try_await(*staging);
  const CUresult deferred = Process::get().deferred_wait.complete();
  const CUresult result = deferred != CUDA_SUCCESS ? deferred : await(stream);
  if (result == CUDA_SUCCESS) {
    std::memcpy(address_of(copy.to), staging->bytes, copy.size_bytes);
  }
  return result;
}

/// A synchronous upload waits for the kernels before it, which may be writing its source.
CUresult upload(AppStream& stream, const Copy& copy) {
  DeferredWait& deferred = Process::get().deferred_wait;
  bool is_idle = stream.engine()->completed() >= stream.last_kernel.load(std::memory_order_relaxed);
  if (!is_idle && !copy.is_async && stream.context.shares_pageable_memory &&
      !deferred.is_enabled()) {
    if (const CUresult result = await(stream); result != CUDA_SUCCESS) {
      return result;
    }
    is_idle = true;
  }
  const bool waits =
      !copy.is_async && !(may_lag(stream) && (is_idle || deferred.try_begin(stream)));
  stream.add_task([&](cuda::Stream& engine) {
    engine.upload(address_of(copy.to), address_of(copy.from), copy.size_bytes, waits);
  });
  return waits ? await(stream) : CUDA_SUCCESS;
}

/// Nothing if the driver has to do it.
std::optional<CUresult> try_copy(AppStream& stream, const Copy& copy) {
  const Process& process = Process::get();
  const bool may_join_queue =
      stream.is_legacy() && !copy.is_async && process.has_blocking_queues() && process.may_elide();
  const std::optional<Direction> direction =
      may_join_queue || takes_copies(stream) ? check(stream.context, copy) : std::nullopt;
  if (!direction) {
    return std::nullopt;
  }
  const auto add_kernel = [&](bool is_awaited) {
    stream.add_task([&](cuda::Stream& engine) {
      const cuda::Services& services = stream.context.engine()->services;
      engine.submit(
          services.copy(address_of(copy.to), address_of(copy.from), copy.size_bytes).call(),
          {.is_awaited = is_awaited});
      stream.last_kernel.store(engine.tail(), std::memory_order_relaxed);
    });
    return is_awaited ? await(stream) : CUDA_SUCCESS;
  };
  if (direction == Direction::on_device) {
    return !may_join_queue && (copy.is_async || may_lag(stream)) ? std::optional(add_kernel(false))
                                                                 : std::nullopt;
  }

  const bool is_upload = direction == Direction::upload;
  const Region host = cuda::locate(address_of(is_upload ? copy.from : copy.to), copy.size_bytes);
  if (host.kind == Region::Kind::pinned && host.whole && host.reachable && !may_join_queue) {
    return add_kernel(!copy.is_async);
  }
  if (host.kind != Region::Kind::pageable) {
    return std::nullopt;
  }
  if (may_join_queue) {
    const detail::HostCopy host_copy{address_of(copy.to), address_of(copy.from), copy.size_bytes,
                                     is_upload};
    return try_copy_in_queue(stream, host_copy) ? std::optional(CUDA_SUCCESS) : std::nullopt;
  }
  if (!is_upload) {
    return download(stream, copy);
  }
  // A host function in the stream may still be writing the source.
  return copy.is_async || stream.coverage.has_only_tasks() ||
                 stream.context.coverage.has_only_tasks()
             ? std::optional(upload(stream, copy))
             : std::nullopt;
}

template <Direction kDirection, bool kAsync>
CUresult copy_memory(const Invocation& invocation, CUdeviceptr to, CUdeviceptr from,
                     std::size_t size_bytes, CUstream handle) {
  Process& process = Process::get();
  AppStream* const stream = process.find_stream(invocation, kAsync ? handle : nullptr);
  if (stream == nullptr) {
    return invocation.pass();
  }
  stream->context.throw_if_work_was_lost();
  if (const auto result = try_copy(*stream, {to, from, size_bytes, kDirection, kAsync})) {
    return *result;
  }
  const CUresult result = pass_copy(invocation, stream);
  // The stream is idle now, and knowing that lets the next copies and waits be quicker.
  if (!kAsync && kDirection == Direction::download && size_bytes != 0 && result == CUDA_SUCCESS &&
      process.may_elide() && stream->context.engine() != nullptr) {
    return await(*stream);
  }
  return result;
}

template <class Value, bool kAsync>
CUresult fill_memory(const Invocation& invocation, CUdeviceptr to, Value value, std::size_t count,
                     CUstream handle) {
  // The driver's own fill is a kernel too, so much larger ones lose nothing.
  constexpr std::size_t kMaxBytes = std::size_t{4} << 20U;
  AppStream* const stream = Process::get().find_stream(invocation, kAsync ? handle : nullptr);
  if (stream == nullptr || !takes_copies(*stream) || !(kAsync || may_lag(*stream)) || count == 0 ||
      count > kMaxBytes / sizeof value || to % sizeof value != 0 ||
      !stream->context.is_allocated(to, count * sizeof value)) {
    return pass_copy(invocation, stream);
  }
  stream->context.throw_if_work_was_lost();
  stream->add_task([&](cuda::Stream& engine) {
    engine.fill(address_of(to), count * sizeof value, std::as_bytes(std::span(&value, 1)));
  });
  return CUDA_SUCCESS;
}

constexpr std::array kCopyHooks{
    Hook{"cuMemcpy", 7000, handle<copy_memory<Direction::any, false>>},
    Hook{"cuMemcpyAsync", 7000, handle<copy_memory<Direction::any, true>>},
    Hook{"cuMemcpyHtoD_v2", 7000, handle<copy_memory<Direction::upload, false>>},
    Hook{"cuMemcpyHtoDAsync_v2", 7000, handle<copy_memory<Direction::upload, true>>},
    Hook{"cuMemcpyDtoH_v2", 7000, handle<copy_memory<Direction::download, false>>},
    Hook{"cuMemcpyDtoHAsync_v2", 7000, handle<copy_memory<Direction::download, true>>},
    Hook{"cuMemcpyDtoD_v2", 7000, handle<copy_memory<Direction::on_device, false>>},
    Hook{"cuMemcpyDtoDAsync_v2", 7000, handle<copy_memory<Direction::on_device, true>>},
    Hook{"cuMemsetD8_v2", 7000, handle<fill_memory<std::uint8_t, false>>},
    Hook{"cuMemsetD8Async", 7000, handle<fill_memory<std::uint8_t, true>>},
    Hook{"cuMemsetD16_v2", 7000, handle<fill_memory<std::uint16_t, false>>},
    Hook{"cuMemsetD16Async", 7000, handle<fill_memory<std::uint16_t, true>>},
    Hook{"cuMemsetD32_v2", 7000, handle<fill_memory<std::uint32_t, false>>},
    Hook{"cuMemsetD32Async", 7000, handle<fill_memory<std::uint32_t, true>>},
};

}  // namespace

std::span<const Hook> copy_hooks() { return kCopyHooks; }

}  // namespace ringlane::interpose
