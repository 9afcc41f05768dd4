// A library that the tests open. It calls the driver itself, and stands in for CUPTI.
#include <cuda.h>
#include <dlfcn.h>

extern "C" {

CUresult set_directly(CUdeviceptr word, unsigned value) {
  return cuMemsetD32Async(word, value, 1, nullptr);
}

CUresult set_through_next(CUdeviceptr word, unsigned value) {
  static auto* const set =
      reinterpret_cast<decltype(&cuMemsetD32Async)>(dlsym(RTLD_NEXT, "cuMemsetD32Async"));
  return set(word, value, 1, nullptr);
}

// NOLINTNEXTLINE(readability-identifier-naming): CUPTI's own.
int cuptiActivityEnable(int kind) { return kind + 1; }

}  // extern "C"
