// Solves for many right-hand sides, and the inverse, in the tiles of the factorisation.
//
// The kernels work on X', whose rows are the right-hand sides. A tile of X' is then found just as a
// tile of the factor is: subtract the products of the tiles before it, and solve against a
// triangle. A backward solve is a forward one with the columns in reverse order.
#include "strips.cuh"
#include "tickets.cuh"

namespace ringlane::linalg {

/// A tile of X' in global memory. It has the rows before `rows`, and the columns [first, last).
struct Target {
  Real* data;
  long long row_stride;
  long long column_stride;
  int rows;
  int first;
  int last;

  __device__ bool by_columns() const { return row_stride == 1; }
  __device__ Real* at(int row, int column) const {
    return data + row * row_stride + column * column_stride;
  }
  __device__ bool holds(int row, int column) const {
    return row < rows && first <= column && column < last;
  }
  __device__ Target from(int row, int column) const {
    return {at(row, column), row_stride, column_stride, rows - row, first - column, last - column};
  }
  __device__ Target with_columns_reversed() const {
    return {at(0, kTile - 1), row_stride, -column_stride, rows, kTile - last, kTile - first};
  }
};

/// What a ticket stands for. The tiles of kTile right-hand sides of one matrix form a chain, and
/// all chains take their first step before any takes its second.
struct Job {
  __device__ Job(const abi::Solve& solve, unsigned ticket) {
    const unsigned bands = (solve.right_hand_sides - 1) / kTile + 1;
    const unsigned chains = solve.batch * bands;
    chain = ticket % chains;
    matrix = chain / bands;
    top = chain % bands * kTile;
    // The inverse of L is triangular too.
    n = solve.identity ? min(solve.n, top + kTile) : solve.n;
    end = (n + kTile - 1) / kTile * kTile;
    const int progress = ticket / chains * kTile;
    earlier_pass = progress < solve.tiles() * kTile ? 0 : end;
    depth = progress - earlier_pass;
    backward = earlier_pass != 0 || !solve.forward;
    left = backward ? end - kTile - depth : depth;
  }

