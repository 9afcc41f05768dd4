// For applications that nvcc builds: lets Queue::submit take a `__global__` function itself.
// See docs/porting.md.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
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

constexpr bool is_empty(const Dim3& extents) {
  return extents.x == 0 || extents.y == 0 || extents.z == 0;
}

template <class... Parameters>
struct Signature<void (*)(Parameters...)> {
  using Function = void (*)(Parameters...);

  /// Too few are taken too, so that convert() can explain.
  template <class... Args>
  static constexpr bool kTakes =
      sizeof...(Args) < sizeof...(Parameters) || std::is_invocable_v<Function, Args&...>;

  template <class... Args>
  [[gnu::visibility("hidden")]] static Task convert(const Queue& queue, const TaskOptions* options,
                                                    Function function, const Launch& launch,
                                                    Args&... arguments) {
    constexpr bool kHasAll = sizeof...(Args) == sizeof...(Parameters);
    static_assert(kHasAll,
                  "Queue::submit was given too few arguments. It cannot see a kernel's default "
                  "arguments: write each one out");
    if constexpr (kHasAll) {
      return submit(queue, options, function, launch, arguments...);
    }
    return {};
  }

  /// `options` may be null.
  [[gnu::visibility("hidden")]] static Task submit(const Queue& queue, const TaskOptions* options,
                                                   Function function, const Launch& launch,
                                                   const Parameters&... values) {
    if (is_empty(launch.grid) || is_empty(launch.block)) [[unlikely]] {
      return queue.skip_kernel(options);
    }
    static constexpr std::array<ParameterShape, sizeof...(Parameters)> kShapes{
        ParameterShape{sizeof(Parameters), alignof(Parameters)}...};
    const std::array<Argument, sizeof...(Parameters)> list{Argument::from_bytes(
        {reinterpret_cast<const std::byte*>(std::addressof(values)), sizeof(Parameters)})...};
    const Kernel& kernel =
        queue.kernel_for({reinterpret_cast<const void*>(function), kShapes, find_function});
    return options != nullptr ? queue.submit(*options, kernel, launch, Arguments{list})
                              : queue.submit(kernel, launch, Arguments{list});
  }
};

template <class... Parameters>
struct Signature<void (*)(Parameters...) noexcept> : Signature<void (*)(Parameters...)> {};

// A template's name can only be passed as one of its instances, which the parameter's type must
// choose. So that type has a constructor for each signature that is near the arguments' types.

/// The parameter that an argument is most often converted to, or the argument's own type.
template <class Arg>
struct NearType : std::type_identity<Arg> {};
template <class Element>
struct NearType<Element*> : std::type_identity<const Element*> {};
template <>
struct NearType<int> : std::type_identity<std::size_t> {};
template <>
struct NearType<unsigned> : std::type_identity<std::size_t> {};
template <>
struct NearType<std::size_t> : std::type_identity<int> {};

template <class Function>
struct Candidate {
  Candidate() = default;
  Candidate(Function instance) : function(instance) {}

  Function function = nullptr;
};

template <class... Functions>
struct OneOf : Candidate<Functions>... {
  using Candidate<Functions>::Candidate...;

  template <class... Args>
  [[gnu::visibility("hidden")]] Task submit(const Queue& queue, const TaskOptions* options,
                                            const Launch& launch, Args&... arguments) const {
    Task task;
    const auto try_one = [&]<class Function>(const Candidate<Function>& candidate) {
      if (candidate.function != nullptr) {
        task =
            Signature<Function>::submit(queue, options, candidate.function, launch, arguments...);
      }
    };
    (try_one(static_cast<const Candidate<Functions>&>(*this)), ...);
    return task;
  }
};

template <class Next, class... Parameters>
auto append(void (*)(Parameters...)) -> void (*)(Parameters..., Next);

/// Extends each signature by each of `Args` in turn, and by its NearType.
template <class Signatures, class... Args>
struct Extended {
  using Near = Signatures;
};
template <class... Functions, class Next, class... Args>
struct Extended<OneOf<Functions...>, Next, Args...> {
  // Every call of submit pays for them all in compile time.
  static constexpr std::size_t kMaxSignatures = 16;

  using Other = typename NearType<Next>::type;
  using Same = OneOf<decltype(append<Next>(Functions{}))...>;
  using Both =
      OneOf<decltype(append<Next>(Functions{}))..., decltype(append<Other>(Functions{}))...>;
  static constexpr bool kDoubles =
      !std::is_same_v<Next, Other> && sizeof...(Functions) < kMaxSignatures;
  using Near = typename Extended<std::conditional_t<kDoubles, Both, Same>, Args...>::Near;
};

template <class... Args>
struct Instances : Extended<OneOf<void (*)()>, Args...> {};

}  // namespace ringlane::detail
