// Allocating and copying.
#include "atmi/memory.hpp"

#include <cstring>

#include "atmi/runtime.hpp"

namespace ringlane::atmi {
namespace {

using Side = std::optional<Allocations::Part>;

/// A side that is empty is the program's own memory.
void copy_now(void* to, const Side& target, const void* from, const Side& source,
              std::size_t size_bytes) {
  if (target && source) {
    target->buffer.copy_from(source->buffer);
  } else if (target) {
    target->buffer.upload(std::span(static_cast<const std::byte*>(from), size_bytes));
  } else if (source) {
    source->buffer.download(std::span(static_cast<std::byte*>(to), size_bytes));
  } else if (size_bytes != 0) {
    std::memmove(to, from, size_bytes);
  }
}

}  // namespace

void* Allocations::allocate(Gpu& gpu, std::size_t size_bytes, Memory memory) {
  const Buffer buffer = gpu.device().allocate(size_bytes, memory);
  const std::scoped_lock lock(mutex_);
  allocations_.emplace(reinterpret_cast<std::uintptr_t>(buffer.data()), Part{buffer, &gpu});
  return buffer.data();
}

void Allocations::free(void* address) {
  std::unique_lock lock(mutex_);
  const auto node = allocations_.extract(reinterpret_cast<std::uintptr_t>(address));
  lock.unlock();
  if (node.empty()) {
    refuse("{} did not come from atmi_malloc, or it was freed already", address);
  }
}

Side Allocations::find(const void* address) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const std::scoped_lock lock(mutex_);
  const auto next = allocations_.upper_bound(number);
  if (next == allocations_.begin()) {
    return std::nullopt;
  }
  const auto& [start, whole] = *std::prev(next);
  const std::size_t offset = number - start;
  if (offset >= whole.buffer.size_bytes()) {
    return std::nullopt;
  }
  return Part{whole.buffer.view(offset, whole.buffer.size_bytes() - offset), whole.gpu};
}

Side Allocations::find(const void* address, std::size_t size_bytes) const {
  const Side part = size_bytes == 0 ? Side{} : find(not_null(address, "an address of the copy"));
  if (!part) {
    return std::nullopt;
  }
  if (size_bytes > part->buffer.size_bytes()) {
    refuse("cannot copy {} bytes at {}: its allocation ends after {}", size_bytes, address,
           part->buffer.size_bytes());
  }
  return Part{part->buffer.view(0, size_bytes), part->gpu};
}

void Allocations::copy(void* to, const void* from, std::size_t size_bytes) const {
  copy_now(to, find(to, size_bytes), from, find(from, size_bytes), size_bytes);
}

Work Allocations::make_copy(void* to, const void* from, std::size_t size_bytes) const {
  const Side target = find(to, size_bytes);
  const Side source = find(from, size_bytes);
  if (!target || !source) {
    return HostWork{.run = [=](TaskHandle /*task*/, std::size_t /*part*/) {
      copy_now(to, target, from, source, size_bytes);
    }};
  }
  return DeviceWork{.gpu = target->buffer.memory() == Memory::device ? target->gpu : source->gpu,
                    .submit = [=](const Queue& queue, const std::vector<Task>& after) {
                      return queue.copy(target->buffer, source->buffer, {.after = after});
                    }};
}

extern "C" {

atmi_status_t atmi_malloc(void** pointer, size_t size, atmi_mem_place_t place) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    void*& result = *not_null(pointer, "the place for the pointer");
    const bool on_host = (place.dev_type & ATMI_DEVTYPE_CPU) != 0;
    if (!on_host && (place.dev_type & ATMI_DEVTYPE_GPU) == 0) {
      refuse("there is no memory on devices of type {}", static_cast<int>(place.dev_type));
    }
    Gpu& gpu = runtime.gpu(on_host ? 0 : place.dev_id);
    // Each allocation needs an address of its own.
    result = runtime.allocations.allocate(gpu, std::max<std::size_t>(size, 1),
                                          on_host ? Memory::host : Memory::device);
  });
}

atmi_status_t atmi_free(void* pointer) {
  return with_runtime(__func__, [&](Runtime& runtime) { runtime.allocations.free(pointer); });
}

atmi_status_t atmi_memcpy(void* destination, const void* source, size_t size) {
  return with_runtime(
      __func__, [&](Runtime& runtime) { runtime.allocations.copy(destination, source, size); });
}

}  // extern "C"
}  // namespace ringlane::atmi