  unsigned chain;
  unsigned matrix;
  int top;
  int left;
  int n;
  int end;           // n, rounded up to whole tiles.
  int earlier_pass;  // The chain's progress when this pass starts.
  int depth;         // The columns that this pass solves before this tile.
  bool backward;
};

union SolverMemory {
  Pipeline<kTile> pipeline;
  SolveMemory<false> solve;
};

/// This warp's rows of the tile. `b` has the strides of B'.
__device__ inline Rows load_rows(const Real* b, const abi::Strides& strides, const Target& tile,
                                 const Job& job, bool identity) {
  const int row = warp_top() + fragment_row();
  const Target mine = tile.from(row, fragment_column());
  const Strided source(b, strides, job.matrix, job.top + row, job.left + fragment_column());
  const int diagonal = job.top + row - job.left - fragment_column();
  Rows rows;
  rows.for_each_in(source, [&](Real& value, int i, int j, const Real* address) {
    value = load_if(!identity && mine.holds(i, j), address, Real(identity && j - i == diagonal));
  });
  return rows;
}

template <bool kByColumns, int kLength>
using Slabs = Copier<kByColumns, kTile, abi::kTileThreads, kLength, Edge::pad>;

/// Subtracts X' T' over the columns that are solved. T is L, or L' in a backward solve.
template <class Await>
__device__ inline void subtract_solved(Rows& rows, Pipeline<kTile>& pipeline, const Real* x,
                                       const Real* l, const abi::Strides& t,
                                       const abi::Solve& solve, const Job& job, Await await) {
  const abi::Strides xt = solve.x.transposed();
  const int step = job.backward ? -kSlab : kSlab;
  subtract_product(rows, job.depth, await, [&](Rows& sum, int first, int last, auto done) {
    const int k = job.backward ? job.end - kSlab - first : first;
    const Band a{x + xt.at(job.matrix, job.top, k), xt.leading_dimension(),
                 solve.right_hand_sides - job.top, job.n - k};
    const Band b{l + t.at(job.matrix, job.left, k), t.leading_dimension(), job.n - job.left,
                 job.n - k};
    choose<kVector, 1>(solve.aligned, [&](auto length) {
      choose<true, false>(xt.row == 1, [&](auto a_by_columns) {
        choose<true, false>(t.row == 1, [&](auto b_by_columns) {
          using A = Slabs<decltype(a_by_columns)::value, decltype(length)::value>;
          using B = Slabs<decltype(b_by_columns)::value, decltype(length)::value>;
          pipeline.multiply(sum, warp_top(), 0, A(a, step), B(b, step), true, first, last, done);
        });
      });
    });
  });
}

__device__ inline void reverse_columns(Rows& rows) {
  const Rows old = rows;
#pragma unroll
  for (int i = 0; i < kStrips * 4; ++i) {
    const Real mirrored = old.values[0][kStrips - 1 - i / 4][i % 4 ^ 1];
    rows.values[0][i / 4][i % 4] = __shfl_xor_sync(~0U, mirrored, 3);
  }
}

/// The block fetches a lower triangle. Outside the columns that `tile` has, it is the identity.
__device__ inline void load_diagonal(SolveMemory<false>& memory, const Real* l,
                                     const abi::Strides& strides, const Target& tile) {
  const int own = threadIdx.x % kTile;
  const Real pivot = tile.holds(0, own) ? l[strides.at(0, own, own)] : 1;
  constexpr int kLinesPerPass = abi::kTileThreads / kTile;
  const bool runs_down = strides.runs_down();
  const int first_line = threadIdx.x / kTile;
  Walk<const Real> entries =
      Strided(l, runs_down ? strides : strides.transposed(), 0, own, first_line)
          .across(kLinesPerPass);
#pragma unroll 8
  for (int line = first_line; line < kTile; line += kLinesPerPass) {
    const int i = runs_down ? own : line;
    const int j = runs_down ? line : own;
    const bool held = tile.first <= j && j <= i && i < tile.last;
    start_padded_copy_if<1>(true, &memory.diagonal(i, j), entries.next(), held);
  }
  end_copy_group();
  if (threadIdx.x < kTile) {
    memory.inverses[own] = 1 / pivot;
  }
  await_copies<0>();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(abi::kTileThreads, 2)
    solve_tiles(const Real* l, const Real* b, Real* x, Counter* counters, abi::Solve solve) {
  static_assert(sizeof(SolverMemory) <= kDefaultStages * kTile * abi::kStageBytesPerRow);
  __shared__ Tickets::Shared shared;
  auto& memory = *reinterpret_cast<SolverMemory*>(dynamic_shared);
  const int steps = solve.passes() * solve.tiles();
  const unsigned count = solve.batch * ((solve.right_hand_sides - 1) / kTile + 1) * steps;

  for (Tickets tickets(counters, solve.counter_words, count, 0, shared); tickets.draw();) {
    const Job job(solve, tickets.index());
    if (job.left < 0) {
      continue;
    }
    // Counts the chain's solved columns, over both passes.
    Counter* const progress = tickets.counter(job.chain);
    const auto await = [&](int columns) {
      return tickets.await(progress, job.earlier_pass + columns) - job.earlier_pass;
    };
    const abi::Strides xt = solve.x.transposed();
    const abi::Strides t = job.backward ? solve.l.transposed() : solve.l;
    Target tile{x + xt.at(job.matrix, job.top, job.left), xt.row, xt.column,
                solve.right_hand_sides - job.top,         0,      min(kTile, job.n - job.left)};
    abi::Strides diagonal{t.at(job.matrix, job.left, job.left), 0, t.row, t.column};

    const bool is_second_pass = job.earlier_pass != 0;
    if (is_second_pass) {
      await(0);
      __syncthreads();
    }
    Rows rows = load_rows(is_second_pass ? x : b, is_second_pass ? xt : solve.b.transposed(), tile,
                          job, solve.identity);
    subtract_solved(rows, memory.pipeline, x, l, t, solve, job, await);
    if (job.backward) {
      reverse_columns(rows);
      tile = tile.with_columns_reversed();
      diagonal = diagonal.reversed(kTile);
    }
    load_diagonal(memory.solve, l, diagonal, tile);
    if (warp_top() < tile.rows) {
      solve_strips<0, kTile>(rows, memory.solve, tile, [](int) {});
    }
    __syncthreads();
    const int solved = job.earlier_pass + job.depth + kTile;
    if (threadIdx.x == 0 && solved < solve.passes() * job.end) {
      tickets.publish(progress, solved);
    }
  }
}

/// Writes the upper triangle of Y' Y, where Y is the inverse of L, in the lower tiles of the
/// row-major `x`. The tiles on the diagonal overwrite Y, so they have a later launch than the rest.
extern "C" __global__ void __launch_bounds__(abi::kTileThreads, 2)
    multiply_inverse(Real* x, abi::Solve solve, int on_diagonal) {
  const unsigned tiles = solve.tiles();
  const unsigned matrix = blockIdx.x % solve.batch;
  const unsigned number = blockIdx.x / solve.batch;
  // The longest sums come first.
  const int left = (on_diagonal != 0 ? number : number / tiles) * kTile;
  const int top = on_diagonal != 0 ? left : number % tiles * kTile;
  if (on_diagonal == 0 && top >= left) {
    return;
  }
  const int depth = solve.n - left;
  const auto columns_from = [&](int column) {
    return Band{x + solve.x.at(matrix, left, column), solve.x.row, solve.n - column, depth};
  };
  auto& pipeline = *reinterpret_cast<Pipeline<kTile>*>(dynamic_shared);
  Rows negated;
  const auto all_ready = [&](int) { return depth; };
  subtract_product(negated, depth, all_ready, [&](Rows& sum, int first, int last, auto done) {
    choose<kVector, 1>(solve.aligned, [&](auto length) {
      using Columns = Slabs<true, decltype(length)::value>;
      pipeline.multiply(sum, warp_top(), 0, Columns(columns_from(top)), Columns(columns_from(left)),
                        top != left, first, last, done);
    });
  });
  const int row = top + warp_top() + fragment_row();
  const int column = left + fragment_column();
  const Strided target(x, solve.x, matrix, row, column);
  negated.for_each_in(target, [&](Real value, int i, int j, Real* address) {
    store_if(row + i <= column + j && column + j < solve.n, address, 0 - value);
  });
}

}  // namespace ringlane::linalg
