// ringlane_add_kernels links this into the application, and has the linker send nvcc's registration
// calls through it. So ringlane sees the very PTX that the application's kernels were built from.
#include <ringlane/cuda.hpp>

using ringlane::detail::Registry;

namespace {

// The compiler may have dropped a variable that it registers. The application's own check of
// cudaGetLastError must not hear of that.
const char* find_variable(void** found, const void* on_host) {
  const bool was_clear = cudaPeekAtLastError() == cudaSuccess;
  const cudaError_t result = cudaGetSymbolAddress(found, on_host);
  if (result != cudaSuccess && was_clear) {
    cudaGetLastError();
  }
  return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}

}  // namespace

// The signatures are those of the toolkit's crt/host_runtime.h.
extern "C" {

void** __real___cudaRegisterFatBinary(void*);
void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, uint3*, uint3*,
                                   dim3*, dim3*, int*);
void __real___cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int);
void __real___cudaUnregisterFatBinary(void**);

void** __wrap___cudaRegisterFatBinary(void* wrapped_fatbin) {
  void** unit = __real___cudaRegisterFatBinary(wrapped_fatbin);
  Registry::add_unit(unit, wrapped_fatbin, ringlane::detail::find_function, find_variable);
  return unit;
}

void __wrap___cudaRegisterFunction(void** unit, const char* on_host, char* on_device,
                                   const char* symbol, int thread_limit, uint3* thread,
                                   uint3* block, dim3* block_size, dim3* grid_size,
                                   int* warp_size) {
  __real___cudaRegisterFunction(unit, on_host, on_device, symbol, thread_limit, thread, block,
                                block_size, grid_size, warp_size);
  Registry::add_function(unit, on_host, symbol);
}

void __wrap___cudaRegisterVar(void** unit, char* on_host, char* on_device, const char* symbol,
                              int is_extern, size_t size_bytes, int is_constant, int is_global) {
  __real___cudaRegisterVar(unit, on_host, on_device, symbol, is_extern, size_bytes, is_constant,
                           is_global);
  Registry::add_variable(unit, on_host, symbol);
}

void __wrap___cudaUnregisterFatBinary(void** unit) {
  Registry::remove_unit(unit);
  __real___cudaUnregisterFatBinary(unit);
}

}  // extern "C"
