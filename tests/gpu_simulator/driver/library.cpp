// The library itself: its version, its errors' names, its symbols, and its interface for tests.
#include <algorithm>

#include "driver/driver.hpp"

#undef cuGetProcAddress

namespace simulator {
namespace {

std::map<std::string, void*>& published() {
  static auto& calls = *new std::map<std::string, void*>;
  return calls;
}

CUdriverProcAddressQueryResult find_call(const std::string& name, int version, cuuint64_t flags,
                                         void** address) {
  // Versions of calls that are older than CUDA 11.3, where cuGetProcAddress began, need no entry.
  static const auto& first_versions = *new std::map<std::string, int>{
      {"cuCtxCreate_v4", 12050},          {"cuCtxGetDevice_v2", 13000},
      {"cuCtxSynchronize_v2", 13000},     {"cuEventElapsedTime_v2", 12080},
      {"cuGetProcAddress_v2", 12000},     {"cuGraphAddDependencies_v2", 12030},
      {"cuGraphAddKernelNode_v2", 12000}, {"cuGraphExecKernelNodeSetParams_v2", 12000},
      {"cuStreamGetCtx_v2", 12050}};
  require(version <= CUDA_VERSION && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  give(address, nullptr);
  auto status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const std::string& symbol : {name + "_v4", name + "_v2", name}) {
    if (first_versions.contains(symbol) && version < first_versions.at(symbol)) {
      status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
      continue;
    }
    const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    for (const char* suffix : {per_thread ? "_ptsz" : "", per_thread ? "_ptds" : "", ""}) {
      if (const auto found = published().find(symbol + suffix); found != published().end()) {
        *address = found->second;
        return CU_GET_PROC_ADDRESS_SUCCESS;
      }
    }
  }
  return status;
}

void name_error(CUresult error, const char** name, const char** text) {
#define ERROR(suffix, meaning) {CUDA_ERROR_##suffix, "CUDA_ERROR_" #suffix, meaning}
  static constexpr struct {
    CUresult code;
    const char* name;
    const char* text;
  } kErrors[] = {
      {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
      ERROR(ASSERT, "an assertion failed in a kernel"),
      ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
      ERROR(COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks for a cooperative launch"),
      ERROR(HARDWARE_STACK_ERROR, "a kernel's stack overflowed"),
      ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory is pinned already"),
      ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory is not pinned"),
      ERROR(ILLEGAL_ADDRESS, "a kernel used an illegal address"),
      ERROR(ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction"),
      ERROR(ILLEGAL_STATE, "the object is in the wrong state"),
      ERROR(INVALID_CLUSTER_SIZE, "invalid cluster size"),
      ERROR(INVALID_CONTEXT, "invalid context"),
      ERROR(INVALID_DEVICE, "invalid device"),
      ERROR(INVALID_HANDLE, "invalid handle"),
      ERROR(INVALID_IMAGE, "invalid image"),
      ERROR(INVALID_PC, "a kernel called an invalid address"),
      ERROR(INVALID_PTX, "the PTX does not compile"),
      ERROR(INVALID_VALUE, "invalid argument"),
      ERROR(LAUNCH_FAILED, "unspecified launch failure"),
      ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
      ERROR(LAUNCH_TIMEOUT, "a kernel can never end"),
      ERROR(MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
      ERROR(NO_BINARY_FOR_GPU, "the image has no code for this device"),
      ERROR(NOT_FOUND, "no such symbol"),
      ERROR(NOT_INITIALIZED, "cuInit has not been called"),
      ERROR(NOT_READY, "not ready"),
      ERROR(NOT_SUPPORTED, "not supported"),
      ERROR(OUT_OF_MEMORY, "out of memory"),
      ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
      ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error spoilt the capture"),
      ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
      ERROR(UNSUPPORTED_LIMIT, "no such limit"),
  };
#undef ERROR
  const auto* found = std::ranges::find(kErrors, error, [](const auto& each) { return each.code; });
  offer(name, found == std::end(kErrors) ? nullptr : found->name);
  offer(text, found == std::end(kErrors) ? nullptr : found->text);
  require(found != std::end(kErrors));
}

template <class T>
T swap_setting(T& setting, std::type_identity_t<T> value) {
  const std::lock_guard lock(shared.mutex);
  shared.changed.notify_all();
  return std::exchange(setting, value);
}

}  // namespace

bool publish(const char* symbol, void* address) {
  return published().emplace(symbol, address).second;
}

DRIVER_CALL(cuDriverGetVersion, int* version) { give(version, CUDA_VERSION); }
DRIVER_CALL(cuGetErrorName, CUresult error, const char** name) { name_error(error, name, nullptr); }
DRIVER_CALL(cuGetErrorString, CUresult error, const char** text) {
  name_error(error, nullptr, text);
}

DRIVER_CALL(cuGetProcAddress, const char* name, void** address, int version, cuuint64_t flags) {
  require(find_call(name, version, flags, address) == CU_GET_PROC_ADDRESS_SUCCESS,
          CUDA_ERROR_NOT_FOUND);
}

DRIVER_CALL(cuGetProcAddress_v2, const char* name, void** address, int version, cuuint64_t flags,
            CUdriverProcAddressQueryResult* status) {
  offer(status, find_call(name, version, flags, address));
}

}  // namespace simulator

namespace gpu_simulator {

using simulator::knobs;
using simulator::shared;
using simulator::swap_setting;

void limit_allocations(int count) { swap_setting(knobs.allocation_limit, count); }
void capture(bool capturing) { swap_setting(knobs.is_capturing, capturing); }
void hold_links(bool held) { swap_setting(knobs.holds_links, held); }
void refuse_graph_launches(bool refused) { swap_setting(knobs.refuses_graph_launches, refused); }
void start_log() { swap_setting(shared.log, std::vector<LogEntry>{}); }
std::vector<LogEntry> take_log() { return swap_setting(shared.log, {}).value(); }

Counts counts() {
  const std::lock_guard lock(shared.mutex);
  return shared.counts;
}

}  // namespace gpu_simulator
