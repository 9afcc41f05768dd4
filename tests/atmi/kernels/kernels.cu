// The kernels that the ATMI tests launch. kernels.cl has them in OpenCL C.

using u64 = unsigned long long;

struct Indirect {
  const u64* from;
  u64* to;
};

extern "C" {

__global__ void nothing() {}

/// Steps with different values do not commute, so the result shows their order.
__global__ void advance(u64* state, u64 value) { *state = *state * 31 + value; }

/// It does not check its index.
__global__ void scale(const int* in, char factor, int* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = factor * in[i];
}

/// One step of a random graph of tasks.
__global__ void combine(u64* words, int to, int left, int right) {
  words[to] = words[left] * 31 + words[right] + to;
}

__global__ void follow(const Indirect* pointers) { *pointers->to = *pointers->from; }

__global__ void fail() { __trap(); }

}  // extern "C"
