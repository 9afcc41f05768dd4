// The kernels of Blocks. No block of threads waits for another, and each sum has a fixed order.
// blocks.cl has the same ones, and kernel_blocks.cpp orders the launches.
#include "blocks_abi.hpp"
#include "product.cuh"

namespace ringlane::linalg {

using abi::kNarrow;
using abi::kSide;
using Slab = SharedTile<false, kSide, kSlab>;

/// A block's kSide by kSide of a matrix. The grid counts them down each column in turn.
struct Square {
  __device__ Square(int rows, int columns, const abi::Stairs& only) : only(only) {
    const int down = (rows - 1) / kSide + 1;
    top = blockIdx.x % down * kSide;
    left = blockIdx.x / down * kSide;
    height = min(kSide, rows - top);
    width = min(kSide, columns - left);
    whole = only.top(left + width - 1) <= top;
  }

  __device__ bool is_empty() const { return only.top(left) >= top + height; }
  __device__ bool holds(int i, int j) const {
    return i < height && j < width && (whole || only.top(left + j) <= top + i);
  }

  abi::Stairs only;
  int top, left, height, width;
  bool whole;
};

/// `from` holds floats if `single`, and otherwise Reals.
extern "C" __global__ void copy_block(Real* to, abi::Strides to_strides, const float* from,
                                      abi::Strides from_strides, int single, int rows, int columns,
                                      abi::Stairs only) {
  const Square square(rows, columns, only);
  for (int e = threadIdx.x; e < kSide * kSide; e += blockDim.x) {
    const int i = to_strides.runs_down() ? e % kSide : e / kSide;
    const int j = to_strides.runs_down() ? e / kSide : e % kSide;
    if (square.holds(i, j)) {
      const long long source = from_strides.at(0, square.top + i, square.left + j);
      to[to_strides.at(0, square.top + i, square.left + j)] =
          single != 0 ? from[source] : reinterpret_cast<const Real*>(from)[source];
    }
  }
}

/// A triangle in shared memory, filled out to kNarrow rows as the identity would be.
struct NarrowTriangle {
  Real at[kNarrow][kNarrow + 1];

  /// The block fetches rows and columns [first, last).
  __device__ void load(const Real* l, const abi::Strides& strides, int first, int last) {
    for (int e = threadIdx.x; e < kNarrow * kNarrow; e += blockDim.x) {
      const int i = e % kNarrow;
      const int j = e / kNarrow;
      at[i][j] = j <= i && i < last - first ? l[strides.at(0, first + i, first + j)] : Real(i == j);
    }
    __syncthreads();
  }
};

/// Factors rows and columns [first, last), with one block that has a thread for each of kNarrow.
extern "C" __global__ void factor_block(Real* l, abi::Strides strides, int first, int last,
                                        int* info) {
  __shared__ NarrowTriangle tile;
  tile.load(l, strides, first, last);
  const int i = threadIdx.x;
  int bad_pivot = 0;
  for (int k = 0; k < last - first; ++k) {
    Real own = 0;
    Real squares = 0;
    for (int j = 0; j < k; ++j) {
      own += tile.at[i][j] * tile.at[k][j];
      squares += tile.at[k][j] * tile.at[k][j];
    }
    const Real pivot = tile.at[k][k] - squares;
    const Real root = sqrt(pivot);
    bad_pivot = bad_pivot == 0 && !(pivot > 0) ? first + k + 1 : bad_pivot;
    if (i > k) {
      tile.at[i][k] = (tile.at[i][k] - own) / root;
    }
    if (k <= i && i < last - first) {
      l[strides.at(0, first + i, first + k)] = i == k ? root : tile.at[i][k];
    }
    __syncthreads();
  }
  if (i == 0 && (first == 0 || *info == 0)) {
    *info = bad_pivot;
  }
}

/// Solves columns [first, last) of rows [top, bottom) of X L' = B. There is a thread for each row.
extern "C" __global__ void __launch_bounds__(kSide)
    solve_rows(const Real* l, abi::Strides l_strides, Real* x, abi::Strides x_strides, int top,
               int bottom, int first, int last) {
  __shared__ NarrowTriangle tile;
  tile.load(l, l_strides, first, last);
  const long long i = top + static_cast<long long>(blockIdx.x) * kSide + threadIdx.x;
  if (i >= bottom) {
    return;
  }
  Real row[kNarrow];
#pragma unroll
  for (int k = 0; k < kNarrow; ++k) {
    row[k] = k < last - first ? x[x_strides.at(0, i, first + k)] : 0;
  }
#pragma unroll
  for (int k = 0; k < kNarrow; ++k) {
    Real sum = 0;
#pragma unroll
    for (int j = 0; j < k; ++j) {
      sum += row[j] * tile.at[k][j];
    }
    row[k] = (row[k] - sum) / tile.at[k][k];
    if (k < last - first) {
      x[x_strides.at(0, i, first + k)] = row[k];
    }
  }
}

/// The block fetches a slab of `a` from (top, left), with zeros beyond `height` and `width`.
__device__ inline void load_slab(Slab& slab, const Real* a, const abi::Strides& strides, int top,
                                 int left, int height, int width) {
#pragma unroll
  for (int pass = 0; pass < kSide * kSlab; pass += abi::kTileThreads) {
    const int e = pass + threadIdx.x;
    const int i = strides.runs_down() ? e % kSide : e / kSlab;
    const int k = strides.runs_down() ? e / kSide : e % kSlab;
    slab.lines[i][k] = i < height && k < width ? a[strides.at(0, top + i, left + k)] : 0;
  }
}

/// C -= A B'. Each of four warps takes a quarter of a square.
extern "C" __global__ void __launch_bounds__(abi::kTileThreads)
    subtract_blocks(Real* c, abi::Strides c_strides, const Real* a, abi::Strides a_strides,
                    const Real* b, abi::Strides b_strides, int rows, int columns, int depth,
                    abi::Stairs only) {
  __shared__ Slab slabs[2];
  const Square square(rows, columns, only);
  if (square.is_empty()) {
    return;
  }
  const int warp_row = threadIdx.x / 64 * 32;
  const int warp_column = threadIdx.x / 32 % 2 * 32;
  WarpTile<2, 4> sum;
  for (int rest = depth; rest > 0; rest -= kSlab) {
    load_slab(slabs[0], a, a_strides, square.top, depth - rest, square.height, rest);
    load_slab(slabs[1], b, b_strides, square.left, depth - rest, square.width, rest);
    __syncthreads();
    multiply_slab(
        sum, [&](int i, int k) { return slabs[0](warp_row + i, k); },
        [&](int j, int k) { return slabs[1](warp_column + j, k); }, [] {});
    __syncthreads();
  }
  sum.for_each([&](Real value, int down, int across) {
    const int i = warp_row + fragment_row() + down;
    const int j = warp_column + fragment_column() + across;
    if (square.holds(i, j)) {
      c[c_strides.at(0, square.top + i, square.left + j)] -= value;
    }
  });
}

}  // namespace ringlane::linalg
