// The one device, and its contexts.
#include <algorithm>
#include <cstdio>

#include "driver/driver.hpp"

namespace simulator {
namespace {

bool is_initialised = false;
auto& contexts = *new std::deque<CUctx_st>(1);  // The primary one first. None is ever freed.
int primary_users = 0;
// Not a vector, since a thread's other destructors may still make calls.
thread_local std::array<CUcontext, 64> context_stack;
thread_local u32 context_depth = 0;

CUcontext top() {
  check_device(0);
  return context_depth == 0 ? nullptr : context_stack[context_depth - 1];
}

CUctx_st& alive(CUcontext context) {
  require(std::ranges::any_of(contexts, [&](const CUctx_st& each) { return &each == context; }),
          CUDA_ERROR_INVALID_CONTEXT);
  require(!context->streams.empty(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

CUctx_st& healthy(CUcontext context) {
  const CUresult error = alive(context).error;
  require(error == CUDA_SUCCESS, error);
  return *context;
}

void push(CUcontext context) {
  require(context_depth < context_stack.size(), CUDA_ERROR_OUT_OF_MEMORY);
  context_stack[context_depth++] = context;
}

CUcontext open(CUctx_st& context) {
  static u64 opened = 0;
  if (context.streams.empty()) {
    context.id = ++opened;
    context.error = CUDA_SUCCESS;
    context.limits = {{CU_LIMIT_STACK_SIZE, 1024},
                      {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                      {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20}};
    add_stream(context);
  }
  return &context;
}

void close(CUctx_st& context) {
  quiesce(context);
  destroy_streams(context);
  destroy_modules(&context);
  destroy_allocations(&context);
}

int device_attribute(CUdevice_attribute which) {
#define ATTRIBUTE(name, value) {CU_DEVICE_ATTRIBUTE_##name, int(value)}
  static auto& values = *new std::map<CUdevice_attribute, int>{
      ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, kArchitecture / 10),
      ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, kArchitecture % 10),
      ATTRIBUTE(MULTIPROCESSOR_COUNT, kMultiprocessors),
      ATTRIBUTE(WARP_SIZE, kWarpSize),
      ATTRIBUTE(CLOCK_RATE, 1'750'000),
      ATTRIBUTE(MAX_THREADS_PER_BLOCK, kMaxBlockThreads),
      ATTRIBUTE(MAX_BLOCK_DIM_X, kMaxBlock[0]),
      ATTRIBUTE(MAX_BLOCK_DIM_Y, kMaxBlock[1]),
      ATTRIBUTE(MAX_BLOCK_DIM_Z, kMaxBlock[2]),
      ATTRIBUTE(MAX_GRID_DIM_X, kMaxGrid[0]),
      ATTRIBUTE(MAX_GRID_DIM_Y, kMaxGrid[1]),
      ATTRIBUTE(MAX_GRID_DIM_Z, kMaxGrid[2]),
      ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, kMultiprocessor.blocks),
      ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, kMultiprocessor.warps * kWarpSize),
      ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, kMultiprocessor.registers),
      ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, kMultiprocessor.registers),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, kDefaultSharedBytes),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, kMaxSharedBytes),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, kMultiprocessor.shared_bytes),
      ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, kReservedSharedBytes),
      ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 64 << 10),
      ATTRIBUTE(CLUSTER_LAUNCH, kArchitecture >= 90 ? 1 : 0),
      ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1),
      ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS, 1),
      ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1),
      ATTRIBUTE(CONCURRENT_KERNELS, 1),
      ATTRIBUTE(CONCURRENT_MANAGED_ACCESS, 1),
      ATTRIBUTE(COOPERATIVE_LAUNCH, 1),
      ATTRIBUTE(HOST_REGISTER_SUPPORTED, 1),
      ATTRIBUTE(MANAGED_MEMORY, 1),
      ATTRIBUTE(READ_ONLY_HOST_REGISTER_SUPPORTED, 1),
      ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED, 1),
      ATTRIBUTE(UNIFIED_ADDRESSING, 1),
  };
#undef ATTRIBUTE
  return values[which];  // 0 for the rest.
}

}  // namespace

void check_device(CUdevice device) {
  require(is_initialised, CUDA_ERROR_NOT_INITIALIZED);
  require(device == 0, CUDA_ERROR_INVALID_DEVICE);
}

