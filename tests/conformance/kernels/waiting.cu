// Kernels that wait for one another by hand, as people write them for CUDA.
#include <ringlane/device/clock.cuh>

using u64 = unsigned long long;

/// Sets `gave_up` if the word stays below `least`, so that a broken test does not hold a GPU.
__device__ void await(const volatile u64* word, u64 least, volatile u64* gave_up) {
  constexpr u64 kPatienceNs = 20'000'000'000;
  for (const u64 start_ns = ringlane::abi::now_ns(); *word < least && *gave_up == 0;) {
    if (ringlane::abi::now_ns() - start_ns > kPatienceNs) {
      *gave_up = 1;
    }
  }
}

extern "C" {

/// A barrier across the grid. `round` counts from 1.
__global__ void meet(u64* arrivals, u64 round, u64* gave_up) {
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(arrivals, 1ull);
    await(arrivals, round * gridDim.x, gave_up);
  }
  __syncthreads();
}

__global__ void await_round(const u64* flag, u64 round, u64* gave_up) {
  if (threadIdx.x == 0) {
    await(flag, round, gave_up);
  }
  __syncthreads();
}

/// It polls a word, so it counts as waiting. Block `n` takes `n + 1` times `step_ns`.
__global__ void stagger(u64* ended, u64 step_ns, const volatile u64* hurry) {
  const u64 end_ns = ringlane::abi::now_ns() + (blockIdx.x + 1) * step_ns;
  while (*hurry == 0 && ringlane::abi::now_ns() < end_ns) {
    __nanosleep(1'000'000);
  }
  atomicAdd(ended, 1ull);
}

__global__ void raise_round(volatile u64* flag, u64 round) {
  if (threadIdx.x == 0) {
    *flag = round;
  }
}

}  // extern "C"
