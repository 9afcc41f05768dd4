// The kernels around the factorisation and the solves: copies, determinants, and the rotations of
// an update. engine.hpp describes what each must do.
#include "scan.cuh"
#include "tile.cuh"

namespace ringlane::linalg {

/// blockIdx.x and threadIdx.y count the lines of the whole batch. A line is a row or a column,
/// whichever is contiguous in the target. The last four pointers may be null.
extern "C" __global__ void __launch_bounds__(abi::kCopyThreads)
    copy_matrices(Real* to, const Real* from, abi::Copy copy, const int* to_index,
                  const int* from_index, const Real* shifts, const int* predicate) {
  const bool by_columns = copy.by_columns();
  const int lines = by_columns ? copy.columns : copy.rows;
  const int length = by_columns ? copy.rows : copy.columns;
  const long long number = static_cast<long long>(blockIdx.x) * blockDim.y + threadIdx.y;
  const long long matrix = copy.batch == 1 ? 0 : number / lines;
  if (number >= copy.batch * lines || (predicate != nullptr && *predicate == 0)) {
    return;
  }
  const int line = static_cast<int>(number - matrix * lines);
  const Strided target(to, copy.to, to_index == nullptr ? matrix : to_index[matrix]);
  const Strided source(from, copy.from, from_index == nullptr ? matrix : from_index[matrix]);
  for (long long place = blockIdx.y * blockDim.x + threadIdx.x; place < length;
       place += gridDim.y * blockDim.x) {
    const int i = by_columns ? place : line;
    const int j = by_columns ? line : place;
    if (j <= i || copy.part == abi::Part::whole) {
      const Real value = *source.at(i, j);
      *target.at(i, j) = i == j && shifts != nullptr ? value + shifts[matrix] : value;
    } else if (copy.part == abi::Part::lower_and_zeros) {
      *target.at(i, j) = 0;
    }
  }
}

/// A block for each matrix. `info` may be null.
extern "C" __global__ void __launch_bounds__(abi::kMaxScanThreads)
    log_determinant(const Real* l, abi::Strides strides, int n, const int* info, double* result) {
  double sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    sum += log(static_cast<double>(l[strides.at(blockIdx.x, i, i)]));
  }
  sum = scan(sum, [](double a, double b) { return a + b; }).all;
  if (threadIdx.x == 0) {
    result[blockIdx.x] = info == nullptr || info[blockIdx.x] == 0 ? 2 * sum : nan("");
  }
}

/// Calls visit(j, before, after) for this thread's entries of `p`, with the norm of `start` and of
/// the entries up to j, without and with p[j]. Returns the norm of all of `p`.
template <class Visit>
__device__ inline double for_each_norm(const Real* p, int n, bool from_end, double start,
                                       Visit visit) {
  const int each = (n - 1) / blockDim.x + 1;
  const int first = threadIdx.x * each;
  const int last = min(first + each, n);
  const auto index = [&](int k) { return from_end ? n - 1 - k : k; };
  double own = 0;
  for (int k = first; k < last; ++k) {
    own = hypot(own, static_cast<double>(p[index(k)]));
  }
  const Scanned norms = scan(own, [](double a, double b) { return hypot(a, b); });
  double before = hypot(start, norms.before);
  for (int k = first; k < last; ++k) {
    const double after = hypot(before, static_cast<double>(p[index(k)]));
    visit(index(k), before, after);
    before = after;
  }
  return norms.all;
}

/// A block for each matrix. `any_failed` is in device memory, and `failed` may be null.
extern "C" __global__ void __launch_bounds__(abi::kMaxScanThreads)
    make_rotations(const Real* solutions, abi::Rotation<Real>* rotations, int* info,
                   int* any_failed, int* failed, abi::Modification change) {
  __shared__ int bad_pivot;
  const int n = change.n;
  const long long start = static_cast<long long>(blockIdx.x) * n;
  const Real* const p = solutions + start;
  if (threadIdx.x == 0) {
    bad_pivot = n;
  }
  const auto is_bad = [&](double norm) { return change.downdate ? !(norm < 1) : !isfinite(norm); };
  const double norm = for_each_norm(p, n, false, 0, [&](int j, double, double after) {
    if (is_bad(after)) {
      atomicMin(&bad_pivot, j + 1);
    }
  });
  __syncthreads();
  if (threadIdx.x == 0 && (change.first || info[blockIdx.x] == 0)) {
    info[blockIdx.x] = is_bad(norm) ? bad_pivot : 0;
  }
  if (is_bad(norm)) {
    *any_failed = 1;
    if (failed != nullptr && threadIdx.x == 0) {
      *failed = 1;
    }
    return;
  }
  for_each_norm(p, n, change.downdate, change.downdate ? sqrt((1 - norm) * (1 + norm)) : 1,
                [&](int j, double before, double after) {
                  rotations[start + j] = abi::Rotation<Real>::between(p[j], before, after);
                });
}

/// A block for every kRotateRows rows of each matrix, the longest first. Each thread takes a run of
/// columns of one row, and a scan of the runs' sums gives it the row's remainder where its run
/// starts.
extern "C" __global__ void __launch_bounds__(abi::kRotateThreads)
    rotate_rows(Real* l, const Real* v, const abi::Rotation<Real>* all_rotations,
                const int* any_failed, abi::Modification change) {
  using abi::kRotateRows;
  constexpr int kRun = 8;
  __shared__ Real sums[2][abi::kRotateThreads / kRotateRows][kRotateRows];
  if (*any_failed != 0) {
    return;
  }
  const unsigned matrix = blockIdx.x % change.batch;
  const int end = change.n - blockIdx.x / change.batch * kRotateRows;  // Of the rows and columns.
  const int runs = blockDim.x / kRotateRows;
  const int run = threadIdx.x / kRotateRows;
  const int own = threadIdx.x % kRotateRows;
  const int row = end - kRotateRows + own;
  const abi::Rotation<Real>* const rotations = all_rotations + 1LL * matrix * change.n;
  Real remainder = change.downdate || row < 0 ? 0 : v[change.v.at(matrix, row, 0)];

  for (int done = 0, turn = 0; done < end; done += runs * kRun, turn ^= 1) {
    const int step = change.downdate ? -1 : 1;
    const int first = (change.downdate ? end - 1 : 0) + step * (done + run * kRun);
    const auto holds = [&](int k) { return 0 <= first + step * k && first + step * k <= row; };
    Walk<Real> source = Strided(l, change.l, matrix, row, first).across(step);
    Walk<Real> target = source;
    Real values[kRun];
    abi::Rotation<Real> by[kRun];
    Real sum = 0;
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      values[k] = load_if(holds(k), source.next());
      by[k] = rotations[holds(k) ? first + step * k : 0];
    }
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      sum += values[k] * by[k].p;
    }
    sums[turn][run][own] = sum;
    __syncthreads();
    Real mine = 0;
    for (int other = 0; other < runs; ++other) {
      mine = other == run ? remainder : mine;
      remainder -= sums[turn][other][own];
    }
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const bool is_growing_pivot = !change.downdate && first + k == row;
      store_if(holds(k), target.next(), by[k].apply(values[k], mine, is_growing_pivot));
    }
  }
}

}  // namespace ringlane::linalg
