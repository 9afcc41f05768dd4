#include "backends/cuda/memory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/cpu/host_memory.hpp"
#include "backends/cuda/garbage.hpp"

namespace ringlane::cuda {
namespace {

CUresult try_allocate(void*& address, std::size_t size_bytes, Memory memory) {
  if (memory == Memory::host) {
    return driver().cuMemHostAlloc(&address, size_bytes,
                                   CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  }
  CUdeviceptr pointer = 0;
  const CUresult result = driver().cuMemAlloc(&pointer, size_bytes);
  address = std::bit_cast<void*>(pointer);
  return result;
}

}  // namespace

void* allocate(const Gpu& gpu, std::size_t size_bytes, Memory memory, IfFull if_full) {
  const auto action = [&] {
    return fmt::format("allocate {} bytes of {} memory on cuda:{}", size_bytes,
                       memory == Memory::host ? "pinned host" : "device", gpu.ordinal);
  };
  const std::size_t total_bytes =
      memory == Memory::host ? cpu::host_memory_bytes() : gpu.memory_bytes;
  if (size_bytes > total_bytes) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("cannot {}: there are {} in all", action(), total_bytes));
  }

  const ContextScope scope(gpu.context);
  const std::size_t asked_bytes = std::max<std::size_t>(size_bytes, 1);
  void* address = nullptr;
  CUresult result = try_allocate(address, asked_bytes, memory);
  if (result != CUDA_SUCCESS && !is_fatal(result) && if_full == IfFull::collect) {
    garbage::collect();
    result = try_allocate(address, asked_bytes, memory);
  }
  if (result != CUDA_SUCCESS) {
    fail(result, action());
  }
  return address;
}

void release(CUcontext context, void* address, std::size_t size_bytes, Memory memory) noexcept {
  garbage::add(context, size_bytes, [address, memory](const Quiescence&) {
    if (memory == Memory::host) {
      driver().cuMemFreeHost(address);
    } else {
      driver().cuMemFree(device_pointer(address));
    }
  });
}

int export_dma_buf(const Gpu& gpu, void* address, std::size_t size_bytes) {
  const ContextScope scope(gpu.context);
  const auto get_handle = driver().cuMemGetHandleForAddressRange;
  int descriptor = -1;
  const CUresult result = get_handle == nullptr
                              ? CUDA_ERROR_NOT_SUPPORTED
                              : get_handle(&descriptor, device_pointer(address), size_bytes,
                                           CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  check(result, "export a dma-buf, which needs NVIDIA's open kernel modules");
  return descriptor;
}

Region locate(const void* address, std::size_t size_bytes) {
  unsigned type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  CUdeviceptr seen_as = 0;
  CUdeviceptr start = 0;
  std::size_t extent_bytes = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, attributes.size()> values{&type,    &managed, &ordinal,
                                              &seen_as, &start,   &extent_bytes};
  // Unlike its singular form, this call takes an address that the driver does not know.
  const CUdeviceptr pointer = device_pointer(address);
  check(
      driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), pointer),
      "look up an address");

  Region region{.ordinal = ordinal,
                .reachable = seen_as == pointer,
                .seen_as = std::bit_cast<void*>(seen_as)};
  if (managed != 0) {
    region.kind = Region::Kind::managed;
  } else if (type == CU_MEMORYTYPE_DEVICE) {
    region.kind = Region::Kind::device;
  } else if (type == CU_MEMORYTYPE_HOST) {
    region.kind = Region::Kind::pinned;
  }
  const std::size_t offset_bytes = pointer - start;
  region.whole = offset_bytes < extent_bytes && size_bytes <= extent_bytes - offset_bytes;
  return region;
}

}  // namespace ringlane::cuda
