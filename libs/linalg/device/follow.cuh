// How the tiles of a lone matrix follow its chain of pivots closely, over wires.
#pragma once

#include "strips.cuh"

namespace ringlane::linalg {

/// Solves columns [kFirst, kLast) of a tile, once the diagonal tile has sent them.
template <int kFirst, int kLast>
__device__ inline void solve_part_by_wire(Rows& rows, SolveMemory& memory, const Lower& tile,
                                          const Schedule& schedule) {
  constexpr int kCount = (kLast - kFirst) / kStrip;
  const Wire wire = schedule.factored_wire();
  Wire::Parcel parcels[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    parcels[i] = wire.peek(kFirst / kStrip + i);
  }
  const int row = Strip::share_row();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Wire::Entries entries = wire.receive(kFirst / kStrip + i, parcels[i]);
#pragma unroll
    for (int k = 0; k < abi::kWireEntries; ++k) {
      memory.diagonal(row, kFirst + i * kStrip + Strip::share_column() + k) = entries.at[k];
    }
  }
  __syncwarp();
  if (kFirst <= row && row < kLast && Strip::share_column() == 0) {
    memory.inverses[row] = 1 / memory.diagonal(row, row);
  }
  __syncthreads();
  const Wire onward = schedule.solved_wire(schedule.column());
  solve_strips<kFirst, kLast>(rows, memory, tile, [&](int column) {
    if (schedule.row() == schedule.column() + 1) {
      onward.send(column / kStrip, memory.solved.share());
    }
  });
}

/// As solve_tile.
__device__ inline void solve_by_wire(Rows& rows, SolveMemory& memory, const Lower& tile,
                                     const Schedule& schedule) {
  solve_part_by_wire<0, kHalf>(rows, memory, tile, schedule);
  publish_half(schedule);
  solve_part_by_wire<kHalf, abi::kTile>(rows, memory, tile, schedule);
}

/// Subtracts the product of a diagonal tile's left neighbour, strip by strip. factor_tile may
/// follow with no barrier.
__device__ inline void subtract_by_wire(Rows& rows, FactorMemory& memory,
                                        const Schedule& schedule) {
  const Wire wire = schedule.solved_wire(schedule.column() - 1);
  Wire::Parcel parcel = wire.peek(0);
  Rows sum;
#pragma unroll 1
  for (int index = 0; index < kStrips; ++index) {
    Strip& strip = memory.solved[index & 1];
    strip.share() = wire.receive(index, parcel);
    parcel = wire.peek(min(index + 1, kStrips - 1));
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
