// Threads that wait for each other, or fail to. Most kernels write one int for each thread.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;
constexpr unsigned kAll = 0xffffffff;

__device__ __noinline__ int rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__global__ void indices(int* out, unsigned first_x, bool waits) {
  if (waits) {
    __syncthreads();
  }
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x - first_x;
  out[block * blockDim.x * blockDim.y * blockDim.z + rank()] += block * 1000 + rank();
}

template <class T>
__device__ T* arena() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}
extern __shared__ int everywhere[];
extern __shared__ int everywhere[];

__global__ void reverse(int* out) {
  static __shared__ alignas(16) int fixed[1024];
  extern __shared__ int rows[][2], same[];
  const int mirror = blockDim.x - 1 - threadIdx.x;
  fixed[threadIdx.x] = arena<int>()[threadIdx.x] = threadIdx.x;
  __syncthreads();
  const auto read = [](int i) { return rows[i / 2][i % 2] + same[i] + everywhere[i]; };
  out[threadIdx.x] = fixed[mirror] + read(mirror);
}

__global__ void whole_stack(int* out) {
  volatile char bytes[640 * 1024];
  bytes[0] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = bytes[0];
}

__global__ void count_after_returns(int* out) {
  if (threadIdx.x % 3 == 0) {
    return;
  }
  const int even = __syncthreads_count(threadIdx.x % 2 == 0);
  out[threadIdx.x] = even * 100 + __syncthreads_and(1) * 10 + __syncthreads_or(threadIdx.x == 0);
}

__global__ void warp_sum(int* out) {
  int sum = threadIdx.x;
#pragma unroll
  for (int delta = 16; delta > 0; delta /= 2) {
    sum += __shfl_down_sync(kAll, sum, delta);
  }
  out[threadIdx.x] = __shfl_sync(kAll, sum, 0);
}

__global__ void segments(int* out) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_up_sync(kAll, lane, 3, 8) * 10000 + __shfl_down_sync(kAll, lane, 3, 8) * 100 +
              __shfl_xor_sync(kAll, lane, 8, 8);
}

__global__ void divergent_masks(int* out) {
  const int lane = threadIdx.x;
  int value = 0;
  if (lane % 2 == 0) {
    value = __reduce_add_sync(0x55555555, lane);
  }
  out[lane] = __shfl_xor_sync(kAll, value, 1) + __popc(__match_any_sync(kAll, lane / 5));
}

__global__ void active(int* out) {
  unsigned inside = 0;
  if (threadIdx.x % 4 == 1) {
    inside = __activemask();
  }
  out[threadIdx.x] = __popc(inside) * 100 + __popc(__activemask());
}

__global__ void in_step(int* out) {
  __shared__ int storage[64];
  volatile int* sums = storage;
  sums[threadIdx.x] = 0;
  const int at = threadIdx.x + 32;
  sums[at] = 1;
  for (int delta = 1; delta < 32; delta *= 2) {
    sums[at] += sums[at - delta];
  }
  out[threadIdx.x] = sums[at];
}

// The last thread goes first, and each of the others polls for its turn in its own way.
__global__ void take_turns(int* out) {
  __shared__ int turn;
  const int mine = blockDim.x - 1 - threadIdx.x;
  turn = 0;
  __syncthreads();
  if (mine % 3 == 0) {
    while (*(volatile int*)&turn != mine) {
    }
  } else if (mine % 3 == 1) {
    for (;;) {
      if (atomicAdd(&turn, 0) == mine) {
        break;
      }
    }
  } else {
    for (int tries = 0; __ldcv(&turn) != mine; ++tries) {
      __nanosleep(20);
    }
  }
  out[threadIdx.x] = atomicAdd(&turn, 1);
}

__global__ void tiles(int* out) {
  const cg::thread_block block = cg::this_thread_block();
  const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  block.sync();
  out[block.thread_rank()] = cg::reduce(tile, int(block.thread_rank()), cg::plus<int>()) * 1000 +
                             tile.meta_group_rank() * 100 + tile.ballot(tile.thread_rank() < 2);
}

__global__ void large_frame(int* out) {
  volatile char local[500 * 1024];
  *local = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = *local;
}

__device__ void check(bool fine) noexcept { assert(fine); }

__global__ void fails(int* out, int culprit, bool waits) {
  if (waits) {
    __syncthreads();
  }
  check(blockIdx.x != 1 || threadIdx.x != culprit);
  if (waits) {
    __syncthreads();
  }
  atomicAdd(&out[blockIdx.x], 1);
}

__global__ void traps() { __trap(); }

__global__ void deadlocks() {
  if (threadIdx.x < 16) {
    __syncwarp();
  }
  __syncthreads();
}

__global__ void calls_back(void (*callback)()) { callback(); }
