// What the host and the linear algebra kernels agree on. It includes nothing, so both can use it.
#pragma once

#ifdef __CUDACC__
#define LINALG_SHARED __host__ __device__
#else
#define LINALG_SHARED
#endif

namespace ringlane::linalg::abi {

/// factor_panel and solve_tiles give each block one square tile at a time, and each warp 16 rows.
inline constexpr int kTile = 64;
inline constexpr int kTileThreads = 128;

/// update_trailing has larger tiles, which need half the bandwidth.
inline constexpr int kTrailingTile = 128;
inline constexpr int kTrailingThreads = 256;
/// Its blocks sweep this many tile columns together, so that their operands stay in the L2 cache.
inline constexpr int kTrailingBand = 8;

/// Shared memory for one stage of a product's pipeline, for each row of its tile: 128 bytes of both
/// operands, padded.
inline constexpr int kStageBytesPerRow = 2 * 160;

/// Hopper's float32 update. A line of a split panel holds kSplitDepth columns of one row: their
/// high halves, and then their low halves.
inline constexpr int kSplitDepth = 32;
inline constexpr int kSplitLineBytes = 128;
inline constexpr int kSplitRows = 8;  ///< For each block of split_panel.
inline constexpr int kSplitThreads = 256;
inline constexpr int kWgmmaThreads = 384;
inline constexpr int kWgmmaStages = 5;
/// The stages, one tile of sums, and room to align them.
inline constexpr int kWgmmaSharedBytes =
    kWgmmaStages * 2 * kTrailingTile * kSplitLineBytes + kTrailingTile * kTrailingTile * 4 + 1024;

/// Up to this order, a group of 4, 8, 16 or 32 lanes holds a whole matrix.
inline constexpr int kSmallOrder = 32;
inline constexpr int kSmallThreads = 128;

inline constexpr int kVectorThreads = 256;
/// The largest order that solve_by_warps takes.
inline constexpr int kWarpOrder = 128;

/// rotate_rows gives each block this many rows.
inline constexpr int kRotateRows = 8;
inline constexpr int kRotateThreads = 256;

inline constexpr int kCopyThreads = 256;

/// The largest block of the kernels that scan a diagonal or a vector.
inline constexpr int kMaxScanThreads = 1024;

inline constexpr int kCheckTile = 64;
inline constexpr int kCheckThreads = 256;

/// Each counter has a cache line of its own, as hundreds of blocks poll them.
inline constexpr int kCounterWords = 16;

/// A channel has a 64-bit word for every four bytes that it carries.
LINALG_SHARED inline long long channel_words(long long bytes) { return bytes / 4; }

/// Where the entries of a batch are, counted in elements. A stride may be negative.
struct Strides {
  long long origin;
  long long batch;
  long long row;
  long long column;

  [[nodiscard]] LINALG_SHARED long long at(long long matrix, long long i, long long j) const {
    return origin + matrix * batch + i * row + j * column;
  }
  [[nodiscard]] LINALG_SHARED Strides transposed() const { return {origin, batch, column, row}; }
  /// The same matrix with its rows in reverse order.
  [[nodiscard]] LINALG_SHARED Strides upside_down(long long rows) const {
    return {origin + (rows - 1) * row, batch, -row, column};
  }
  /// With rows and columns both reversed, which makes an upper triangle a lower one.
  [[nodiscard]] LINALG_SHARED Strides reversed(long long n) const {
    return upside_down(n).transposed().upside_down(n).transposed();
  }
  /// Whether neighbouring threads should take neighbouring rows, rather than columns.
  [[nodiscard]] LINALG_SHARED bool runs_down() const { return row == 1 || row == -1; }
  /// The stride that is not 1, of a row-major or column-major matrix.
  [[nodiscard]] LINALG_SHARED long long leading_dimension() const {
    return row == 1 ? column : row;
  }
};

/// Columns [first, first + width) of each of `batch` matrices of order `n`, from the diagonal down.
struct Panel {
  Strides source;  ///< Where the entries are read. It may be the target.
  Strides target;
  long long batch;
  long long counter_words;
  int n;
  int first;
  int width;
  bool aligned;  ///< Every row or column of the target starts at a multiple of 16 bytes.
  bool clear_other_triangle;
  bool refuse_infinity;

  [[nodiscard]] LINALG_SHARED int tile_rows() const { return (n - first + kTile - 1) / kTile; }
  [[nodiscard]] LINALG_SHARED int tile_columns() const { return (width + kTile - 1) / kTile; }
  [[nodiscard]] LINALG_SHARED long long tiles() const {
    return tile_columns() * (2LL * tile_rows() - tile_columns() + 1) / 2 * batch;
  }
  /// Along one side of the triangle to its right.
  [[nodiscard]] LINALG_SHARED int trailing_tiles() const {
    return (n - first - width + kTrailingTile - 1) / kTrailingTile;
  }
};

/// Solves L Y = B (forward), L' X = Y (backward), or one after the other. `x` may be `b`.
struct Solve {
  Strides l;
  Strides b;
  Strides x;
  long long batch;
  long long counter_words;
  int n;
  int right_hand_sides;
  bool forward;
  bool backward;
  bool aligned;   ///< As for a Panel, of both L and X.
  bool identity;  ///< B is the identity, and is not read. For a backward solve alone.

  [[nodiscard]] LINALG_SHARED int passes() const { return forward && backward ? 2 : 1; }
  [[nodiscard]] LINALG_SHARED int tiles() const { return (n + kTile - 1) / kTile; }
};

/// One vector v of an update or a downdate. `p` solves L p = v.
struct Modification {
  Strides l;
  Strides v;
  long long batch;
  int n;
  bool downdate;
  bool first;  ///< Of the call's vectors.
};

/// The Givens rotation of one column of L against v. An update takes the columns from the first,
/// and a row's remainder starts as its entry of v. A downdate takes them from the last, and the
/// remainder starts as 0.
template <class Real>
struct Rotation {
  Real p;
  Real cosine;
  Real gain;

  /// `before` and `after` are running norms, without and with `entry` of p. They start from 1 in an
  /// update, and from sqrt(1 - p' p) in a downdate.
  LINALG_SHARED static Rotation between(Real entry, double before, double after) {
    return {entry, static_cast<Real>(before / after), static_cast<Real>(entry / after / before)};
  }

  /// Returns a row's new entry. An update's pivot is found without the remainder, whose rounding
  /// error could make it negative.
  LINALG_SHARED Real apply(Real entry, Real& remainder, bool is_growing_pivot) const {
    const Real rotated = is_growing_pivot ? entry / cosine : cosine * entry + gain * remainder;
    remainder -= p * entry;
    return rotated;
  }
};

enum class Part : int {
  whole,
  lower,           ///< The rest of the target is left alone.
  lower_and_zeros  ///< The rest of the target becomes zeros.
};

struct Copy {
  Strides to;
  Strides from;
  long long batch;
  int rows;
  int columns;
  Part part;

  /// Whether neighbouring threads take neighbouring rows.
  [[nodiscard]] LINALG_SHARED bool by_columns() const { return to.runs_down() && rows > 1; }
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
