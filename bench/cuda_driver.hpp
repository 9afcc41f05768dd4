// The NVIDIA driver, for baselines.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "harness.hpp"

// The driver is loaded at run time, so that the program also starts without one. cuda.h renames
// some functions to their current version, so a name is expanded before it is quoted.
#define RINGLANE_QUOTE(name) #name
#define RINGLANE_CU(function)                                                             \
  ([] {                                                                                   \
    static const auto address =                                                           \
        reinterpret_cast<decltype(&(function))>(driver_symbol(RINGLANE_QUOTE(function))); \
    return address;                                                                       \
  }())
#define RINGLANE_CHECK(function, ...) check(RINGLANE_CU(function)(__VA_ARGS__), #function)

namespace ringlane::bench {

inline void* driver_symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = driver == nullptr ? nullptr : dlsym(driver, name);
  require(address != nullptr, fmt::format("the NVIDIA driver has no {}", name));
  return address;
}

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) {
    const char* name = nullptr;
    RINGLANE_CU(cuGetErrorName)(result, &name);
    throw std::runtime_error(fmt::format("{} gave {}", call, name != nullptr ? name : "an error"));
  }
}

/// Shared, because a Runner must be copyable.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Of an id such as "cuda:0".
inline CUdevice driver_device(const std::string& id) {
  CUdevice handle = 0;
  RINGLANE_CHECK(cuInit, 0);
  RINGLANE_CHECK(cuDeviceGet, &handle, std::stoi(id.substr(id.find(':') + 1)));
  return handle;
}

inline CUdevice driver_device(const Device& device) { return driver_device(device.info().id); }

inline Owned<CUcontext> enter_primary_context(CUdevice device) {
  RINGLANE_CHECK(cuDevicePrimaryCtxSetFlags, device, CU_CTX_SCHED_SPIN);
  CUcontext context = nullptr;
  RINGLANE_CHECK(cuDevicePrimaryCtxRetain, &context, device);
  Owned<CUcontext> owned(context,
                         [device](CUcontext) { RINGLANE_CU(cuDevicePrimaryCtxRelease)(device); });
  RINGLANE_CHECK(cuCtxSetCurrent, context);
  return owned;
}

inline Owned<CUmodule> load_module(std::string_view fatbin) {
  const std::string aligned(fatbin);
  CUmodule module = nullptr;
  RINGLANE_CHECK(cuModuleLoadData, &module, aligned.data());
  return {module, RINGLANE_CU(cuModuleUnload)};
}

inline Owned<CUstream> make_stream() {
  CUstream stream = nullptr;
  RINGLANE_CHECK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return {stream, RINGLANE_CU(cuStreamDestroy)};
}

}  // namespace ringlane::bench
