// Solves for one right-hand side at a time.
//
// In solve_vectors, a block takes kTile rows of one system. It reads its tiles of the triangle
// ahead of the unknowns that they multiply, which come from earlier blocks over a Channel. A
// backward solve is a forward one with the rows and columns in reverse order.
#include "channel.cuh"
#include "tickets.cuh"
#include "tile.cuh"

namespace ringlane::linalg {

using abi::kTile;
using VectorChannel = Channel<Real, kTile>;

/// One thread's 4 x 4 entries of a tile, kApart apart in each direction.
struct Scattered {
  static constexpr int kApart = 16;
  static constexpr int kEach = kTile / kApart;
  static_assert(kApart * kApart == abi::kVectorThreads);

  Real at[kEach][kEach];

  /// held(i, j) says whether the entry that far from `first` may be read.
  template <class Held>
  __device__ void load(const Strided<const Real>& first, Held held) {
    Walk<const Real> rows = first.down(kApart);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      Walk<const Real> entries{rows.next(), kApart * first.column_stride};
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        at[i][j] = load_if(held(i * kApart, j * kApart), entries.next());
      }
    }
  }
};

struct VectorMemory {
  /// The diagonal tile by columns, each row divided by its pivot. The diagonal and all above are 0.
  Real scaled[kTile][kTile + 1];
  Real inverses[kTile];
  Real sides[kTile];
  Real unknowns[2][kTile];
  Real sums[Scattered::kApart][kTile + 1];
};

/// kTile rows of a lower triangle, and one thread's place in each of their tiles.
class TileRow {
 public:
  __device__ TileRow(const Real* l, const abi::Strides& strides, long long matrix, int top, int n)
      : l_(l), strides_(strides), top_(top), rows_(min(kTile, n - top)) {
    strides_.origin = strides.at(matrix, top, 0);
    const int fast = threadIdx.x % Scattered::kApart;
    const int slow = threadIdx.x / Scattered::kApart;
    row_ = strides.runs_down() ? fast : slow;
    column_ = strides.runs_down() ? slow : fast;
  }

  /// Fills memory.scaled and memory.inverses.
  __device__ void load_diagonal(VectorMemory& memory) const {
    Scattered tile;
    tile.load({l_, strides_, 0, row_, top_ + column_},
              [&](int i, int j) { return column_ + j < row_ + i && row_ + i < rows_; });
    if (const int own = threadIdx.x; own < kTile) {
      memory.inverses[own] = own < rows_ ? 1 / l_[strides_.at(0, own, top_ + own)] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int e = 0; e < Scattered::kEach * Scattered::kEach; ++e) {
      const int i = row_ + e / Scattered::kEach * Scattered::kApart;
      const int j = column_ + e % Scattered::kEach * Scattered::kApart;
      memory.scaled[j][i] =
          tile.at[e / Scattered::kEach][e % Scattered::kEach] * memory.inverses[i];
    }
  }

  /// Fills memory.sums with the parts of the product of the tiles left of the diagonal.
  __device__ void multiply(VectorMemory& memory, const VectorChannel& unknowns) const {
    Real sums[Scattered::kEach] = {};
    Scattered next;
    load(next, 0);
    for (int left = 0; left < top_; left += kTile) {
      const Scattered tile = next;
      load(next, left + kTile);
      prefetch(left + kPrefetchDistance);
      Real* const x = memory.unknowns[left / kTile % 2];
      if (threadIdx.x < kTile) {
        x[threadIdx.x] = unknowns.receive(left / kTile);
      }
      __syncthreads();
#pragma unroll
      for (int e = 0; e < Scattered::kEach * Scattered::kEach; ++e) {
        const int i = e % Scattered::kEach;
        const int j = e / Scattered::kEach;
        sums[i] += tile.at[i][j] * x[column_ + j * Scattered::kApart];
      }
    }
#pragma unroll
    for (int i = 0; i < Scattered::kEach; ++i) {
      memory.sums[column_][row_ + i * Scattered::kApart] = sums[i];
    }
    __syncthreads();
  }

