// The shortest way from source to a result without ringlane: NVRTC straight to machine code.
#include <fmt/core.h>
#include <nvrtc.h>

#include <array>
#include <vector>

#include "cold_start.hpp"
#include "cuda_driver.hpp"
#include "library_call.hpp"

namespace ringlane::bench {
namespace {

std::string compile_to_cubin(const char* source, CUdevice device) {
  int major = 0;
  int minor = 0;
  RINGLANE_CHECK(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                 device);
  RINGLANE_CHECK(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                 device);
  const std::string architecture = fmt::format("-arch=sm_{}{}", major, minor);
  std::vector options{architecture.c_str()};
  if (CUDA_VERSION >= 12'090) {
    options.push_back("--no-cache");  // As ringlane does. An empty cache only costs time.
  }

  const SharedLibrary nvrtc(fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000), kInstallTheToolkit);
  // NVRTC opens this by its bare name, which fails outside the loader's path unless it is loaded.
  SharedLibrary::try_load(nvrtc.path().replace_filename(
      fmt::format("libnvrtc-builtins.so.{}.{}", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10)));
  nvrtcProgram program = nullptr;
  RINGLANE_LIBRARY_CALL(nvrtc, nvrtcCreateProgram, &program, source, "first.cu", 0, nullptr,
                        nullptr);
  RINGLANE_LIBRARY_CALL(nvrtc, nvrtcCompileProgram, program, options.size(), options.data());
  std::size_t size_bytes = 0;
  RINGLANE_LIBRARY_CALL(nvrtc, nvrtcGetCUBINSize, program, &size_bytes);
  std::string cubin(size_bytes, '\0');
  RINGLANE_LIBRARY_CALL(nvrtc, nvrtcGetCUBIN, program, cubin.data());
  RINGLANE_LIBRARY_CALL(nvrtc, nvrtcDestroyProgram, &program);
  return cubin;
}

}  // namespace

Values run_through_nvrtc(const std::string& device_id, const char* source, const char* name,
                         Values values) {
  const CUdevice device = driver_device(device_id);
  // The process is about to end, which frees all this sooner than calls would.
  CUcontext context = nullptr;
  RINGLANE_CHECK(cuDevicePrimaryCtxRetain, &context, device);
  RINGLANE_CHECK(cuCtxSetCurrent, context);
  CUmodule module = nullptr;
  RINGLANE_CHECK(cuModuleLoadData, &module, compile_to_cubin(source, device).data());
  CUfunction function = nullptr;
  RINGLANE_CHECK(cuModuleGetFunction, &function, module, name);

  const std::size_t size_bytes = values.size() * sizeof(values[0]);
  CUdeviceptr buffer = 0;
  RINGLANE_CHECK(cuMemAlloc, &buffer, size_bytes);
  RINGLANE_CHECK(cuMemcpyHtoD, buffer, values.data(), size_bytes);
  std::array<void*, 1> parameters{&buffer};
  RINGLANE_CHECK(cuLaunchKernel, function, 1, 1, 1, values.size(), 1, 1, 0, nullptr,
                 parameters.data(), nullptr);
  RINGLANE_CHECK(cuMemcpyDtoH, values.data(), buffer, size_bytes);
  return values;
}

}  // namespace ringlane::bench
