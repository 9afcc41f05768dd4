// Subtracts the product of a factored panel with itself from the triangle to its right.
#pragma once

#include "lower.cuh"
#include "product.cuh"

namespace ringlane::linalg {

/// The grid is (rows of tiles * kTrailingBand, bands, matrices).
extern "C" __global__ void __launch_bounds__(abi::kTrailingThreads, 1)
    update_trailing(const Real* sources, Real* matrices, abi::Panel panel) {
  using abi::kTrailingBand;
  using abi::kTrailingTile;
  const int top = panel.width + blockIdx.x / kTrailingBand * kTrailingTile;
  const int left =
      panel.width + (blockIdx.y * kTrailingBand + blockIdx.x % kTrailingBand) * kTrailingTile;
  if (left > top) {
    return;
  }
  const Lower matrix = remaining_part(matrices, panel, blockIdx.z);
  auto& pipeline = *reinterpret_cast<Pipeline<kTrailingTile>*>(dynamic_shared);

  // Four warps down and two across.
  const int warp_row = threadIdx.x / 64 * 32;
  const int warp_column = threadIdx.x / 32 % 2 * 64;
  WarpTile<2, 8> sum;
  choose<kVector, 1>(panel.aligned, [&](auto length) {
    using Slabs = Copier<kColumnMajor, kTrailingTile, abi::kTrailingThreads,
                         decltype(length)::value, Edge::skip>;
    pipeline.multiply(sum, warp_row, warp_column, Slabs(matrix.band(top, 0)),
                      Slabs(matrix.band(left, 0)), top != left, 0, panel.width, [](int) {});
  });

  // All loads come before any store, so that they overlap.
  const int row = top + warp_row + fragment_row();
  const int column = left + warp_column + fragment_column();
  const Lower mine = matrix.from(row, column);
  const Strided source(sources, panel.source, blockIdx.z, panel.first + row, panel.first + column);
  sum.for_each_in(source, [&](Real& value, int i, int j, const Real* address) {
    value = load_if(mine.holds(i, j), address) - value;
  });
  sum.for_each([&](Real value, int i, int j) { store_if(mine.holds(i, j), mine.at(i, j), value); });
}

}  // namespace ringlane::linalg
