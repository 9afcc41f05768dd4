// Copies and fills. Each waits on the host when CUDA's "API synchronization behavior" says so, and
// no more, so that a caller that relies on more is found out.
#include <algorithm>
#include <cstring>

#include "driver/driver.hpp"

namespace simulator {
namespace {

// An asynchronous copy from pageable memory of up to this size does not wait for its stream.
constexpr u64 kStagingBytes = 64 << 10;

/// One end of a copy.
struct Side {
  Side(CUdeviceptr address, u64 size_bytes) : bytes(std::bit_cast<std::byte*>(address)) {
    require(address != 0);
    if (const std::optional<Range> range = find_range(address)) {
      require(range->holds(address, size_bytes));
      bytes = range->at(address);
      is_pageable = false;
      is_host = range->is_host_visible();
    }
  }

  std::byte* bytes;
  bool is_pageable = true;
  bool is_host = true;
};

CUdeviceptr on_host(const void* memory) { return std::bit_cast<CUdeviceptr>(memory); }

CUdeviceptr on_device(CUdeviceptr address, u64 size_bytes) {
  require(size_bytes == 0 || find_range(address).has_value());
  return address;
}

/// The stream is null for a synchronous call.
void copy(CUdeviceptr to, CUdeviceptr from, u64 size_bytes, std::optional<CUstream> given = {}) {
  CUstream stream = &stream_of(given.value_or(nullptr));
  if (size_bytes == 0) {
    return;
  }
  const Side target(to, size_bytes);
  const Side source(from, size_bytes);
  const bool is_captured = stream->capture != nullptr;
  if (source.is_pageable && !target.is_host && !is_captured) {
    if (!given || size_bytes > kStagingBytes) {
      const KeepLaunchesOut exclusion;
      synchronise(stream);
    }
    auto staged = std::make_shared<std::vector<std::byte>>(source.bytes, source.bytes + size_bytes);
    enqueue(stream, {.name = "copy",
                     .step = [=] { return std::ranges::copy(*staged, target.bytes), true; }});
    return;
  }
  enqueue(stream, make_copy(to, from, size_bytes));
  if ((source.is_pageable || target.is_pageable) && !is_captured) {
    const KeepLaunchesOut exclusion;
    synchronise(stream);
  } else if (!given && (source.is_host || target.is_host)) {
    synchronise(stream);
  }
}

template <class T>
void fill(CUdeviceptr address, T value, u64 count, std::optional<CUstream> given = {}) {
  CUstream stream = &stream_of(given.value_or(nullptr));
  if (count == 0) {
    return;
  }
  const Side target(address, count * sizeof(T));
  require(!target.is_pageable && address % sizeof(T) == 0);
  enqueue(stream, {.name = "fill", .step = [=] {
                     std::fill_n(reinterpret_cast<T*>(target.bytes), count, value);
                     return true;
                   }});
  if (!given && target.is_host) {
    synchronise(stream);
  }
}

}  // namespace

Work make_copy(CUdeviceptr to, CUdeviceptr from, u64 size_bytes) {
  return {.name = "copy",
          .step = [target = Side(to, size_bytes), source = Side(from, size_bytes), size_bytes] {
            std::memmove(target.bytes, source.bytes, size_bytes);
            return true;
          }};
}

// Each defines a synchronous call and its asynchronous form.
#define COPY_CALLS(name, To, From, target, source)                                      \
  SYNCHRONOUS_CALL(name, To to, From from, size_t size) { copy(target, source, size); } \
  STREAM_CALL(name##Async, To to, From from, size_t size, CUstream stream) {            \
    copy(target, source, size, stream);                                                 \
  }
#define FILL_CALLS(name, T)                                                                 \
  SYNCHRONOUS_CALL(name, CUdeviceptr to, T value, size_t count) { fill(to, value, count); } \
  STREAM_CALL(name##Async, CUdeviceptr to, T value, size_t count, CUstream stream) {        \
    fill(to, value, count, stream);                                                         \
  }

COPY_CALLS(cuMemcpy, CUdeviceptr, CUdeviceptr, to, from)
COPY_CALLS(cuMemcpyHtoD, CUdeviceptr, const void*, on_device(to, size), on_host(from))
COPY_CALLS(cuMemcpyDtoH, void*, CUdeviceptr, on_host(to), on_device(from, size))
COPY_CALLS(cuMemcpyDtoD, CUdeviceptr, CUdeviceptr, on_device(to, size), on_device(from, size))
FILL_CALLS(cuMemsetD8, u8)
FILL_CALLS(cuMemsetD16, u16)
FILL_CALLS(cuMemsetD32, u32)

SYNCHRONOUS_CALL(cuMemsetD2D32, CUdeviceptr to, size_t pitch, u32 value, size_t width,
                 size_t rows) {
  for (size_t row = 0; row < rows; ++row) {
    fill(to + row * pitch, value, width);
  }
}

}  // namespace simulator
