// The last step for a tile of a factor: factoring it, or solving it against the diagonal tile above
// it. Both publish their first columns early, so that the tiles that wait for them can start.
#pragma once

#include "lower.cuh"
#include "root.cuh"
#include "schedule.cuh"

namespace ringlane::linalg {

/// One warp factors the strip at `column` of a diagonal tile. Every lane factors the block on the
/// diagonal for itself, so no pivot waits for another thread, and solves two rows along the way.
/// take_root(pivot, k) gives a Root. Returns the last, which any NaN before it has reached.
template <class TakeRoot>
__device__ inline Real factor_strip(const Strip& unsolved, Strip& solved, int column,
                                    TakeRoot take_root) {
  // Counted from the diagonal. Those that wrap round to lie above it are never used.
  const int mine[2] = {(column + lane()) & (kTile - 1), (column + lane() + 32) & (kTile - 1)};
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
template <bool kLowLatency>
__device__ inline int factor_tile(Rows& rows, FactorMemory& memory, const Lower& tile,
                                  const Schedule& schedule, const abi::Panel& panel) {
  const int width = min(kTile, tile.rows);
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
  const auto send = [channel = schedule.factored_channel()](Strip& strip, int column) {
    if constexpr (kLowLatency) {
      channel.send(column / kStrip, strip.share());
    }
  };
  const int warp = threadIdx.x / 32;
  int bad_pivot = 0;
  // Not unrolled, since instruction fetches limit the speed of code that runs only once.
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
          bad_pivot = bad_pivot == 0 && is_bad_pivot(pivot, panel) ? column + k + 1 : bad_pivot;
          return careful_root(pivot);
        });
      }
    } else if (column > 0) {
      if (warp == 1) {
        previous.store<kTile>(tile, 0, column - kStrip);
        __syncwarp();
        if (!kLowLatency && column == kHalf && lane() == 0) {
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

using PanelSolveMemory = SolveMemory<kColumnMajor>;

/// The block fetches columns [first, last) of a diagonal tile, without the other triangle.
__device__ inline void load_diagonal(PanelSolveMemory& memory, const Lower& tile, int first,
                                     int last) {
  const int k = first + threadIdx.x;
  const Real pivot = k < last ? *tile.at(k, k) : 1;
  const int line = threadIdx.x % abi::kTileThreads / kTile;
  const int offset = threadIdx.x % kTile;
  const Lower mine = kColumnMajor ? tile.from(offset, line) : tile.from(line, offset);
  Walk<const Real> source{mine.data, abi::kTileThreads / kTile * mine.leading_dimension};
#pragma unroll
  for (int pass = 0; pass < kTile; pass += abi::kTileThreads / kTile) {
    const int column = kColumnMajor ? line + pass : offset;
    const bool held = (kColumnMajor ? pass : -pass) <= mine.diagonal;
    start_copy_if<1>(held && first <= column && column < last,
                     &memory.diagonal.lines[line + pass][offset], source.next());
  }
  end_copy_group();
  if (k < last) {
    memory.inverses[k] = 1 / pivot;
  }
  await_copies<0>();
  __syncthreads();
}

__device__ inline void publish_half(const Schedule& schedule) {
  __syncthreads();
  if (threadIdx.x == 32) {  // In another warp than the threads that poll.
    schedule.publish(kHalf);
  }
}

/// Solves and stores a tile below the diagonal, as the diagonal tile's columns appear.
__device__ inline void solve_tile(Rows& rows, PanelSolveMemory& memory, const Lower& tile,
                                  const Lower& diagonal, const Schedule& schedule) {
  const int ready = schedule.await_diagonal(kHalf);
  load_diagonal(memory, diagonal, 0, ready);
  solve_strips<0, kHalf>(rows, memory, tile, [](int) {});
  if (ready < kTile) {
    publish_half(schedule);
    schedule.await_diagonal(kTile);
    load_diagonal(memory, diagonal, kHalf, kTile);
  }
  solve_strips<kHalf, kTile>(rows, memory, tile, [](int) {});
}

}  // namespace ringlane::linalg
