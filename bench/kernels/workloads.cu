// The kernels that are timed. ringlane compiles this file at run time, and nvcc compiles it for the
// CUDA baselines.
#include "common.cuh"

constexpr unsigned kBlock = 256;
constexpr unsigned kWavefrontPitch = 33;  // 32 tiles and a border.

// Only the build for programmatic dependent launch has to wait for its input itself.
__device__ __forceinline__ void await_input() {
#ifdef DEPENDENT_LAUNCH
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

extern "C" __global__ void nothing() { await_input(); }

// Stands in for `nothing`, to show that every task runs.
extern "C" __global__ void count(const unsigned*, unsigned* out, unsigned amount) {
  await_input();
  if (threadIdx.x == 0) {
    atomicAdd(out, amount);
  }
}

extern "C" __global__ void advance(const unsigned* in, unsigned* out, unsigned n) {
  await_input();
  const unsigned i = thread_index();
  if (i < n) {
    out[i] = next(in[i]);
  }
}

// Four elements a thread, to reach the memory's full speed.
extern "C" __global__ void advance_wide(const uint4* in, uint4* out, unsigned n) {
  const unsigned i = thread_index();
  if (i < n) {
    const uint4 value = in[i];
    out[i] = make_uint4(next(value.x), next(value.y), next(value.z), next(value.w));
  }
}

// An inclusive scan of one block: eight steps of two barriers.
extern "C" __global__ void scan(const unsigned* in, unsigned* out, unsigned n) {
  __shared__ unsigned sums[kBlock];
  await_input();
  const unsigned i = threadIdx.x;
  unsigned sum = i < n ? in[i] : 0;
  for (unsigned distance = 1; distance < kBlock; distance *= 2) {
    sums[i] = sum;
    __syncthreads();
    sum += i >= distance ? sums[i - distance] : 0;
    __syncthreads();
  }
  out[i] = sum;
}

// One tile of a wavefront, from the tiles to its left and above it. The last block writes the tile,
// and any others write from element `spare` on.
extern "C" __global__ void cell(const unsigned* in, unsigned* out, unsigned tile, unsigned spare) {
  const unsigned i = tile * kBlock + threadIdx.x;
  const unsigned value = next(in[i - kBlock]) ^ in[i - kWavefrontPitch * kBlock];
  out[blockIdx.x == gridDim.x - 1 ? i : spare + thread_index()] = value + blockIdx.x;
}

// gather_0 to gather_6, in which each block reads what the next one wrote.
#define GATHER(offset)                                                                      \
  extern "C" __global__ void gather_##offset(const unsigned* in, unsigned* out, unsigned n, \
                                             unsigned k) {                                  \
    if (thread_index() < n) {                                                               \
      out[thread_index()] = next(neighbour(in, n, offset)) + k;                             \
    }                                                                                       \
  }
GATHER(0)
GATHER(1)
GATHER(2)
GATHER(3)
GATHER(4)
GATHER(5)
GATHER(6)

extern "C" __global__ void compute(const unsigned* in, unsigned* out, unsigned n, unsigned k,
                                   unsigned rounds) {
  if (thread_index() < n) {
    out[thread_index()] = churn(neighbour(in, n), k, rounds);
  }
}

// A family of kernels: a gather, alone or followed by a shuffle or by a reversal in shared memory.
// `n` is a power of two.
template <unsigned Variant>
__device__ __forceinline__ void mix(const unsigned* in, unsigned* out, unsigned n) {
  const unsigned i = thread_index();
  unsigned value = in[(i + 67 * Variant) & (n - 1)];
  if constexpr (Variant % 3 == 1) {
    value = __shfl_xor_sync(0xffffffff, value, Variant);
  } else if constexpr (Variant % 3 == 2) {
    __shared__ unsigned tile[kBlock];
    tile[threadIdx.x] = value;
    __syncthreads();
    value = tile[kBlock - 1 - threadIdx.x];
  }
  out[i] = out[i] * (2 * Variant + 3) + next(value);
}

// mix_00 to mix_29.
#define MIX(tens, ones)                                                                        \
  extern "C" __global__ void mix_##tens##ones(const unsigned* in, unsigned* out, unsigned n) { \
    mix<10 * tens + ones>(in, out, n);                                                         \
  }
// clang-format off
MIX(0, 0) MIX(0, 1) MIX(0, 2) MIX(0, 3) MIX(0, 4) MIX(0, 5) MIX(0, 6) MIX(0, 7) MIX(0, 8) MIX(0, 9)
MIX(1, 0) MIX(1, 1) MIX(1, 2) MIX(1, 3) MIX(1, 4) MIX(1, 5) MIX(1, 6) MIX(1, 7) MIX(1, 8) MIX(1, 9)
MIX(2, 0) MIX(2, 1) MIX(2, 2) MIX(2, 3) MIX(2, 4) MIX(2, 5) MIX(2, 6) MIX(2, 7) MIX(2, 8) MIX(2, 9)
