// For applications that nvcc builds: lets Queue::submit take a `__global__` function itself.
// See docs/porting.md.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <memory>
#include <ringlane/cuda/function.hpp>
#include <ringlane/ringlane.hpp>
#include <span>
#include <type_traits>

namespace ringlane::detail {

// Hidden, like all that leads here, so that each shared library asks its own CUDA runtime.
[[gnu::visibility("hidden")]] inline const char* find_function(void** found, const void* on_host) {
  cudaFunction_t function = nullptr;
  const cudaError_t result = cudaGetFuncBySymbol(&function, on_host);
  *found = function;
  return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}

template <class... Parameters>
struct Signature<void (*)(Parameters...)> {
  template <class... Args>
  static constexpr bool kTakes = std::is_invocable_v<void (*)(Parameters...), Args&...>;

  /// Calling it converts the arguments as a launch would. `options` is one TaskOptions, or none.
  template <class... Options>
  [[gnu::visibility("hidden")]] static Task submit(const Queue& queue,
                                                   void (*function)(Parameters...),
                                                   const Launch& launch,
                                                   const Parameters&... values,
                                                   const Options&... options) {
    static constexpr std::array<ParameterShape, sizeof...(Parameters)> kShapes{
        ParameterShape{sizeof(Parameters), alignof(Parameters)}...};
    const std::array<Argument, sizeof...(Parameters)> arguments{
        Argument::from_bytes(std::as_bytes(std::span{std::addressof(values), 1}))...};
    const GlobalFunction global{reinterpret_cast<const void*>(function), kShapes, find_function};
    return queue.submit(options..., queue.kernel_for(global), launch, Arguments{arguments});
  }
};

template <class... Parameters>
struct Signature<void (*)(Parameters...) noexcept> : Signature<void (*)(Parameters...)> {};

}  // namespace ringlane::detail
