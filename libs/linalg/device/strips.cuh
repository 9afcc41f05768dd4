// The last step for a tile: factoring it, or solving it against the diagonal tile above it.
//
// Both go through the tile in strips of 8 columns. Each row of a strip is solved by one lane, by
// substitution against an 8 x 8 block in its registers, and tensor instructions then take the strip
// out of the columns to its right. Both hand on their first columns early, so that the tiles that
// wait for them work on those meanwhile.
#pragma once

#include "product.cuh"
#include "root.cuh"
#include "schedule.cuh"

namespace ringlane::linalg {

constexpr int kStrip = kStep;
constexpr int kStrips = abi::kTile / kStrip;
constexpr int kHalf = abi::kTile / 2;

/// A warp's 16 rows of a tile.
using Rows = WarpTile<1, kStrips>;
__device__ inline int warp_top() { return threadIdx.x % abi::kTileThreads / 32 * kFragmentRows; }

/// A strip on its way between fragments and rows. The padding avoids bank conflicts.
struct alignas(16) Strip {
  Real rows[abi::kTile][kStrip + 4];

  __device__ void put(const Real (&fragment)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[warp_top() + fragment_row() + i / 2 * 8][fragment_column() + i % 2] = fragment[i];
    }
  }

  /// This thread's entries, for a Wire. They lie in its warp's rows.
  __device__ Wire::Entries& share() {
    return *reinterpret_cast<Wire::Entries*>(&rows[share_row()][share_column()]);
  }
  __device__ static int share_row() { return threadIdx.x * abi::kWireEntries / kStrip; }
  __device__ static int share_column() { return threadIdx.x * abi::kWireEntries % kStrip; }

  /// A warp stores kRows rows from `top`, as the strip of `tile` at `column`.
  template <int kRows>
  __device__ void store(const Lower& tile, int top, int column) const {
    // Neighbouring lanes take neighbouring addresses.
    const int row = top + (kColumnMajor ? lane() % 16 : lane() / 8);
    const int k = kColumnMajor ? lane() / 16 : lane() % 8;
    const Lower target = tile.from(row, column + k);
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int down = kColumnMajor ? i / 4 * 16 : i * 4;
      const int across = kColumnMajor ? i % 4 * 2 : 0;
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
        return above(((column + (j & -kStrip)) & (abi::kTile - 1)) + (j & (kStrip - 1)), k);
      },
      0);
#pragma unroll
  for (int i = 0; i < kCount * 4; ++i) {
    rows.values[0][kFirst - 1 + i / 4][i % 4] =
        rows.values[0][kFirst + i / 4][i % 4] - product.values[0][i / 4][i % 4];
  }
}

/// One warp factors the strip at `column` of a diagonal tile. Every lane factors the block on the
/// diagonal for itself, so no pivot waits for another thread, and solves two rows along the way.
/// take_root(pivot, k) gives a Root. Returns the last, which any NaN before it has reached.
template <class TakeRoot>
__device__ inline Real factor_strip(const Strip& unsolved, Strip& solved, int column,
                                    TakeRoot take_root) {
  // Counted from the diagonal. Those that wrap round to lie above it are never used.
  const int mine[2] = {(column + lane()) & (abi::kTile - 1),
                       (column + lane() + 32) & (abi::kTile - 1)};
  Real block[kStrip + 2][kStrip];
#pragma unroll
  for (int i = 0; i < kStrip + 2; ++i) {
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      block[i][j] = unsolved.rows[i < kStrip ? column + i : mine[i - kStrip]][j];
    }
  }
  Root root;
#pragma unroll
  for (int k = 0; k < kStrip; ++k) {
    root = take_root(block[k][k], k);
#pragma unroll
    for (int i = k + 1; i < kStrip + 2; ++i) {
      block[i][k] *= root.inverse;
#pragma unroll
      for (int j = k + 1; j <= i && j < kStrip; ++j) {
        block[i][j] -= block[i][k] * block[j][k];
      }
    }
    block[kStrip][k] = lane() == k ? root.value : block[kStrip][k];
  }
#pragma unroll
  for (int i = 0; i < 2 * kStrip; ++i) {
    solved.rows[mine[i / kStrip]][i % kStrip] = block[kStrip + i / kStrip][i % kStrip];
  }
  return root.value;
}

struct FactorMemory {
  Strip unsolved;
  Strip solved[2];
};

