// Matrices of up to 32 rows. A group of kOrder lanes holds each, filled out as the identity would
// be, so a warp takes up to eight.
#include "root.cuh"
#include "tile.cuh"

namespace ringlane::linalg {

/// A group's matrix in shared memory. The padding keeps columns aligned for wide loads, and puts
/// the groups of a warp in different banks.
template <int kOrder>
struct alignas(16) Square {
  Real columns[kOrder][kOrder + kVector];
  Real inverses[kOrder];  // Of the entries on the diagonal.
  Real padding[kOrder == kVector ? 2 * kVector : kVector];

  __device__ static Square& of_this_group() {
    __shared__ Square squares[abi::kSmallThreads / kOrder];
    return squares[threadIdx.x / kOrder];
  }
  /// The group's number in the grid, and the lane's in the group.
  __device__ static long long group() {
    return (static_cast<long long>(blockIdx.x) * abi::kSmallThreads + threadIdx.x) / kOrder;
  }
  __device__ static int member() { return threadIdx.x % kOrder; }

  /// The group fetches a lower triangle of `n` rows, along whichever way its memory runs.
  __device__ void load(const Real* l, const abi::Strides& strides, long long matrix, int n) {
    const bool runs_down = strides.runs_down();
    auto mine = Strided(l, runs_down ? strides : strides.transposed(), matrix, member()).across();
    Real values[kOrder];
#pragma unroll
    for (int line = 0; line < kOrder; ++line) {
      const bool held = runs_down ? line <= member() && member() < n : member() <= line && line < n;
      values[line] = load_if(held, mine.next(), Real(line == member()));
    }
#pragma unroll
    for (int line = 0; line < kOrder; ++line) {
      (runs_down ? columns[line][member()] : columns[member()][line]) = values[line];
    }
    __syncwarp();
    inverses[member()] = 1 / columns[member()][member()];
    __syncwarp();
  }

  /// One lane solves L x = b, in place.
  __device__ void forward(Real (&x)[kOrder]) const {
#pragma unroll
    for (int k = 0; k < kOrder; ++k) {
      x[k] *= inverses[k];
#pragma unroll
      for (int i = k + 1; i < kOrder; ++i) {
        x[i] -= columns[k][i] * x[k];
      }
    }
  }

