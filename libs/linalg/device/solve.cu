// What is done with a factor: triangular solves, and the log-determinant.
#include "abi.hpp"

namespace ringlane::linalg {

using Real = LINALG_REAL;
using abi::kSolveColumns;
using abi::kSolveRows;
using abi::kSolveThreads;

/// A block's kSolveRows by kSolveColumns of B. Each thread holds a few columns of one row.
class Block {
 public:
  struct Memory {
    Real l[kSolveRows][kSolveRows + 1];
    Real x[kSolveRows][kSolveColumns];
  };

  __device__ Block(const Real* l, Real* b, const abi::SolveStep& step, int top, Memory& memory)
      : l_(l), b_(b), step_(step), memory_(memory), top_(top) {
    const int groups = (step.right_hand_sides - 1) / kSolveColumns + 1;
    matrix_ = blockIdx.x / groups;
    left_ = blockIdx.x % groups * kSolveColumns + first_column();
    load(values_, top);
  }

  /// Subtracts L X over the unknowns [first, last), which are solved and make whole tiles.
  __device__ void subtract(int first, int last) {
    for (int k = first; k < last; k += kSolveRows) {
      __syncthreads();
      load(&memory_.x[row()][first_column()], k);
      load_l(k);
      Real sums[kPerThread] = {};
      for (int j = 0; j < kSolveRows; ++j) {
        for (int c = 0; c < kPerThread; ++c) {
          sums[c] += memory_.l[row()][j] * memory_.x[j][first_column() + c];
        }
      }
      for (int c = 0; c < kPerThread; ++c) {
        values_[c] -= sums[c];
      }
    }
  }

  /// Solves against the diagonal tile, a row at a time.
  __device__ void substitute() {
    __syncthreads();
    load_l(top_);
    for (int j = 0; j < min(kSolveRows, step_.n - top_); ++j) {
      Real* x = &memory_.x[j][first_column()];
      for (int c = 0; c < kPerThread && row() == j; ++c) {
        x[c] = values_[c] /= memory_.l[j][j];
      }
      __syncthreads();
      for (int c = 0; c < kPerThread && row() > j; ++c) {
        values_[c] -= memory_.l[row()][j] * x[c];
      }
    }
  }

  __device__ void store() const {
    for (int c = 0; c < kPerThread; ++c) {
      if (holds(top_, c)) {
        b_[step_.b.at(matrix_, top_ + row(), left_ + c)] = values_[c];
      }
    }
  }

 private:
  static constexpr int kPerThread = kSolveRows * kSolveColumns / kSolveThreads;

  __device__ static int row() { return threadIdx.x % kSolveRows; }
  __device__ static int first_column() { return threadIdx.x / kSolveRows * kPerThread; }

  __device__ bool holds(int top, int c) const {
    return top + row() < step_.n && c < step_.right_hand_sides - left_;
  }

  __device__ void load(Real* values, int top) const {
    for (int c = 0; c < kPerThread; ++c) {
      values[c] = holds(top, c) ? b_[step_.b.at(matrix_, top + row(), left_ + c)] : 0;
    }
  }

  /// The block fetches its rows of L from column `left`, along whichever way memory runs.
  __device__ void load_l(int left) const {
    const bool by_columns = step_.l.row == 1 || step_.l.row == -1;
#pragma unroll
    for (int line = 0; line < kSolveRows; line += kSolveThreads / kSolveRows) {
      const int other = line + threadIdx.x / kSolveRows;
      const int i = by_columns ? row() : other;
      const int j = by_columns ? other : row();
      const bool held = left + j <= top_ + i && top_ + i < step_.n;
      memory_.l[i][j] = held ? l_[step_.l.at(matrix_, top_ + i, left + j)] : 0;
    }
    __syncthreads();
  }

  const Real* l_;
  Real* b_;
  const abi::SolveStep& step_;
  Memory& memory_;
  int top_;
  int left_;
  long long matrix_;
  Real values_[kPerThread];
};

/// Solves for the step's unknowns. There is a block for each kSolveColumns of each matrix.
extern "C" __global__ void __launch_bounds__(kSolveThreads)
    substitute(const Real* l, Real* b, abi::SolveStep step) {
  __shared__ Block::Memory memory;
  for (int top = step.first; top < step.last; top += kSolveRows) {
    Block block(l, b, step, top, memory);
    block.subtract(step.first, top);
    block.substitute();
    block.store();
  }
}

/// Takes them out of the rows below, which the grid's second dimension covers.
extern "C" __global__ void __launch_bounds__(kSolveThreads)
    eliminate(const Real* l, Real* b, abi::SolveStep step) {
  __shared__ Block::Memory memory;
  Block block(l, b, step, step.last + blockIdx.y * kSolveRows, memory);
  block.subtract(step.first, step.last);
  block.store();
}

/// A warp for each matrix.
extern "C" __global__ void log_determinant(const Real* l, abi::Strides strides, int n,
                                           const int* info, double* result) {
  double sum = 0;
  for (int i = threadIdx.x; i < n; i += abi::kLogThreads) {
    sum += log(static_cast<double>(l[strides.at(blockIdx.x, i, i)]));
  }
  for (int distance = abi::kLogThreads / 2; distance > 0; distance /= 2) {
    sum += __shfl_down_sync(~0U, sum, distance);
  }
  if (threadIdx.x == 0) {
    result[blockIdx.x] = info[blockIdx.x] == 0 ? 2 * sum : nan("");
  }
}

}  // namespace ringlane::linalg
