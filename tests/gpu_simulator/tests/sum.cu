#include <cooperative_groups.h>

__device__ unsigned total;

/// Gives each block the sum of the ranks of all of the grid's threads.
extern "C" __global__ void sum(unsigned long long* sums) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  atomicAdd(&total, static_cast<unsigned>(grid.thread_rank()));
  grid.sync();
  sums[blockIdx.x] = total;
}
