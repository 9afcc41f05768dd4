// Subtracts the product of a factored panel with itself from the triangle to its right.
#include "product.cuh"

namespace ringlane::linalg {

extern __shared__ __align__(128) unsigned char dynamic_shared[];

/// The grid is (rows of tiles * kTrailingBand, bands, matrices).
extern "C" __global__ void __launch_bounds__(abi::kTrailingThreads, 1)
    update_trailing(Real* matrices, abi::Panel panel) {
  using abi::kTrailingBand;
  using abi::kTrailingTile;
  const int top = panel.width + blockIdx.x / kTrailingBand * kTrailingTile;
  const int left =
      panel.width + (blockIdx.y * kTrailingBand + blockIdx.x % kTrailingBand) * kTrailingTile;
  if (left > top) {
    return;
  }
  const Lower matrix = remaining_part(matrices, panel, blockIdx.z);
  auto& pipeline =
      *reinterpret_cast<Pipeline<kTrailingTile, abi::kTrailingThreads>*>(dynamic_shared);

  // Four warps down and two across.
  const int warp_row = threadIdx.x / 64 * 32;
  const int warp_column = threadIdx.x / 32 % 2 * 64;
  WarpTile<2, 8> sum;
  pipeline.multiply(sum, warp_row, warp_column, matrix, top, left, 0, panel.width, [](int) {});

  // All loads come before any store, so that they overlap.
  const Lower mine =
      matrix.from(top + warp_row + fragment_row(), left + warp_column + fragment_column());
  sum.for_each(
      [&](Real& value, int i, int j) { value = (mine.holds(i, j) ? *mine.at(i, j) : 0) - value; });
  sum.for_each([&](Real value, int i, int j) { store_if(mine.holds(i, j), mine.at(i, j), value); });
}

}  // namespace ringlane::linalg
