#include "other_code.hpp"

namespace other_code {
namespace {

__global__ void multiply_after_a_while(int* value, int factor) {
  constexpr int kNaps = 50;
  constexpr unsigned kNapNs = 100'000;
  const int before = *static_cast<volatile int*>(value);
  for (int nap = 0; nap < kNaps; ++nap) {
    __nanosleep(kNapNs);
  }
  *value = before * factor;
}

__global__ void await(const volatile int* flag) {
  constexpr long long kMaxCycles = 60'000'000'000;
  for (const long long start = clock64(); *flag == 0 && clock64() - start < kMaxCycles;) {
  }
}

__global__ void unused() {}

}  // namespace

cudaError_t multiply_slowly(cudaStream_t stream, int* value, int factor) {
  multiply_after_a_while<<<1, 1, 0, stream>>>(value, factor);
  return cudaGetLastError();
}

cudaError_t await_flag(cudaStream_t stream, int* flag, unsigned blocks) {
  await<<<blocks, 32, 0, stream>>>(flag);
  return cudaGetLastError();
}

cudaError_t launch_unused_kernel(cudaStream_t stream) {
  unused<<<1, 1, 0, stream>>>();
  return cudaGetLastError();
}

}  // namespace other_code
