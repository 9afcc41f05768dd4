// The steps that a tile of a factor and a tile of a solution share: subtracting the products of
// the finished tiles, and solving against a triangle on the diagonal.
//
// A solve goes through the tile in strips of 8 columns. One lane solves each row of a strip, by
// substitution against an 8 x 8 block, and tensor instructions then take the strip out of the
// columns to its right.
#pragma once

#include "product.cuh"

namespace ringlane::linalg {

using abi::kTile;
constexpr int kStrip = kStep;
constexpr int kStrips = kTile / kStrip;
constexpr int kHalf = kTile / 2;

/// A warp's 16 rows of a tile.
using Rows = WarpTile<1, kStrips>;
__device__ inline int warp_top() { return threadIdx.x % abi::kTileThreads / 32 * kFragmentRows; }

/// Subtracts a product of `depth` columns, each part as soon as its operands are there.
/// await(columns) waits for at least that many, and returns how many are ready.
/// multiply(sum, first, last, done) runs a Pipeline over some.
template <class Await, class Multiply>
__device__ inline void subtract_product(Rows& rows, int depth, Await await, Multiply multiply) {
  // Products are summed apart and subtracted at fixed columns. That rounds less often at the size
  // of the entry, and makes the bits independent of timing.
  constexpr int kColumnsPerSum = 256;
  Rows sum;
  const auto slab_done = [&](int column) {
    if (column % kColumnsPerSum == 0) {
      rows.add(-1, sum);
      sum = {};
    }
  };
  for (int done = 0; done < depth;) {
    const int ready = min(await(done + 1), depth);
    multiply(sum, done, ready, slab_done);
    __syncthreads();
    done = ready;
  }
  rows.add(-1, sum);
}

/// A strip on its way between fragments and rows. The padding avoids bank conflicts.
struct alignas(16) Strip {
  Real rows[kTile][kStrip + 4];

  /// One thread's part of a strip that goes to another block. It lies in that thread's warp's rows.
  struct alignas(16) Share {
    static constexpr int kEntries = kTile * kStrip / abi::kTileThreads;
    Real at[kEntries];

    __device__ static int row() { return threadIdx.x * kEntries / kStrip; }
    __device__ static int column() { return threadIdx.x * kEntries % kStrip; }
  };

  __device__ Share& share() {
    return *reinterpret_cast<Share*>(&rows[Share::row()][Share::column()]);
  }

  __device__ void put(const Real (&fragment)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[warp_top() + fragment_row() + i / 2 * 8][fragment_column() + i % 2] = fragment[i];
    }
  }

  /// A warp stores kRows rows from `top`, as the strip of `tile` at `column`.
  template <int kRows, class Tile>
  __device__ void store(const Tile& tile, int top, int column) const {
    // Neighbouring lanes take neighbouring addresses.
    const bool by_columns = tile.by_columns();
    const int row = top + (by_columns ? lane() % 16 : lane() / 8);
    const int k = by_columns ? lane() / 16 : lane() % 8;
    const Tile target = tile.from(row, column + k);
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int down = by_columns ? i / 4 * 16 : i * 4;
      const int across = by_columns ? i % 4 * 2 : 0;
      store_if(target.holds(down, across), target.at(down, across), rows[row + down][k + across]);
    }
  }
};

/// Takes a solved strip out of kCount fragments from kFirst on, the first of which is at `column`.
/// above(j, k) is the strip's entry in row j of the diagonal tile. Each fragment also moves one
/// place left, so that a loop over strips needs no index into registers. Those that come in from
/// past the tile's edge are never used.
template <int kFirst, int kCount, class Above>
__device__ inline void eliminate(Rows& rows, const Strip& solved, int column, Above above) {
  WarpTile<1, kCount> product;
  multiply_step(
      product, [&](int i, int k) { return solved.rows[warp_top() + i][k]; },
      [&](int j, int k) {
        return above(((column + (j & -kStrip)) & (kTile - 1)) + (j & (kStrip - 1)), k);
      },
      0);
#pragma unroll
  for (int i = 0; i < kCount * 4; ++i) {
    rows.values[0][kFirst - 1 + i / 4][i % 4] =
        rows.values[0][kFirst + i / 4][i % 4] - product.values[0][i / 4][i % 4];
  }
}

template <bool kByColumns>
struct SolveMemory {
  SharedTile<kByColumns, kTile, kTile> diagonal;
  Real inverses[kTile];  // Of the entries on its diagonal.
  Strip unsolved;
  Strip solved;
};

/// Solves and stores columns [kFirst, kLast) of a tile. Each warp goes at its own pace, and calls
/// solved(column) as soon as it has its rows of a strip in memory.solved.
template <int kFirst, int kLast, class Memory, class Tile, class Solved>
__device__ inline void solve_strips(Rows& rows, Memory& memory, const Tile& tile, Solved solved) {
  const int mine = warp_top() + lane();
#pragma unroll
  for (int column = kFirst; column < kLast; column += kStrip) {
    const auto above = [&](int j, int k) { return memory.diagonal(j, column + k); };
    memory.unsolved.put(rows.values[0][0]);
    __syncwarp();
    if (lane() < kFragmentRows) {
      Real row[kStrip];
#pragma unroll
      for (int k = 0; k < kStrip; ++k) {
        row[k] = memory.unsolved.rows[mine][k];
#pragma unroll
        for (int j = 0; j < k; ++j) {
          row[k] -= row[j] * above(column + k, j);
        }
        row[k] *= memory.inverses[column + k];
      }
#pragma unroll
      for (int k = 0; k < kStrip; ++k) {
        memory.solved.rows[mine][k] = row[k];
      }
    }
    __syncwarp();
    solved(column);
    eliminate<1, kStrips - 1 - kFirst / kStrip>(rows, memory.solved, column + kStrip, above);
    memory.solved.template store<kFragmentRows>(tile, warp_top(), column);
  }
}

}  // namespace ringlane::linalg
