// Test matrices and residuals. Plain on purpose: these kernels judge the others.
#include "abi.hpp"

namespace ringlane::linalg {

using Real = LINALG_REAL;

/// A block for each row of each matrix.
extern "C" __global__ void generate(Real* a, abi::Strides strides, int n) {
  const int matrix = blockIdx.x / n;
  const int row = blockIdx.x % n;
  for (int column = threadIdx.x; column < n; column += blockDim.x) {
    a[strides.at(matrix, row, column)] = abi::test_entry(n, matrix, row, column);
  }
}

extern "C" __global__ void copy_diagonal(const Real* a, abi::Strides strides, int n,
                                         double* diagonal) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    diagonal[i] = a[strides.at(0, i, i)];
  }
}

/// Adds up the columns of |L L' - A| and of |A|, times `scale`. `a` holds L, with A above it. There
/// is a block for each tile, and each thread takes 4 x 4 entries.
extern "C" __global__ void __launch_bounds__(abi::kCheckThreads)
    sum_columns(const Real* a, abi::Strides strides, int n, const double* diagonal, double scale,
                abi::ColumnSums* sums) {
  constexpr int kTile = abi::kCheckTile;
  constexpr int kSide = 16;
  constexpr int kEach = kTile / kSide;
  __shared__ double bands[2][kSide][kTile + 1];
  __shared__ abi::ColumnSums partial[2][kTile];
  const int tops[2] = {static_cast<int>(blockIdx.x) * kTile, static_cast<int>(blockIdx.y) * kTile};
  if (tops[1] > tops[0]) {
    return;
  }
  const int x = threadIdx.x % kSide;
  const int y = threadIdx.x / kSide;
  if (threadIdx.x < 2 * kTile) {
    partial[threadIdx.x / kTile][threadIdx.x % kTile] = {};
  }

  double product[kEach][kEach] = {};
  for (int first = 0; first < tops[1] + kTile; first += kSide) {
#pragma unroll
    for (int part = 0; part < 2 * kEach; ++part) {
      const int i = part % kEach * kSide + (strides.row == 1 ? x : y);
      const int k = strides.row == 1 ? y : x;
      const int row = tops[part / kEach] + i;
      const bool held = row < n && first + k <= row;
      bands[part / kEach][k][i] = held ? a[strides.at(0, row, first + k)] : 0;
    }
    __syncthreads();
    for (int k = 0; k < kSide; ++k) {
#pragma unroll
      for (int e = 0; e < kEach * kEach; ++e) {
        product[e / kEach][e % kEach] +=
            bands[0][k][e / kEach * kSide + y] * bands[1][k][e % kEach * kSide + x];
      }
    }
    __syncthreads();
  }

  const auto add = [](abi::ColumnSums& total, const abi::ColumnSums& part) {
    atomicAdd(&total.error, part.error);
    atomicAdd(&total.matrix, part.matrix);
  };
#pragma unroll
  for (int e = 0; e < kEach * kEach; ++e) {
    const int i = tops[0] + e / kEach * kSide + y;
    const int j = tops[1] + e % kEach * kSide + x;
    if (j <= i && i < n) {
      const double entry = i == j ? diagonal[i] : a[strides.at(0, j, i)];
      const abi::ColumnSums part{fabs(product[e / kEach][e % kEach] - entry) * scale,
                                 fabs(entry) * scale};
      add(partial[0][i - tops[0]], part);
      if (i != j) {
        add(partial[1][j - tops[1]], part);
      }
    }
  }
  __syncthreads();
  const int side = threadIdx.x / kTile;
  if (side < 2 && tops[side] + threadIdx.x % kTile < n) {
    add(sums[tops[side] + threadIdx.x % kTile], partial[side][threadIdx.x % kTile]);
  }
}

}  // namespace ringlane::linalg