  /// The same for L' x = b.
  __device__ void backward(Real (&x)[kOrder]) const {
#pragma unroll
    for (int k = kOrder - 1; k >= 0; --k) {
#pragma unroll
      for (int i = kOrder - 1; i > k; --i) {
        x[k] -= columns[k][i] * x[i];
      }
      x[k] *= inverses[k];
    }
  }
};

/// A lane for each row.
template <int kOrder>
__device__ inline void factor_small(const Real* sources, Real* matrices, int* info, int* failed,
                                    const abi::Panel& panel) {
  auto& square = Square<kOrder>::of_this_group();
  const long long matrix = square.group();
  const int own = square.member();
  const int n = matrix < panel.batch ? panel.n : 0;
  auto source = Strided(sources, panel.source, matrix, own).across();
  Real row[kOrder];
#pragma unroll
  for (int k = 0; k < kOrder; ++k) {
    row[k] = load_if(k <= own && own < n, source.next(), Real(k == own));
  }
  int bad_pivot = 0;
#pragma unroll
  for (int k = 0; k < kOrder; ++k) {
    if (k < panel.n) {
      const Real pivot = __shfl_sync(~0U, row[k], k, kOrder);
      Root root = quick_root(pivot);
      if (__builtin_expect(root.value != root.value, false)) {
        root = careful_root(pivot);
        bad_pivot = bad_pivot == 0 && is_bad_pivot(pivot, panel) ? k + 1 : bad_pivot;
      }
      const Real entry = own == k ? root.value : row[k] * root.inverse;
      square.columns[k][own] = entry;
      __syncwarp();
#pragma unroll
      for (int j = k + 1; j < kOrder; ++j) {
        row[j] -= entry * square.columns[k][j];
      }
    }
  }
  const bool runs_down = panel.target.runs_down();
  auto target =
      Strided(matrices, runs_down ? panel.target : panel.target.transposed(), matrix, own).across();
#pragma unroll
  for (int line = 0; line < kOrder; ++line) {
    const bool is_lower = runs_down ? line <= own : own <= line;
    const Real entry = runs_down ? square.columns[line][own] : square.columns[own][line];
    store_if(line < n && own < n && (is_lower || panel.clear_other_triangle), target.next(),
             is_lower ? entry : 0);
  }
  if (own == 0 && n != 0) {
    info[matrix] = bad_pivot;
    if (bad_pivot != 0 && failed != nullptr) {
      *failed = 1;
    }
  }
}

/// A group for every kOrder right-hand sides of a matrix, and a lane for each.
template <int kOrder>
__device__ inline void solve_small(const Real* l, const Real* b, Real* x, const abi::Solve& solve) {
  auto& square = Square<kOrder>::of_this_group();
  const int groups = (solve.right_hand_sides - 1) / kOrder + 1;
  const long long matrix = groups == 1 ? square.group() : square.group() / groups;
  const int side = static_cast<int>(square.group() - matrix * groups) * kOrder + square.member();
  const int n = matrix < solve.batch ? solve.n : 0;
  square.load(l, solve.l, matrix, n);
  if (side >= solve.right_hand_sides) {
    return;
  }
  auto source = Strided(b, solve.b, matrix, 0, side).down();
  Real column[kOrder];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    column[i] = load_if(i < n, source.next());
  }
  if (solve.forward) {
    square.forward(column);
  }
  if (solve.backward) {
    square.backward(column);
  }
  auto target = Strided(x, solve.x, matrix, 0, side).down();
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    store_if(i < n, target.next(), column[i]);
  }
}

/// Each lane finds a row of Y, the inverse of L, and then a column of Y' Y. Mirrored entries are
/// sums of the same products in the same order, so they are equal.
template <int kOrder>
__device__ inline void invert_small(const Real* l, Real* x, const abi::Solve& solve) {
  auto& square = Square<kOrder>::of_this_group();
  const long long matrix = square.group();
  const int own = square.member();
  const int n = matrix < solve.batch ? solve.n : 0;
  square.load(l, solve.l, matrix, n);
  Real values[kOrder];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    values[i] = Real(i == own);
  }
  square.backward(values);
  __syncwarp();
  auto& y = square.columns;
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    y[own][i] = values[i];
    values[i] = 0;
  }
  __syncwarp();
#pragma unroll
  for (int k = 0; k < kOrder; ++k) {
#pragma unroll
    for (int i = 0; i <= k; ++i) {
      values[i] = fma(y[k][i], y[k][own], values[i]);
    }
  }
  auto target = Strided(x, solve.x, matrix, 0, own).down();
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    store_if(i < n && own < n, target.next(), values[i]);
  }
}

#define LINALG_SMALL_KERNELS(order)                                                      \
  extern "C" __global__ void __launch_bounds__(abi::kSmallThreads) factor_small_##order( \
      const Real* sources, Real* matrices, int* info, int* failed, abi::Panel panel) {   \
    factor_small<order>(sources, matrices, info, failed, panel);                         \
  }                                                                                      \
  extern "C" __global__ void __launch_bounds__(abi::kSmallThreads)                       \
      solve_small_##order(const Real* l, const Real* b, Real* x, abi::Solve solve) {     \
    solve_small<order>(l, b, x, solve);                                                  \
  }                                                                                      \
  extern "C" __global__ void __launch_bounds__(abi::kSmallThreads)                       \
      invert_small_##order(const Real* l, Real* x, abi::Solve solve) {                   \
    invert_small<order>(l, x, solve);                                                    \
  }

LINALG_SMALL_KERNELS(4)
LINALG_SMALL_KERNELS(8)
LINALG_SMALL_KERNELS(16)
LINALG_SMALL_KERNELS(32)

}  // namespace ringlane::linalg
