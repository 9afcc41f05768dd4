// Plain kernels that need no header.

__device__ unsigned calls;
__constant__ int weights[4] = {1, 2, 3, 4};

extern "C" __global__ void add(int* values, int amount, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) {
    values[index] += amount;
  }
}

namespace demo {
__global__ void mix(char small, double wide, short middle, double* out) {
  *out = small + wide + middle;
}
}  // namespace demo

extern "C" __global__ void weigh(int* out) {
  out[threadIdx.x] = weights[threadIdx.x % 4];
  if (threadIdx.x == 0) {
    ++calls;
  }
}

// The index is not known when compiling, so the array takes nearly 1 KiB of each thread's stack.
extern "C" __global__ void pick_from_stack(int* values) {
  constexpr int kCount = 240;
  int local[kCount];
  for (int index = 0; index < kCount; ++index) {
    local[index] = index * index + threadIdx.x;
  }
  values[threadIdx.x] = local[values[threadIdx.x] % kCount];
}

extern "C" __global__ void reverse(int* values, int count) {
  extern __shared__ int staged[];
  for (int index = threadIdx.x; index < count; index += blockDim.x) {
    staged[index] = values[index];
  }
  __syncthreads();
  for (int index = threadIdx.x; index < count; index += blockDim.x) {
    values[index] = staged[count - 1 - index];
  }
}

extern "C" __global__ void give_up() { __trap(); }

extern "C" __global__ void dawdle(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}
