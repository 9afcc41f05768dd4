// What the host and the kernels of Blocks agree on.
#pragma once

#include "abi.hpp"

namespace ringlane::linalg::abi {

/// The most columns that are factored or solved at once.
inline constexpr int kNarrow = 32;
/// The rows, and the columns, that a block of threads copies, solves or updates.
inline constexpr int kSide = 64;

/// linalg::Stairs.
struct Stairs {
  long long tile;
  long long row_period;
  long long column_period;
  long long below;

  /// The first row that counts in `column`. It never falls from one column to the next.
  [[nodiscard]] LINALG_SHARED long long top(long long column) const {
    const long long diagonal = column / tile * column_period - below;
    if (diagonal < 0) {
      return 0;
    }
    return diagonal / row_period * tile + (diagonal % row_period == 0 ? column % tile : tile);
  }
};

inline constexpr Stairs kLowerTriangle{1, 1, 1, 0};
inline constexpr Stairs kEveryEntry{1, 1, 0, 1};

}  // namespace ringlane::linalg::abi
