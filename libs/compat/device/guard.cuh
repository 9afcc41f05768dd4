// Runs a kernel on a grid whose last blocks are partial. The source that defines the kernel follows
// this header, so that the kernel becomes a device function, which a guard kernel then calls in
// just the threads that lie inside the grid.
#pragma once

namespace ringlane_guard {

/// The guard kernel's one parameter. Dispatch lays it out.
struct alignas(16) Arguments {
  unsigned items[4];  ///< The grid's extents in threads, and padding.
  unsigned char bytes[RINGLANE_GUARD_BYTES];
};

template <int... kOffsets, class... Parameters>
__device__ __forceinline__ void call(void (*kernel)(Parameters...), Arguments& arguments) {
  const auto is_inside = [](unsigned long long block, unsigned size, unsigned thread,
                            unsigned items) { return block * size + thread < items; };
  if (is_inside(blockIdx.x, blockDim.x, threadIdx.x, arguments.items[0]) &&
      is_inside(blockIdx.y, blockDim.y, threadIdx.y, arguments.items[1]) &&
      is_inside(blockIdx.z, blockDim.z, threadIdx.z, arguments.items[2])) {
    kernel(*reinterpret_cast<Parameters*>(arguments.bytes + kOffsets)...);
  }
}

/// Defined after the source, as one use of call().
__device__ void run(Arguments& given);

}  // namespace ringlane_guard

extern "C" __global__ void __launch_bounds__(RINGLANE_GUARD_MAX_BLOCK)
    ringlane_guarded(ringlane_guard::Arguments arguments) {
  ringlane_guard::run(arguments);
}

#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ __device__
#define __launch_bounds__(...)
#define __grid_constant__
