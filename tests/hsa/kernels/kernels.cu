// The kernels that the HSA tests dispatch. kernels.cl has them in OpenCL C.

using u64 = unsigned long long;

extern "C" {

__global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = a * x[i] + y[i];
  }
}

/// Steps with different values do not commute, so the result shows their order.
__global__ void advance(u64* state, u64 value) { *state = *state * 31 + value; }

__global__ void add_up(const u64* words, u64* sum, unsigned char count) {
  for (int i = 0; i < count; ++i) {
    *sum += words[i];
  }
}

/// Each work-item of a 6 x 4 x 2 grid writes its place and its group's.
__global__ void locate(unsigned* out) {
  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  const unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
  out[(z * 4 + y) * 6 + x] = 100 * blockIdx.z + 10 * blockIdx.y + blockIdx.x;
}

/// Reverses 64 words through dynamic group memory, and adds one from static group memory.
__global__ void mirror(unsigned* words) {
  __shared__ unsigned fixed[64];
  extern __shared__ unsigned dynamic[];
  fixed[threadIdx.x] = 1000 * threadIdx.x;
  dynamic[threadIdx.x] = words[threadIdx.x];
  __syncthreads();
  words[threadIdx.x] = dynamic[63 - threadIdx.x] + fixed[63 - threadIdx.x];
}

/// Each work-item counts itself in a cube with sides of 16.
__global__ void count_in(unsigned* cube) {
  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  const unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
  atomicAdd(&cube[(z * 16 + y) * 16 + x], 1);
}

/// Each work-group adds up its work-items' indices, in group memory.
__global__ void __launch_bounds__(256) sum_indices(unsigned char first, unsigned* sums) {
  __shared__ unsigned sum;
  if (threadIdx.x == 0) {
    sum = first;
  }
  __syncthreads();
  atomicAdd(&sum, blockIdx.x * blockDim.x + threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
  }
}

__global__ void follow(u64** pointer, u64 value) { **pointer = value; }

__global__ void fail() { __trap(); }

}  // extern "C"
