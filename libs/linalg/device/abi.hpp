// What the host and the linear algebra kernels agree on. It includes nothing, so both can use it.
#pragma once

#ifdef __CUDACC__
#define LINALG_SHARED __host__ __device__
#else
#define LINALG_SHARED
#endif

namespace ringlane::linalg::abi {

/// factor_panel gives each block one square tile at a time, and each warp 16 rows of it.
inline constexpr int kTile = 64;
inline constexpr int kTileThreads = 128;

/// update_trailing has larger tiles, which need half the bandwidth.
inline constexpr int kTrailingTile = 128;
inline constexpr int kTrailingThreads = 256;
/// Its blocks sweep this many tile columns together, so that their operands stay in the L2 cache.
inline constexpr int kTrailingBand = 8;

/// factor_small gives each warp one whole matrix, of up to this order.
inline constexpr int kSmallOrder = 32;
inline constexpr int kSmallThreads = 128;

/// Each counter has a cache line of its own, as hundreds of blocks poll them.
inline constexpr int kCounterWords = 16;

/// What each thread has of a strip that goes over a Wire.
inline constexpr int kWireEntries = 4;
/// A wire has a word for every four bytes of a tile.
LINALG_SHARED inline int wire_words(int entry_bytes) { return kTile * kTile * entry_bytes / 4; }

/// Shared memory for one stage of a product's pipeline, for each row of its tile: 128 bytes of both
/// operands, padded.
inline constexpr int kStageBytesPerRow = 2 * 160;

/// The solver's blocks take this many rows and right-hand sides at a time.
inline constexpr int kSolveRows = 64;
inline constexpr int kSolveColumns = 16;
inline constexpr int kSolveThreads = 256;

inline constexpr int kLogThreads = 32;

inline constexpr int kCheckTile = 64;
inline constexpr int kCheckThreads = 256;

/// Columns [first, first + width) of each of `batch` matrices of order `n`, from the diagonal down.
struct Panel {
  long long leading_dimension;
  long long batch_stride;
  long long batch;
  int n;
  int first;
  int width;
};

LINALG_SHARED inline long long count_tiles(const Panel& panel) {
  const long long rows = (panel.n - panel.first + kTile - 1) / kTile;
  const long long columns = (panel.width + kTile - 1) / kTile;
  return columns * (2 * rows - columns + 1) / 2 * panel.batch;
}

/// Where the entries of a batch are, counted in elements. A stride may be negative.
struct Strides {
  long long origin;
  long long batch;
  long long row;
  long long column;

  [[nodiscard]] LINALG_SHARED long long at(long long matrix, long long i, long long j) const {
    return origin + matrix * batch + i * row + j * column;
  }
};

/// One step of L X = B: the unknowns in rows [first, last), of `n`.
struct SolveStep {
  Strides l;
  Strides b;
  long long batch;
  int n;
  int right_hand_sides;
  int first;
  int last;
};

/// Over one column: the absolute values of L L' - A, and those of A.
struct ColumnSums {
  double error;
  double matrix;
};

/// A dense, symmetric test matrix of order n: hashes in (-1, 1), with n added to the diagonal,
/// which makes it positive definite. Every step is exact, so all devices make the same matrix.
LINALG_SHARED inline double test_entry(int n, long long matrix, long long i, long long j) {
  constexpr unsigned long long kOdd = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
  unsigned long long hash = (matrix * n + (i > j ? i : j)) * n + (i > j ? j : i) + 1;
  for (int round = 0; round < 3; ++round) {
    hash = (hash ^ hash >> 29) * kOdd;
  }
  return static_cast<double>(hash >> 40 | 1) * 0x1p-23 - 1 + (i == j ? n : 0);
}

}  // namespace ringlane::linalg::abi
