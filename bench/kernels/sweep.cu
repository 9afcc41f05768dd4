// The kinds of kernel in the sweep. Each maps its input one to one, so a task that is lost or runs
// too early changes the last result.
//
// Every cell starts from a kernel's first task, so it gets an instance of its own: ringlane
// compiles this file with a line of INSTANCE for each. `limit` is above every `n`, and serves only
// to make the instances' code differ.
#include "common.cuh"

#define INSTANCE(name, kind, limit)                                                          \
  extern "C" __global__ void name(const unsigned* in, unsigned* out, unsigned n, unsigned k, \
                                  unsigned rounds) {                                         \
    kind(in, out, min(n, limit), k, rounds);                                                 \
  }

__constant__ unsigned coefficients[16] = {2,  3,  5,  7,  11, 13, 17, 19,
                                          23, 29, 31, 37, 41, 43, 47, 53};

// The small kernel between the others, in the alternating habit. `in` may be `out`.
__device__ __forceinline__ void touch(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                      unsigned) {
  if (thread_index() < n) {
    out[thread_index()] = next(in[thread_index()]) + k;
  }
}

__device__ __forceinline__ void light(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                      unsigned) {
  if (thread_index() < n) {
    out[thread_index()] = next(neighbour(in, n)) + k;
  }
}

__device__ __forceinline__ void arithmetic(const unsigned* in, unsigned* out, unsigned n,
                                           unsigned k, unsigned rounds) {
  if (thread_index() < n) {
    out[thread_index()] = churn(neighbour(in, n), k, rounds);
  }
}

// Eight exchanges within the block, of two barriers each.
__device__ __forceinline__ void barriers(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                         unsigned) {
  __shared__ unsigned values[1024];
  unsigned value = neighbour(in, n);
  for (unsigned distance = 1; distance < 256; distance *= 2) {
    values[threadIdx.x] = value;
    __syncthreads();
    value = next(values[(threadIdx.x + distance) % blockDim.x]) + k;
    __syncthreads();
  }
  out[thread_index()] = value;
}

// A polynomial, with 64 loads from constant memory.
__device__ __forceinline__ void constants(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                          unsigned) {
  if (thread_index() < n) {
    unsigned value = neighbour(in, n);
    for (unsigned term = 0; term < 64; ++term) {
      value = value * (2 * k + 3) + coefficients[(term + k) % 16];
    }
    out[thread_index()] = value;
  }
}

// Keeps so many values alive across a loop that it takes about 100 registers.
__device__ __forceinline__ void registers(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                          unsigned rounds) {
  constexpr unsigned kValues = 94;
  if (thread_index() >= n) {
    return;
  }
  const unsigned input = neighbour(in, n);
  unsigned values[kValues];
#pragma unroll
  for (unsigned j = 0; j < kValues; ++j) {
    values[j] = (input & 0xffff) + j;
  }
#pragma unroll 1
  for (unsigned round = 0; round < rounds; ++round) {
#pragma unroll
    for (unsigned j = 0; j < kValues; ++j) {
      values[j] = values[j] * values[(j + 1) % kValues] + k;
    }
  }
  unsigned sum = 0;
#pragma unroll
  for (unsigned j = 0; j < kValues; ++j) {
    sum ^= values[j];
  }
  // The upper half changes by a function of the lower, which loses nothing.
  out[thread_index()] = next(input ^ (sum << 16)) + k;
}

#ifdef BASELINE
INSTANCE(sweep_touch, touch, 0x80000000u)
INSTANCE(sweep_light, light, 0x80000000u)
INSTANCE(sweep_arithmetic, arithmetic, 0x80000000u)
INSTANCE(sweep_barriers, barriers, 0x80000000u)
INSTANCE(sweep_constants, constants, 0x80000000u)
INSTANCE(sweep_registers, registers, 0x80000000u)
#endif
