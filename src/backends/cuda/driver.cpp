#include "backends/cuda/driver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/library.hpp"

namespace ringlane::cuda {
namespace {

thread_local bool is_loading = false;

std::string describe(const Driver& calls, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (calls.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      calls.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{}: {}", name, meaning);
}

// The executor ships as PTX, which a driver older than the toolkit cannot read.
void check_version(const SharedLibrary& library) {
  const auto get_version = library.get<decltype(cuDriverGetVersion)>("cuDriverGetVersion");
  int version = 0;
  if (get_version(&version) != CUDA_SUCCESS || version >= CUDA_VERSION) {
    return;  // A driver that cannot tell fails cuInit too, with a better message.
  }
  const auto dotted = [](int number) {
    return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
  };
  throw Error(
      ErrorCode::unsupported,
      fmt::format("the NVIDIA driver is for CUDA {0}, but ringlane was built with CUDA {1}; "
                  "update the driver, or rebuild with a toolkit no newer than {0}",
                  dotted(version), dotted(CUDA_VERSION)));
}

Driver load_driver() {
  is_loading = true;
  const std::unique_ptr<bool, void (*)(bool*)> loading(&is_loading,
                                                       [](bool* flag) { *flag = false; });
  const SharedLibrary library("libcuda.so.1", "no NVIDIA driver is installed, or it is too old");
  check_version(library);

  Driver calls;
#define RINGLANE_QUOTE(symbol) #symbol
#define RINGLANE_REQUIRE(call) calls.call = library.get<decltype(::call)>(RINGLANE_QUOTE(call));
#define RINGLANE_FIND(call, ...) calls.call = library.find<CUresult(__VA_ARGS__)>(#call);
  RINGLANE_DRIVER_CALLS(RINGLANE_REQUIRE)
  RINGLANE_NEWER_DRIVER_CALLS(RINGLANE_FIND)

  if (const CUresult result = calls.cuInit(0); result != CUDA_SUCCESS) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the NVIDIA driver does not start ({})", describe(calls, result)));
  }
  return calls;
}

}  // namespace

const Driver& driver() {
  static const Driver calls = load_driver();
  return calls;
}

bool is_loading_driver() { return is_loading; }

std::string describe(CUresult result) { return describe(driver(), result); }

bool is_fatal(CUresult result) {
  // The driver may be newer than the header, which names these from CUDA 12.8 on.
  constexpr int kContained = 226;
  constexpr int kTensorMemoryLeak = 721;
  constexpr auto kFatal = std::to_array<int>(
      {kContained, kTensorMemoryLeak, CUDA_ERROR_ASSERT, CUDA_ERROR_CONTEXT_IS_DESTROYED,
       CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_EXTERNAL_DEVICE,
       CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_INSTRUCTION,
       CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_FAILED,
       CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_MPS_CLIENT_TERMINATED,
       CUDA_ERROR_NVLINK_UNCORRECTABLE});
  return std::ranges::count(kFatal, static_cast<int>(result)) != 0;
}

void fail(CUresult result, std::string_view action) {
  const std::string message = fmt::format("cannot {} ({})", action, describe(result));
  if (is_fatal(result)) {
    throw Error(ErrorCode::device_lost,
                message + "; CUDA is unusable until this process is started again");
  }
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::system,
              message);
}

// A failure here is left for the next call to report, so destructors can use a scope too.
ContextScope::ContextScope(CUcontext context) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  pushed_ = current != context && driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  if (pushed_) {
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }
}

CUcontext primary_context(int ordinal) {
  CUcontext context = nullptr;
  check(driver().cuDevicePrimaryCtxRetain(&context, device_at(ordinal)),
        fmt::format("open cuda:{}", ordinal));
  return context;
}

Gpu Gpu::of(CUcontext context) {
  constexpr std::string_view kAction = "read the GPU's properties";
  const ContextScope scope(context);
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), kAction);
  Gpu gpu{
      .ordinal = device,
      .context = context,
      .multiprocessors = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .max_shared_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .compute_capability = cuda::compute_capability(device)};
  check(driver().cuDeviceTotalMem(&gpu.memory_bytes, device), kAction);
  check(driver().cuCtxGetStreamPriorityRange(&gpu.bottom_priority, &gpu.top_priority), kAction);
  return gpu;
}

std::uint32_t compute_capability(CUdevice device) {
  return 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

CUdevice device_at(int ordinal) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
  return device;
}

std::uint32_t attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "read the GPU's properties");
  return static_cast<std::uint32_t>(value);
}

std::uint32_t attribute(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, which, function), "read a kernel's properties");
  return static_cast<std::uint32_t>(value);
}

}  // namespace ringlane::cuda
