// Stages as a user would write them, for the `plain` cases of `ringlane-bench stream`.
#include <ringlane/device/stream.cuh>

using u64 = unsigned long long;

namespace {

/// Every thread gets the sum of the page's bytes.
__device__ unsigned sum_bytes(const uint4* page, u64 bytes) {
  __shared__ unsigned total;
  if (threadIdx.x == 0) {
    total = 0;
  }
  unsigned sum = 0;
  for (unsigned index = threadIdx.x; index < bytes / sizeof(uint4); index += blockDim.x) {
    const uint4 chunk = page[index];
    const unsigned words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    for (const unsigned word : words) {
      sum += (word & 0xff) + (word >> 8 & 0xff) + (word >> 16 & 0xff) + (word >> 24);
    }
  }
  __syncthreads();
  atomicAdd(&total, sum);
  __syncthreads();
  return total;
}

}  // namespace

extern "C" __global__ void sum_to_out(const uint4* page, u64 bytes, u64, u64* out) {
  const unsigned sum = sum_bytes(page, bytes);
  if (threadIdx.x == 0) {
    *out = sum;
  }
}

extern "C" __global__ void sum_and_reply(const uint4* page, u64 bytes, u64, u64* out,
                                         ringlane::stream::PageRef ref) {
  const unsigned sum = sum_bytes(page, bytes);
  if (threadIdx.x == 0) {
    ref.reply(sum);
    *out = sum;
  }
}
