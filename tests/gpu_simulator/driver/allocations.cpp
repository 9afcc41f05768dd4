// Allocating and pinning memory.
#include <sys/mman.h>
#include <unistd.h>

#include "driver/driver.hpp"

namespace simulator {
namespace {

using RangeKind = Range::Kind;

struct Allocation {
  std::unique_ptr<Mapping> mapping;
  CUcontext context = nullptr;
  int pinning = 0;
};

auto& allocations = *new std::map<u64, Allocation>;
u64 allocated_bytes = 0;

void account(const Range& range, int change) {
  const bool is_pinning = range.kind == RangeKind::pinning;
  (is_pinning ? shared.counts.pinnings : shared.counts.allocations) += change;
  allocated_bytes += is_pinning ? 0 : change * range.size_bytes;
}

u64 keep(std::unique_ptr<Mapping> mapping, int pinning = 0) {
  const Range range = mapping->range;
  allocations[range.address] = {std::move(mapping), &current(), pinning};
  account(range, 1);
  return range.address;
}

template <class Address>
void allocate(Address* address, u64 size_bytes, RangeKind kind) {
  current();
  refuse_during_capture();
  require(address != nullptr && size_bytes > 0);
  require(shared.counts.allocations < knobs.allocation_limit &&
              size_bytes <= kMemoryBytes - allocated_bytes,
          CUDA_ERROR_OUT_OF_MEMORY);
  *address = std::bit_cast<Address>(keep(std::make_unique<Mapping>(kind, size_bytes)));
}

void free_memory(u64 address, RangeKind kind, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  quiesce(current());
  current();
  const auto found = allocations.find(address);
  require(found != allocations.end(), otherwise);
  const Range& range = found->second.mapping->range;
  require((range.kind == RangeKind::managed ? RangeKind::device : range.kind) == kind, otherwise);
  account(range, -1);
  allocations.erase(found);
}

/// Memory that CUDA does not know has attributes of 0.
void read_attribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  const Range range = find_range(address).value_or(Range{});
  const bool is_known = range.size_bytes > 0;
  const auto put = [&]<class T>(T result) { give(static_cast<T*>(value), is_known ? result : 0); };
  switch (which) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(u32{range.kind >= RangeKind::host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(allocations.contains(range.address) ? allocations[range.address].context
                                                     : &current());
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(range.is_host_visible() ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(u32{range.kind == RangeKind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(static_cast<int*>(value), is_known ? 0 : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(range.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(range.size_bytes);
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace

void destroy_allocations(CUcontext context) {
  std::erase_if(allocations, [&](const auto& each) {
    account(each.second.mapping->range, each.second.context == context ? -1 : 0);
    return each.second.context == context;
  });
}

DRIVER_CALL(cuMemAlloc, CUdeviceptr* address, size_t size) {
  allocate(address, size, RangeKind::device);
}
DRIVER_CALL(cuMemAllocHost, void** address, size_t size) {
  allocate(address, size, RangeKind::host);
}
DRIVER_CALL(cuMemHostAlloc, void** address, size_t size, unsigned) {
  allocate(address, size, RangeKind::host);
}
DRIVER_CALL(cuMemAllocManaged, CUdeviceptr* address, size_t size, unsigned) {
  allocate(address, size, RangeKind::managed);
}

DRIVER_CALL(cuMemFree, CUdeviceptr address) {
  if (address != 0) {
    free_memory(address, RangeKind::device);
  }
}

DRIVER_CALL(cuMemFreeHost, void* memory) {
  free_memory(std::bit_cast<u64>(memory), RangeKind::host);
}

DRIVER_CALL(cuMemHostRegister, void* memory, size_t size_bytes, unsigned flags) {
  static int pinnings_made = 0;
  current();
  const u64 address = std::bit_cast<u64>(memory);
  require(size_bytes > 0);
  require(!find_range(address, size_bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  // As the real driver's pinning does, this fails for pages that are missing or protected.
  const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
  const u64 offset = address % getpagesize();
  require(madvise(std::bit_cast<void*>(address - offset), size_bytes + offset,
                  read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE) == 0);
  keep(std::make_unique<Mapping>(memory, size_bytes, read_only), ++pinnings_made);
}

DRIVER_CALL(cuMemHostUnregister, void* memory) {
  free_memory(std::bit_cast<u64>(memory), RangeKind::pinning,
              CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

DRIVER_CALL(cuMemHostGetDevicePointer, CUdeviceptr* address, void* memory, unsigned) {
  current();
  require(find_range(std::bit_cast<u64>(memory)).value_or(Range{}).is_host_visible());
  give(address, std::bit_cast<u64>(memory));
}

DRIVER_CALL(cuMemGetInfo, size_t* free_bytes, size_t* total_bytes) {
  current();
  offer(free_bytes, kMemoryBytes - allocated_bytes);
  offer(total_bytes, kMemoryBytes);
}

DRIVER_CALL(cuPointerGetAttribute, void* value, CUpointer_attribute which, CUdeviceptr address) {
  require(find_range(address).has_value());
  read_attribute(value, which, address);
}

DRIVER_CALL(cuPointerGetAttributes, unsigned count, CUpointer_attribute* which, void** values,
            CUdeviceptr address) {
  for (unsigned index = 0; index < count; ++index) {
    read_attribute(values[index], which[index], address);
  }
}

}  // namespace simulator

int gpu_simulator::pinning_of(const void* address) {
  using namespace simulator;
  const std::lock_guard lock(shared.mutex);
  const auto found =
      allocations.find(find_range(std::bit_cast<u64>(address)).value_or(Range{}).address);
  return found == allocations.end() ? 0 : found->second.pinning;
}
