// What CUDA C++ takes for granted, for the host's compiler. It comes before every source, so it is
// kept light: no C++ library header, and declarations that agree with the library's own.
#pragma once

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __RINGLANE_CPU__ 1

// These pass through the preprocessor unchanged; the translator acts on them.
#define __global__ __global__
#define __device__ __device__
#define __constant__ __constant__
#define __managed__ __managed__
#define __shared__ __shared__

#define __host__
#define __grid_constant__
#define __inline_hint__
#define __maxnreg__(registers)
#define __cluster_dims__(...) _Pragma("GCC error \"the CPU cannot run thread block clusters\"")
#define __forceinline__ __inline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (INT_MAX * 2U + 1U)

#include <stddef.h>

#include "atomics.cuh"
#include "block.cuh"
#include "entry.cuh"
#include "intrinsics.cuh"
#include "math.cuh"
#include "polling.cuh"
#include "vectors.cuh"
#include "warp.cuh"

#ifdef __RINGLANE_LOCKSTEP__
#include "lockstep.cuh"
#endif

#include "compiler_atomics.cuh"

extern "C" {
int printf(const char* __restrict format, ...);
void* malloc(size_t size_bytes) noexcept;
void free(void* pointer) noexcept;
void* memcpy(void* __restrict to, const void* __restrict from, size_t size_bytes) noexcept;
void* memset(void* to, int byte, size_t size_bytes) noexcept;
}

#include <assert.h>
