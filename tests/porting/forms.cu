// Programs define such macros, and the public headers must survive them.
#define M 1
#define N 2
#define T 3
#include <ringlane/cuda.hpp>

// These take nvcc longer than all of ringlane's own headers.
#if defined(_GLIBCXX_ALGORITHM) || defined(_GLIBCXX_CHRONO) || defined(_GLIBCXX_MEMORY) || \
    defined(_GLIBCXX_RANGES) || defined(_GLIBCXX_SSTREAM)
#error "<ringlane/cuda.hpp> includes a large standard header; see <ringlane/standard.hpp>"
#endif

#include <cmath>
#include <cstdio>
#include <ringlane/linalg.hpp>
#include <ringlane/stream.hpp>

#include "forms.hpp"

namespace porting::kernels {

__global__ void overloaded(int* out, int value) { *out = value; }
__global__ void overloaded(int* out, float half) { *out = static_cast<int>(2 * half); }

template <class Value, int Factor = 1>
__global__ void generic(int* out, Value value) {
  *out = Factor * static_cast<int>(value);
}

template <class Body>
__global__ void apply(Body body) {
  body();
}

extern "C" __global__ void count_threads(int* __restrict__ out) {
  extern __shared__ int ones[];
  ones[threadIdx.y * blockDim.x + threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x + threadIdx.y + blockIdx.y == 0) {
    *out = gridDim.y * (ones[0] + ones[1] + ones[2] + ones[blockDim.x * blockDim.y - 1]) - 1;
  }
}

/// Too large for a packet.
struct Table {
  int values[40];
};

__global__ void pick(int* out, const __grid_constant__ Table table, size_t index) {
  *out = table.values[index];
}

__device__ int* target;
__global__ void aim(int* out) { target = out; }
__global__ void no_arguments() { *target = 9; }

template <class Value>
__global__ void add_to(const Value* in, Value* out, size_t amount) {
  *out = *in + amount;
}

template <int Constant, class Value>
__global__ void write(Value* out) {
  *out = Constant;
}

__global__ void if_null(int* out, const float* unused, Pair pair) {
  *out = unused == nullptr ? pair.first + pair.second : 0;
}

__global__ void measure(int* out) {
  extern __shared__ int counts[];
  counts[threadIdx.x] = gridDim.x;
  __syncthreads();
  *out = counts[blockDim.x - 1] * blockDim.x;
}

__device__ unsigned long long now_ns() {
  unsigned long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void increment_late(int* value) {
  for (const auto start = now_ns(); now_ns() - start < 500'000;) {
  }
  ++*value;
}

__global__ void copy_when_set(const volatile int* flag, int* out) {
  for (const auto start = now_ns(); *flag == 0 && now_ns() - start < 20'000'000'000;) {
  }
  *out = *flag;
}

__global__ void never_submitted(const int* in, int* out) { *out = *in; }

__global__ void sum(char a, double b, bool c, Pair d, float e, double* out) {
  *out = a + b + c + d.first + d.second + e;
}

__global__ void increment(int* values) { ++values[blockIdx.x * blockDim.x + threadIdx.x]; }

__global__ void prints(int* out) {
  if (out == nullptr) {
    printf("there is nowhere to write\n");
  }
  *out = 1;
}

__global__ void keeps_a_static(int* out) {
  static int calls = 0;
  *out = atomicAdd(&calls, 1);
}

}  // namespace porting::kernels

namespace porting {

void (*const sum)(char, double, bool, Pair, float, double*) = kernels::sum;
void (*const increment)(int*) = kernels::increment;
void (*const increment_late)(int*) = kernels::increment_late;
void (*const copy_when_set)(const volatile int*, int*) = kernels::copy_when_set;
void (*const prints)(int*) = kernels::prints;
void (*const keeps_a_static)(int*) = kernels::keeps_a_static;

void submit_forms(const ringlane::Queue& queue, ringlane::Path path, int* out) {
  using namespace kernels;
  const ringlane::Launch one{.path = path};
  queue.submit(overloaded, one, out, 1);
  queue.submit(overloaded, one, out + 1, 1.0f);
  queue.submit(generic, one, out + 2, 3.0);
  queue.submit({.label = "with options"}, generic<short, 2>, one, out + 3, 2);
  queue.submit(apply, one, [out] __device__() { out[4] = 5; });
  const short six = out != nullptr ? 6 : 0;
  queue.submit(apply, one, [out, six] __host__ __device__() { out[5] = six; });
  queue.submit(count_threads, {dim3(1, 2), dim3(8, 5), 40 * sizeof(int), path}, out + 6);
  Table table{};
  table.values[39] = 8;
  queue.submit(pick, one, out + 7, table, 39);
  queue.submit(aim, one, out + 8);
  queue.submit(no_arguments, one);
  queue.submit(add_to, one, out + 8, out + 9, 1);
  queue.submit({.label = "with options"}, add_to, one, out + 9, out + 10, 1);
  queue.submit(kernels::write<12>, one, out + 11);
  queue.submit(if_null, one, out + 12, NULL, Pair{6, 7});
  queue.submit({.label = "with options"}, if_null, one, out + 13, 0, {7, 7});
  enum { kBlock = 5 };
  const int shared_bytes = 4 * six;
  queue.submit(measure, {std::ceil(six / 2.5), kBlock, shared_bytes, path}, out + 14);
}

void launch_copy(const int* in, int* out, cudaStream_t stream) {
  kernels::never_submitted<<<1, 1, 0, stream>>>(in, out);
}

}  // namespace porting