/// Factors and stores a diagonal tile. Gives thread 0 the first bad pivot, counting from 1, or 0.
///
/// Warp 0 follows the chain of pivots, and waits only for the update of the next strip. The other
/// updates and the stores happen while it factors that one.
__device__ inline int factor_tile(Rows& rows, FactorMemory& memory, const Lower& tile,
                                  const Schedule& schedule) {
  const int width = min(abi::kTile, tile.rows);
  if (width % kStrip != 0) {
    // Past its edge, the matrix goes on as the identity.
    const Lower mine = tile.from(warp_top() + fragment_row(), fragment_column());
    rows.for_each([&](Real& value, int i, int j) {
      value = i < mine.rows ? value : Real(j - i == mine.diagonal);
    });
  }
  const auto entries_of = [](const Strip& strip) {
    return [&](int j, int k) { return strip.rows[j][k]; };
  };
  const auto send = [wire = schedule.factored_wire()](Strip& strip, int column) {
    if constexpr (kWired) {
      wire.send(column / kStrip, strip.share());
    }
  };
  const int warp = threadIdx.x / 32;
  int bad_pivot = 0;
  // Not unrolled: code that runs once runs at the speed of instruction fetches.
#pragma unroll 1
  for (int column = 0;; column += kStrip) {
    Strip& solved = memory.solved[column / kStrip & 1];
    const Strip& previous = memory.solved[~(column / kStrip) & 1];
    memory.unsolved.put(rows.values[0][0]);
    __syncthreads();
    if (warp == 0) {
      const Real last_root = factor_strip(memory.unsolved, solved, column,
                                          [](Real pivot, int) { return quick_root(pivot); });
      if (__builtin_expect(last_root != last_root, false)) {
        factor_strip(memory.unsolved, solved, column, [&](Real pivot, int k) {
          bad_pivot = bad_pivot == 0 && !(pivot > 0) ? column + k + 1 : bad_pivot;
          return careful_root(pivot);
        });
      }
    } else if (column > 0) {
      if (warp == 1) {
        previous.store<abi::kTile>(tile, 0, column - kStrip);
        __syncwarp();
        if (!kWired && column == kHalf && lane() == 0) {
          schedule.publish(kHalf);
        }
      }
      if (column + kStrip < warp_top() + kFragmentRows) {
        eliminate<2, kStrips - 2>(rows, previous, column + kStrip, entries_of(previous));
      }
    }
    __syncthreads();
    if (column + kStrip >= width) {
      send(solved, column);
      solved.store<kFragmentRows>(tile, warp_top(), column);
      return bad_pivot;
    }
    eliminate<1, 1>(rows, solved, column + kStrip, entries_of(solved));
    send(solved, column);  // While the tensor instructions are under way.
  }
}

struct SolveMemory {
  SharedTile<abi::kTile, abi::kTile> diagonal;
  Real inverses[abi::kTile];
  Strip unsolved;
  Strip solved;

  /// The block fetches columns [first, last) of the diagonal tile.
  __device__ void load(const Lower& tile, int first, int last) {
    const int k = first + threadIdx.x;
    const Real pivot = k < last ? *tile.at(k, k) : 1;
    Copier<abi::kTile, abi::kTile, abi::kTileThreads, 1>(tile, 0, 0)
        .start_triangle(diagonal, first, last);
    end_copy_group();
    if (k < last) {
      inverses[k] = 1 / pivot;
    }
    await_copies<0>();
    __syncthreads();
  }
};

/// Solves and stores columns [kFirst, kLast) of a tile. Each warp goes at its own pace, and calls
/// solved(column) as soon as it has its rows of a strip in memory.solved.
template <int kFirst, int kLast, class Solved>
__device__ inline void solve_strips(Rows& rows, SolveMemory& memory, const Lower& tile,
                                    Solved solved) {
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
    memory.solved.store<kFragmentRows>(tile, warp_top(), column);
  }
}

__device__ inline void publish_half(const Schedule& schedule) {
  __syncthreads();
  if (threadIdx.x == 32) {  // Beside the threads that poll.
    schedule.publish(kHalf);
  }
}

/// Solves and stores a tile below the diagonal, as the diagonal tile's columns appear.
__device__ inline void solve_tile(Rows& rows, SolveMemory& memory, const Lower& tile,
                                  const Lower& diagonal, const Schedule& schedule) {
  const int ready = schedule.await_diagonal(kHalf);
  memory.load(diagonal, 0, ready);
  solve_strips<0, kHalf>(rows, memory, tile, [](int) {});
  if (ready < abi::kTile) {
    publish_half(schedule);
    schedule.await_diagonal(abi::kTile);
    memory.load(diagonal, kHalf, abi::kTile);
  }
  solve_strips<kHalf, abi::kTile>(rows, memory, tile, [](int) {});
}

}  // namespace ringlane::linalg
