// The steps of a few matrices, whose time is that of the chain of pivots. The tiles on that chain
// go from block to block over Channels, a strip at a time.
#pragma once

#include "diagonal.cuh"

namespace ringlane::linalg {

/// Solves columns [kFirst, kLast) of a tile, once the diagonal tile has sent them.
template <int kFirst, int kLast>
__device__ inline void solve_part_from_channel(Rows& rows, PanelSolveMemory& memory,
                                               const Lower& tile, const Schedule& schedule) {
  constexpr int kCount = (kLast - kFirst) / kStrip;
  const StripChannel channel = schedule.factored_channel();
  StripChannel::Words words[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    words[i] = channel.peek(kFirst / kStrip + i);
  }
  const int row = Strip::Share::row();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Strip::Share entries = channel.receive(kFirst / kStrip + i, words[i]);
#pragma unroll
    for (int k = 0; k < Strip::Share::kEntries; ++k) {
      memory.diagonal(row, kFirst + i * kStrip + Strip::Share::column() + k) = entries.at[k];
    }
  }
  __syncwarp();
  if (kFirst <= row && row < kLast && Strip::Share::column() == 0) {
    memory.inverses[row] = 1 / memory.diagonal(row, row);
  }
  __syncthreads();
  const StripChannel onward = schedule.solved_channel(schedule.column());
  solve_strips<kFirst, kLast>(rows, memory, tile, [&](int column) {
    if (schedule.row() == schedule.column() + 1) {
      onward.send(column / kStrip, memory.solved.share());
    }
  });
}

/// As solve_tile.
__device__ inline void solve_from_channel(Rows& rows, PanelSolveMemory& memory, const Lower& tile,
                                          const Schedule& schedule) {
  solve_part_from_channel<0, kHalf>(rows, memory, tile, schedule);
  publish_half(schedule);
  solve_part_from_channel<kHalf, kTile>(rows, memory, tile, schedule);
}

/// Subtracts the product of a diagonal tile's left neighbour, strip by strip. factor_tile may
/// follow with no barrier.
__device__ inline void subtract_from_channel(Rows& rows, FactorMemory& memory,
                                             const Schedule& schedule) {
  const StripChannel channel = schedule.solved_channel(schedule.column() - 1);
  StripChannel::Words words = channel.peek(0);
  Rows sum;
#pragma unroll 1
  for (int index = 0; index < kStrips; ++index) {
    Strip& strip = memory.solved[index & 1];
    strip.share() = channel.receive(index, words);
    words = channel.peek(min(index + 1, kStrips - 1));
    __syncthreads();
    Rows part;  // See multiply_slab.
    multiply_step(
        kSingle ? part : sum, [&](int i, int k) { return strip.rows[warp_top() + i][k]; },
        [&](int j, int k) { return strip.rows[j][k]; }, 0);
    if constexpr (kSingle) {
      sum.add(1, part);
    }
  }
  rows.add(-1, sum);
}

}  // namespace ringlane::linalg