 private:
  /// A poll returns after its thread's earlier loads, so those should find their data in the L2
  /// cache.
  static constexpr int kPrefetchDistance = 4 * kTile;

  __device__ void load(Scattered& tile, int left) const {
    tile.load({l_, strides_, 0, row_, left + column_},
              [&](int i, int) { return left < top_ && row_ + i < rows_; });
  }

  __device__ void prefetch(int left) const {
    const int line = threadIdx.x / Scattered::kEach;
    const int offset = threadIdx.x % Scattered::kEach * Scattered::kApart;
    const int i = strides_.runs_down() ? offset : line;
    const int j = strides_.runs_down() ? line : offset;
    if (left < top_ && i < rows_) {
      prefetch_to_l2(l_ + strides_.at(0, i, left + j));
    }
  }

  const Real* l_;
  abi::Strides strides_;  // From the first of these rows.
  int top_;
  int rows_;
  int row_;
  int column_;
};

/// What is left of a row's right-hand side, over its pivot.
__device__ inline Real remainder_of(const VectorMemory& memory, int row) {
  Real sums[4] = {};
#pragma unroll
  for (int part = 0; part < Scattered::kApart; ++part) {
    sums[part % 4] += memory.sums[part][row];
  }
  return (memory.sides[row] - ((sums[0] + sums[1]) + (sums[2] + sums[3]))) * memory.inverses[row];
}

/// One warp solves for half of the diagonal tile's unknowns. x[h] is row 32 h + lane(). Every lane
/// solves each group of four for itself, which takes three quarters of the shuffles off the chain.
template <int kWhich>
__device__ inline void substitute_half(const VectorMemory& memory, Real (&x)[2], int rows) {
  constexpr int kGroup = 4;
#pragma unroll 2
  for (int first = 32 * kWhich; first < min(32 * kWhich + 32, rows); first += kGroup) {
    Real group[kGroup];
#pragma unroll
    for (int k = 0; k < kGroup; ++k) {
      group[k] = __shfl_sync(~0U, x[kWhich], (first + k) % 32);
    }
#pragma unroll
    for (int k = 0; k < kGroup; ++k) {
      const Real* const column = memory.scaled[first + k];
#pragma unroll
      for (int i = k + 1; i < kGroup; ++i) {
        group[i] -= column[first + i] * group[k];
      }
#pragma unroll
      for (int half = kWhich; half < 2; ++half) {
        x[half] -= column[32 * half + lane()] * group[k];
      }
    }
  }
}

/// Each pass of each system has a channel, with a slot for each tile.
extern "C" __global__ void __launch_bounds__(abi::kVectorThreads, 2)
    solve_vectors(const Real* l, const Real* b, Real* x, Counter* counters, abi::Solve solve) {
  __shared__ Tickets::Shared shared;
  __shared__ VectorMemory memory;
  const int n = solve.n;
  const unsigned systems = solve.batch * solve.right_hand_sides;
  const unsigned count = systems * solve.passes() * solve.tiles();

  for (Tickets tickets(counters, solve.counter_words, count, 1, shared); tickets.draw();) {
    const unsigned system = tickets.index() % systems;
    const unsigned matrix = system / solve.right_hand_sides;
    const unsigned side = system % solve.right_hand_sides;
    const int pass = tickets.index() / systems / solve.tiles();
    const int slot = tickets.index() / systems % solve.tiles();
    const int top = slot * kTile;
    const bool backward = pass == 1 || !solve.forward;
    const auto original = [&](int row) { return backward ? n - 1 - row : row; };
    const auto channel = [&](int of_pass, int thread) {
      const long long words = abi::channel_words(sizeof(Real) * kTile * solve.tiles());
      return VectorChannel(tickets.counter(0) + (of_pass * systems + system) * words, thread,
                           tickets.stamp() + 1);
    };

    const int own = top + threadIdx.x;
    const bool has_side = threadIdx.x < kTile && own < n;
    Real value = has_side && pass == 0 ? b[solve.b.at(matrix, original(own), side)] : 0;
    const TileRow rows(l, backward ? solve.l.transposed().reversed(n) : solve.l, matrix, top, n);
    rows.load_diagonal(memory);
    if (has_side && pass == 1) {
      value = channel(0, original(own) % kTile).receive(original(own) / kTile);
    }
    if (threadIdx.x < kTile) {
      memory.sides[threadIdx.x] = value;
    }
    rows.multiply(memory, channel(pass, threadIdx.x));
    if (threadIdx.x >= 32) {
      continue;
    }

    Real unknowns[2] = {remainder_of(memory, lane()), remainder_of(memory, lane() + 32)};
    const auto finish = [&](int row, Real unknown) {
      channel(pass, row).send(slot, unknown);
      if (pass + 1 == solve.passes() && top + row < n) {
        x[solve.x.at(matrix, original(top + row), side)] = unknown;
      }
    };
    substitute_half<0>(memory, unknowns, n - top);
    finish(lane(), unknowns[0]);
    substitute_half<1>(memory, unknowns, n - top);
    finish(lane() + 32, unknowns[1]);
  }
}

