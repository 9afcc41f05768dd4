// The Cholesky factorisation of matrices that fit a warp's registers.
#include "root.cuh"

namespace ringlane::linalg {

/// A warp for each matrix, and a lane for each row.
extern "C" __global__ void __launch_bounds__(abi::kSmallThreads)
    factor_small(Real* matrices, abi::Panel panel, int* info) {
  using abi::kSmallOrder;
  constexpr int kWarps = abi::kSmallThreads / 32;
  __shared__ __align__(16) Real memory[kWarps][kSmallOrder][kSmallOrder + 16 / sizeof(Real)];
  const int warp = threadIdx.x / 32;
  const long long matrix = static_cast<long long>(blockIdx.x) * kWarps + warp;
  if (matrix >= panel.batch) {
    return;
  }
  auto& columns = memory[warp];
  const Lower whole = remaining_part(matrices, panel, matrix);
  const Lower mine = whole.from(lane(), 0);
  Real row[kSmallOrder];
#pragma unroll
  for (int k = 0; k < kSmallOrder; ++k) {
    row[k] = mine.holds(0, k) ? *mine.at(0, k) : 0;
  }
  int bad_pivot = 0;
#pragma unroll
  for (int k = 0; k < kSmallOrder; ++k) {
    if (k < panel.n) {
      const Real pivot = __shfl_sync(~0U, row[k], k);
      Root root = quick_root(pivot);
      if (__builtin_expect(root.value != root.value, false)) {
        root = careful_root(pivot);
        bad_pivot = bad_pivot == 0 && !(pivot > 0) ? k + 1 : bad_pivot;
      }
      const Real entry = lane() == k ? root.value : row[k] * root.inverse;
      columns[k][lane()] = entry;
      __syncwarp();
#pragma unroll
      for (int j = k + 1; j < kSmallOrder; ++j) {
        row[j] -= entry * columns[k][j];
      }
    }
  }
#pragma unroll
  for (int line = 0; line < kSmallOrder; ++line) {
    const int i = kColumnMajor ? lane() : line;
    const int j = kColumnMajor ? line : lane();
    store_if(whole.holds(i, j), whole.at(i, j), columns[j][i]);
  }
  if (lane() == 0) {
    info[matrix] = bad_pivot;
  }
}

}  // namespace ringlane::linalg
