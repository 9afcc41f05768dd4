// The two tiles that a single matrix's chain of pivots runs through, after a diagonal one: that
// under it, and the next on the diagonal. Each follows the one before by a strip, over a wire.
#pragma once

#include "strips.cuh"

namespace ringlane::linalg {

/// Calls use(strip, column) for each strip of the tile on the wire, once the block has all of it.
/// Before that each thread calls adjust(strip, column), which may change its own share.
template <class Adjust, class Use>
__device__ inline void for_each_strip(Wire wire, Strip (&strips)[2], Adjust adjust, Use use) {
  wire.peek(0);
#pragma unroll 1
  for (int index = 0; index < kStrips; ++index) {
    Strip& strip = strips[index & 1];
    strip.share() = wire.receive(index);
    wire.peek(min(index + 1, kStrips - 1));
    adjust(strip, index * kStrip);
    __syncthreads();
    use(strip, index * kStrip);
  }
}

struct FollowMemory {
  Strip diagonal[2];
  Strip unsolved;
  Strip solved;
};

/// As solve_tile, for the tile right under the diagonal one.
__device__ inline void solve_by_wire(Rows& rows, FollowMemory& memory, const Lower& tile,
                                     const Schedule& schedule) {
  const Wire onward = schedule.solved_wire(schedule.column());
  const auto invert_pivot = [](Strip& diagonal, int column) {
    const unsigned k = Strip::share_row() - column - Strip::share_column();
    if (k < abi::kWireEntries) {
      diagonal.share().at[k] = 1 / diagonal.share().at[k];
    }
  };
  const auto solve = [&](const Strip& diagonal, int column) {
    const auto above = [&](int j, int k) { return diagonal.rows[j][k]; };
    substitute(rows, memory.unsolved, memory.solved, column, above,
               [&](int k) { return above(column + k, k); });
    onward.send(column / kStrip, memory.solved.share());
    if (column + kStrip < abi::kTile) {
      eliminate<1, kStrips - 1>(rows, memory.solved, column + kStrip, above);
    }
    memory.solved.store<kFragmentRows>(tile, warp_top(), column);
  };
  for_each_strip(schedule.factored_wire(), memory.diagonal, invert_pivot, solve);
}

/// Subtracts the product of a diagonal tile's left neighbour. factor_tile may follow with no
/// barrier.
__device__ inline void subtract_by_wire(Rows& rows, FactorMemory& memory,
                                        const Schedule& schedule) {
  Rows sum;
  const auto multiply = [&](const Strip& strip, int) {
    Rows part;  // See multiply_slab.
    multiply_step(
        kSingle ? part : sum, [&](int i, int k) { return strip.rows[warp_top() + i][k]; },
        [&](int j, int k) { return strip.rows[j][k]; }, 0);
    if constexpr (kSingle) {
      sum.add(1, part);
    }
  };
  for_each_strip(
      schedule.solved_wire(schedule.column() - 1), memory.solved, [](Strip&, int) {}, multiply);
  rows.add(-1, sum);
}

}  // namespace ringlane::linalg