CUctx_st& current() { return healthy(top()); }

DRIVER_CALL(cuInit, unsigned flags) {
  require(flags == 0);
  is_initialised = true;
}

DRIVER_CALL(cuDeviceGetCount, int* count) {
  check_device(0);
  give(count, 1);
}

DRIVER_CALL(cuDeviceGet, CUdevice* device, int ordinal) {
  check_device(ordinal);
  give(device, ordinal);
}

DRIVER_CALL(cuDeviceGetName, char* name, int size, CUdevice device) {
  check_device(device);
  std::snprintf(name, size, "Simulated GPU");
}

DRIVER_CALL(cuDeviceTotalMem, size_t* size_bytes, CUdevice device) {
  check_device(device);
  give(size_bytes, kMemoryBytes);
}

DRIVER_CALL(cuDeviceGetAttribute, int* value, CUdevice_attribute which, CUdevice device) {
  check_device(device);
  give(value, device_attribute(which));
}

DRIVER_CALL(cuDevicePrimaryCtxRetain, CUcontext* context, CUdevice device) {
  check_device(device);
  give(context, open(contexts[0]));
  ++primary_users;
}

DRIVER_CALL(cuDevicePrimaryCtxRelease, CUdevice device) {
  check_device(device);
  require(primary_users > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--primary_users == 0) {
    close(contexts[0]);
  }
}

DRIVER_CALL(cuDevicePrimaryCtxReset, CUdevice device) {
  check_device(device);
  close(contexts[0]);
}

DRIVER_CALL(cuDevicePrimaryCtxGetState, CUdevice device, unsigned* flags, int* is_active) {
  check_device(device);
  give(flags, 0);
  give(is_active, contexts[0].streams.empty() ? 0 : 1);
}

DRIVER_CALL(cuCtxCreate, CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  check_device(device);
  give(context, open(contexts.emplace_back()));
  push(*context);
}

DRIVER_CALL(cuCtxDestroy, CUcontext context) {
  require(context != &contexts[0], CUDA_ERROR_INVALID_CONTEXT);
  close(alive(context));
  context_depth -= top() == context ? 1 : 0;
}

DRIVER_CALL(cuCtxGetCurrent, CUcontext* context) { give(context, top()); }
DRIVER_CALL(cuCtxPushCurrent, CUcontext context) { push(&alive(context)); }

DRIVER_CALL(cuCtxPopCurrent, CUcontext* context) {
  require(top() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  offer(context, context_stack[--context_depth]);
}

DRIVER_CALL(cuCtxSetCurrent, CUcontext context) {
  context_depth -= top() != nullptr ? 1 : 0;
  if (context != nullptr) {
    push(context);
  }
}

DRIVER_CALL(cuCtxGetDevice_v2, CUdevice* device, CUcontext context) {
  alive(context != nullptr ? context : top());
  give(device, 0);
}

DRIVER_CALL(cuCtxGetDevice, CUdevice* device) { body_of_cuCtxGetDevice_v2(device, nullptr); }

DRIVER_CALL(cuCtxGetId, CUcontext context, unsigned long long* id) {
  give(id, alive(context != nullptr ? context : top()).id);
}

DRIVER_CALL(cuCtxSynchronize_v2, CUcontext context) {
  context = &healthy(context != nullptr ? context : top());
  drain(*context);
  healthy(context);
}

DRIVER_CALL(cuCtxSynchronize, void) { body_of_cuCtxSynchronize_v2(nullptr); }

DRIVER_CALL(cuCtxGetStreamPriorityRange, int* least, int* greatest) {
  current();
  offer(least, 0);
  offer(greatest, kTopPriority);
}

DRIVER_CALL(cuCtxGetFlags, unsigned* flags) { give(flags, 0U); }

DRIVER_CALL(cuCtxGetLimit, size_t* value, CUlimit limit) {
  require(current().limits.contains(limit), CUDA_ERROR_UNSUPPORTED_LIMIT);
  give(value, current().limits[limit]);
}

DRIVER_CALL(cuCtxSetLimit, CUlimit limit, size_t value) {
  require(current().limits.contains(limit), CUDA_ERROR_UNSUPPORTED_LIMIT);
  if (value > current().limits[limit]) {
    quiesce(current());
  }
  current().limits[limit] = value;
}

}  // namespace simulator
