// What an application's code tells libringlane of its `__global__` functions. Users include
// <ringlane/cuda.hpp> instead.
#pragma once

#include <cstddef>
#include <span>

namespace ringlane::detail {

/// Asks the CUDA runtime for a function's CUfunction. Returns null, or the runtime's error. Each
/// shared library may have a runtime of its own.
using RuntimeLookup = const char* (*)(void** found, const void* on_host);

struct ParameterShape {
  std::size_t size_bytes;
  std::size_t alignment_bytes;
};

/// A `__global__` function, as the code that submits it knows it.
struct GlobalFunction {
  const void* address;
  std::span<const ParameterShape> parameters;
  RuntimeLookup find;
};

}  // namespace ringlane::detail