/// One warp solves a lower triangular system. x[h] is row 32 h + lane().
template <int kRowsEach>
__device__ inline void substitute_by_warp(const Strided<const Real>& t, int n,
                                          Real (&x)[kRowsEach]) {
  // Enough columns at a time that each sector of a row-major triangle is fetched once.
  constexpr int kGroup = 32 / sizeof(Real);
#pragma unroll
  for (int h = 0; h < kRowsEach; ++h) {
    const int own = 32 * h + lane();
    const Real inverse = 1 / load_if(own < n, t.at(own, own), Real{1});
#pragma unroll 1
    for (int first = 32 * h; first < min(32 * h + 32, n); first += kGroup) {
      Real entries[kRowsEach][kGroup];
#pragma unroll
      for (int g = h; g < kRowsEach; ++g) {
        const int row = 32 * g + lane();
        Walk<const Real> across{t.at(row, first), t.column_stride};
#pragma unroll
        for (int k = 0; k < kGroup; ++k) {
          entries[g][k] = load_if(first + k < row && row < n, across.next());
        }
      }
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        const Real unknown = __shfl_sync(~0U, x[h] * inverse, (first + k) % 32);
#pragma unroll
        for (int g = h; g < kRowsEach; ++g) {
          x[g] -= entries[g][k] * unknown;
        }
      }
    }
    x[h] *= inverse;
  }
}

/// A warp for each system, for so many of them that none has to be quick.
extern "C" __global__ void __launch_bounds__(abi::kSmallThreads)
    solve_by_warps(const Real* l, const Real* b, Real* x, abi::Solve solve) {
  constexpr int kRowsEach = abi::kWarpOrder / 32;
  const long long system = (1LL * blockIdx.x * abi::kSmallThreads + threadIdx.x) / 32;
  const long long matrix = system / solve.right_hand_sides;
  const int side = system % solve.right_hand_sides;
  const int n = solve.n;
#pragma unroll 1
  for (int pass = 0; pass < solve.passes() && matrix < solve.batch; ++pass) {
    const bool backward = pass == 1 || !solve.forward;
    const auto oriented = [&](const abi::Strides& strides) {
      return backward ? strides.upside_down(n) : strides;
    };
    const Strided source(pass == 0 ? b : x, oriented(pass == 0 ? solve.b : solve.x), matrix, lane(),
                         side);
    Real unknowns[kRowsEach];
#pragma unroll
    for (int h = 0; h < kRowsEach; ++h) {
      unknowns[h] = load_if(32 * h + lane() < n, source.at(32 * h, 0));
    }
    substitute_by_warp({l, backward ? solve.l.transposed().reversed(n) : solve.l, matrix}, n,
                       unknowns);
    const Strided target(x, oriented(solve.x), matrix, lane(), side);
#pragma unroll
    for (int h = 0; h < kRowsEach; ++h) {
      store_if(32 * h + lane() < n, target.at(32 * h, 0), unknowns[h]);
    }
    __syncwarp();
  }
}

}  // namespace ringlane::linalg
