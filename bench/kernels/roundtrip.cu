// The kernel of `ringlane-bench roundtrip`.
#include <ringlane/device/atomic.hpp>

using ringlane::abi::Order;
using ringlane::abi::u32;
using ringlane::abi::u64;

/// Counts the words that do not follow from `first`. Then, unless `address` is 0, it queues
/// the next page with the engine.
extern "C" __global__ void take_page(const u32* page, u32 words, u32 first, u32* wrong, u64* bar,
                                     u64 offset_bytes, u64 address) {
  u64* free_page = bar + offset_bytes / sizeof *bar;
  u32 mine = 0;
  for (u32 index = threadIdx.x; index < words; index += blockDim.x) {
    mine += page[index] != first + index;
  }
  if (mine != 0) {
    atomicAdd(wrong, mine);
  }
  __syncthreads();
  // Relaxed: the page has been read, and the engine needs nothing that was written.
  if (threadIdx.x == 0 && address != 0) {
#ifdef __CUDA_ARCH__
    ringlane::abi::store<Order::relaxed>(free_page, address);
#else
    ringlane::abi::store<Order::release>(free_page, address);
#endif
  }
}
