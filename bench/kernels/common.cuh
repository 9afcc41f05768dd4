// What the timed kernels share. They work in wrapping integers, so every result has exactly one
// right value.
#pragma once

__device__ __forceinline__ unsigned next(unsigned value) { return value * 1664525u + 1013904223u; }

__device__ __forceinline__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// An element that the next block wrote in the step before.
__device__ __forceinline__ unsigned neighbour(const unsigned* in, unsigned n, unsigned offset = 0) {
  return in[(thread_index() + blockDim.x + offset) % n];
}

// Takes time in proportion to `rounds`. The factor is no constant, so rounds cannot be merged.
__device__ __forceinline__ unsigned churn(unsigned value, unsigned k, unsigned rounds) {
  const unsigned factor = 2 * k + 1664525u;
  for (unsigned round = 0; round < rounds; ++round) {
    value = value * factor + 1013904223u;
  }
  return value;
}
