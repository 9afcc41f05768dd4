// Kernels that use the toolkit's libraries and the corners of the language. All must be resident.
// They are only adapted and assembled, so what they compute does not matter.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cub/block/block_scan.cuh>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

struct Table {
  int values[80];
};

__constant__ float gains[16];
__device__ const float* chosen_gains = gains;
__shared__ int staging[64];

__device__ __noinline__ float look_up(const float* scales, const Table* table, int i) {
  return __fmul_rn(scales[i], static_cast<float>(table->values[i] + staging[i]));
}

__global__ void point_at_everything(const __grid_constant__ Table table, float* out, int i) {
  extern __shared__ float dynamic[];
  staging[threadIdx.x] = table.values[threadIdx.x] + "text"[i];
  *out = look_up(gains, &table, i) + look_up(dynamic, &table, i + 1) + sinf(*chosen_gains);
}

__device__ __noinline__ void leave_or_wait(unsigned i) {
  if (i > 3) {
    asm volatile("exit;");
  }
  __syncthreads();
}

__global__ void exit_in_a_call(int* data) {
  leave_or_wait(threadIdx.x);
  data[threadIdx.x] = __syncthreads_and(__shfl_sync(~0U, data[1], 0));
}

__global__ void scan_with_cub(int* data) {
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(data[threadIdx.x], data[threadIdx.x]);
}

__global__ void use_groups(int* data) {
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<16>(block);
  int value = tile.shfl_down(data[block.thread_rank()], 1);
  block.sync();
  if (value % 2 != 0) {
    value = cg::coalesced_threads().shfl(value, 0);
  }
  data[block.thread_rank()] = value + static_cast<int>(tile.match_any(value));
}

__global__ void copy_asynchronously(int* data) {
  __pipeline_memcpy_async(staging + threadIdx.x, data + threadIdx.x, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  data[threadIdx.x] = staging[threadIdx.x] + 1;
}

__global__ void use_halves(__half2* halves, __nv_bfloat16* brains) {
  atomicAdd(halves, h2exp(__hfma2(halves[1], __ldg(halves + 2), halves[3])));
  brains[threadIdx.x] = __float2bfloat16(__low2float(halves[4]));
}

__global__ void multiply_on_tensor_cores(const __half* in, float* out, unsigned warps) {
  if (threadIdx.x / warpSize >= warps) {
    return;
  }
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> product;
  wmma::fill_fragment(product, 0.0F);
  wmma::load_matrix_sync(left, in, 16);
  wmma::load_matrix_sync(right, in, 16);
  wmma::mma_sync(product, left, right, product);
  wmma::store_matrix_sync(out, product, 16, wmma::mem_row_major);
}
