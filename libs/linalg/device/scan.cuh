#pragma once

namespace ringlane::linalg {

struct Scanned {
  double before;  ///< Over the threads before this one.
  double all;
};

/// Combines a value from each thread of the block, in a fixed order. 0 must be neutral. It needs a
/// double of dynamic shared memory for each thread.
template <class Combine>
__device__ inline Scanned scan(double value, Combine combine) {
  extern __shared__ double partial[];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (unsigned distance = 1; distance < blockDim.x; distance *= 2) {
    if (threadIdx.x >= distance) {
      value = combine(partial[threadIdx.x - distance], value);
    }
    __syncthreads();
    partial[threadIdx.x] = value;
    __syncthreads();
  }
  const Scanned result{threadIdx.x == 0 ? 0 : partial[threadIdx.x - 1], partial[blockDim.x - 1]};
  __syncthreads();
  return result;
}

}  // namespace ringlane::linalg
