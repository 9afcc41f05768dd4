// The trailing update of a float32 factorisation on Hopper.
//
// Each row of the panel is scaled by a power of two and split into two half-precision parts, high
// and low, which together keep 22 bits or more. Three of their four products give float32's
// accuracy, as three TF32 products do, at twice the rate. An entry under 2^-17 of its row's largest
// keeps fewer bits: its error is at most 2^-39 of that largest.
//
// update_split keeps one block on each multiprocessor, whose warps have three jobs. A loader brings
// the operands, two warpgroups multiply them, and storers subtract the last tile's product from the
// matrix meanwhile.
#include "hopper.cuh"

namespace ringlane::linalg {

using abi::kSplitDepth;
using abi::kSplitLineBytes;
using abi::kTrailingTile;
using abi::kWgmmaStages;

/// The rows under a panel, split and padded with zeros to whole tiles. The lines of one slab of
/// kSplitDepth columns follow each other, already swizzled, so one bulk copy brings a tile's.
struct SplitPanel {
  __device__ explicit SplitPanel(const abi::Panel& panel)
      : rows(panel.trailing_tiles() * kTrailingTile), slabs(panel.width / kSplitDepth) {}

  __device__ long long line_offset_bytes(long long matrix, int slab, int row) const {
    return ((matrix * slabs + slab) * rows + row) * kSplitLineBytes;
  }

  int rows;
  int slabs;
};

/// The eight halves that one thread writes at once.
struct alignas(16) Piece {
  static constexpr int kEntries = 8;
  static constexpr int kPerPart = kSplitDepth / kEntries;
  Half at[kEntries];
};

/// Writes the lines, and what each row's products must be multiplied by. A warp takes one slab of
/// the block's rows at a time. The grid is (rows / kSplitRows, matrices).
extern "C" __global__ void __launch_bounds__(abi::kSplitThreads)
    split_panel(const float* matrices, unsigned char* lines, float* scales, abi::Panel panel) {
  constexpr int kWarps = abi::kSplitThreads / 32;
  static_assert(abi::kSplitRows * Piece::kPerPart == 32);
  __shared__ unsigned largest_bits[abi::kSplitRows];  // Positive floats sort as their bits do.
  const SplitPanel split(panel);
  const int own = lane() / Piece::kPerPart;
  const int piece = lane() % Piece::kPerPart;
  const int row = blockIdx.x * abi::kSplitRows + own;
  const int top = panel.first + panel.width;
  const auto entries_of = [&](int slab) {
    const int column = panel.first + slab * kSplitDepth + piece * Piece::kEntries;
    return Strided(matrices, panel.target, blockIdx.y, top + row, column).across();
  };
  const bool held = top + row < panel.n;

  if (threadIdx.x < abi::kSplitRows) {
    largest_bits[threadIdx.x] = 0;
  }
  __syncthreads();
  float largest = 0;
#pragma unroll 2
  for (int slab = threadIdx.x / 32; slab < split.slabs; slab += kWarps) {
    Walk<const float> entries = entries_of(slab);
#pragma unroll
    for (int k = 0; k < Piece::kEntries; ++k) {
      largest = fmaxf(largest, fabsf(load_if(held, entries.next())));
    }
  }
  atomicMax(&largest_bits[own], __float_as_uint(largest));
  __syncthreads();

  // The largest entry comes to lie between 2^14 and 2^15. The bound keeps both factors normal.
  constexpr int kBias = 127;
  const int exponent = max(static_cast<int>(largest_bits[own] >> 23) - kBias, -100) - 14;
  const float scale = __int_as_float((kBias - exponent) << 23);
  if (threadIdx.x < 32 && piece == 0) {
    scales[1LL * blockIdx.y * split.rows + row] = __int_as_float((kBias + exponent) << 23);
  }
#pragma unroll 2
  for (int slab = threadIdx.x / 32; slab < split.slabs; slab += kWarps) {
    Walk<const float> entries = entries_of(slab);
    Piece high;
    Piece low;
#pragma unroll
    for (int k = 0; k < Piece::kEntries; ++k) {
      const float value = load_if(held, entries.next()) * scale;
      high.at[k] = to_half(value);
      low.at[k] = to_half(value - to_float(high.at[k]));
    }
    auto* line = reinterpret_cast<Piece*>(lines + split.line_offset_bytes(blockIdx.y, slab, row));
    line[piece ^ own] = high;
    line[(Piece::kPerPart + piece) ^ own] = low;
  }
}

/// One block's tiles of the trailing triangles. The blocks take them in turn, down bands of
/// kTrailingBand columns of tiles, so that the operands in use stay in the L2 cache.
class TileOrder {
 public:
  __device__ explicit TileOrder(const abi::Panel& panel)
      : tiles_(panel.trailing_tiles()),
        batch_(panel.batch),
        by_columns_(panel.target.row == 1),
        index_(static_cast<int>(blockIdx.x) - static_cast<int>(gridDim.x)) {}

  /// Moves to the next tile. Returns false if there is none.
  __device__ bool advance() {
    index_ += gridDim.x;
    while (index_ >= on_diagonal() + width() * (tiles_ - band_ - width())) {
      index_ -= on_diagonal() + width() * (tiles_ - band_ - width());
      band_ += width();
      if (band_ == tiles_) {
        band_ = 0;
        if (++matrix == batch_) {
          return false;
        }
      }
    }
    int row = 0;
    int column = index_;
    if (index_ < on_diagonal()) {
      while (column > row) {
        column -= ++row;
      }
    } else {
      row = width() + (index_ - on_diagonal()) / width();
      column = (index_ - on_diagonal()) % width();
    }
    along = (band_ + (by_columns_ ? row : column)) * kTrailingTile;
    across = (band_ + (by_columns_ ? column : row)) * kTrailingTile;
    return true;
  }

  /// The tile's place. A product's rows run `along` the target's memory, whatever its order, so
  /// that a warp writes whole sectors.
  int matrix = 0;
  int along = 0;
  int across = 0;

 private:
  __device__ int width() const { return min(abi::kTrailingBand, tiles_ - band_); }
  __device__ int on_diagonal() const { return width() * (width() + 1) / 2; }

  int tiles_;
  int batch_;
  bool by_columns_;
  int index_;     // Within the band.
  int band_ = 0;  // Its first column of tiles.
};

constexpr int kMultipliers = 2;  // Warpgroups. The loader and the storers share another.
constexpr int kStorers = 3;      // Warps.
constexpr int kMultiplierWarps = kMultipliers * kWarpgroupThreads / 32;
static_assert(abi::kWgmmaThreads == 32 * (1 + kStorers + kMultiplierWarps));

struct alignas(1024) UpdateMemory {
  struct Stage {
    unsigned char a[kTrailingTile * kSplitLineBytes];
    unsigned char b[kTrailingTile * kSplitLineBytes];
  };

  /// The rows are permuted so that a fragment's columns lie in different banks.
  __device__ float& sum(int row, int column) { return sums[column][row ^ (column & 6) << 2]; }

  Stage stages[kWgmmaStages];
  float sums[kTrailingTile][kTrailingTile];
};
static_assert(sizeof(UpdateMemory) + alignof(UpdateMemory) <= abi::kWgmmaSharedBytes);

struct UpdateBarriers {
  Barrier stage_full[kWgmmaStages];   // The loader arrives, with the bytes of its copies.
  Barrier stage_empty[kWgmmaStages];  // Each multiplier warp arrives.
  Barrier sums_full;                  // Each multiplier warp arrives.
  Barrier sums_empty;                 // Each storer arrives.
};

/// A place in the ring of stages.
struct Cursor {
  int stage = 0;
  unsigned parity = 0;

  __device__ void advance() {
    if (++stage == kWgmmaStages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// One thread fetches the operands of all the block's tiles.
__device__ inline void load_tiles(const unsigned char* lines, const abi::Panel& panel,
                                  UpdateMemory& memory, UpdateBarriers& barriers) {
  const SplitPanel split(panel);
  Cursor cursor;
  for (TileOrder tile(panel); tile.advance();) {
    for (int slab = 0; slab < split.slabs; ++slab, cursor.advance()) {
      UpdateMemory::Stage& stage = memory.stages[cursor.stage];
      Barrier& full = barriers.stage_full[cursor.stage];
      barriers.stage_empty[cursor.stage].wait(cursor.parity ^ 1);
      full.arrive_and_expect(sizeof stage);
      full.start_copy(stage.a, lines + split.line_offset_bytes(tile.matrix, slab, tile.along),
                      sizeof stage.a);
      full.start_copy(stage.b, lines + split.line_offset_bytes(tile.matrix, slab, tile.across),
                      sizeof stage.b);
    }
  }
}

/// Starts the product of one slab. The small terms come first, so that they are not cut off.
__device__ inline void start_slab(Sums& sums, SwizzledOperand a, SwizzledOperand b) {
  constexpr int kStep = 16 * sizeof(Half);
  constexpr int kLow = kSplitLineBytes / 2;
  static_assert(kLow == 2 * kStep);
  begin_products(sums);
  start_product<false>(sums, a.descriptor(kLow), b.descriptor(0));
  start_product<true>(sums, a.descriptor(0), b.descriptor(kLow));
  start_product<true>(sums, a.descriptor(kLow + kStep), b.descriptor(kStep));
  start_product<true>(sums, a.descriptor(kStep), b.descriptor(kLow + kStep));
  start_product<true>(sums, a.descriptor(0), b.descriptor(0));
  start_product<true>(sums, a.descriptor(kStep), b.descriptor(kStep));
  end_product_group();
}

/// One warpgroup makes the 64 rows from `top` of each tile's product. Tensor cores round their sums
/// towards zero, so each slab is summed apart, and added to the total while the next is under way.
__device__ inline void multiply_tiles(const abi::Panel& panel, UpdateMemory& memory,
                                      UpdateBarriers& barriers, int top) {
  constexpr int kSlabsPerTurn = 4;
  static_assert(kTrailingTile % (kSlabsPerTurn * kSplitDepth) == 0);
  const int slabs = SplitPanel(panel).slabs;
  Cursor cursor;
  unsigned parity = 0;
  for (TileOrder tile(panel); tile.advance(); parity ^= 1) {
    Sums total;
    Sums parts[2];
    int stages[2];
    const auto start = [&](int which) {
      UpdateMemory::Stage& stage = memory.stages[stages[which] = cursor.stage];
      barriers.stage_full[cursor.stage].wait(cursor.parity);
      start_slab(parts[which], SwizzledOperand(stage.a + top * kSplitLineBytes),
                 SwizzledOperand(stage.b));
      cursor.advance();
    };
    const auto finish = [&](int which, auto pending) {
      await_products<decltype(pending)::value>(parts[which]);
      barriers.stage_empty[stages[which]].arrive_as_warp();
      total.add(1, parts[which]);
    };
    // Nothing is under way from one turn to the next, or the compiler would serialise the products.
#pragma unroll 1
    for (int slab = 0; slab < slabs; slab += kSlabsPerTurn) {
      start(0);
#pragma unroll
      for (int next = 1; next < kSlabsPerTurn; ++next) {
        start(next % 2);
        finish(1 - next % 2, Constant<1>{});
      }
      finish(1, Constant<0>{});
    }

    const int row = top + threadIdx.x % kWarpgroupThreads / 32 * kFragmentRows + fragment_row();
    float* const mine[2] = {&memory.sum(row, fragment_column()),
                            &memory.sum(row + 8, fragment_column())};
    barriers.sums_empty.wait(parity ^ 1);
    total.for_each([&](float value, int i, int j) { mine[i / 8][j * kTrailingTile] = value; });
    barriers.sums_full.arrive_as_warp();
  }
}

/// One warp scales its share of each tile's product, and subtracts it from the matrix.
__device__ inline void store_tiles(const float* sources, float* matrices, const float* scales,
                                   const abi::Panel& panel, UpdateMemory& memory,
                                   UpdateBarriers& barriers, int storer) {
  constexpr int kRowsEach = kTrailingTile / 32;
  constexpr int kColumnsAtOnce = 4;  // As many as its registers hold.
  const int top = panel.first + panel.width;
  const int extent = panel.n - top;
  const bool by_columns = panel.target.row == 1;
  const auto oriented = [&](const abi::Strides& strides) {
    return by_columns ? strides : strides.transposed();
  };
  unsigned parity = 0;
  for (TileOrder tile(panel); tile.advance(); parity ^= 1) {
    // The product is not ready yet, so there is time to bring the entries to the L2 cache.
#pragma unroll 1
    for (int line = 32 * storer + lane(); line < kTrailingTile * kRowsEach; line += 32 * kStorers) {
      const int i = tile.along + line % kRowsEach * 32;
      const int j = tile.across + line / kRowsEach;
      if (max(i, j) < extent) {
        prefetch_to_l2(sources + oriented(panel.source).at(tile.matrix, top + i, top + j));
      }
    }
    const float* const own_scales = scales + 1LL * tile.matrix * SplitPanel(panel).rows;
    const int row = tile.along + lane();
    float row_scales[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      row_scales[i] = own_scales[row + 32 * i];
    }
#pragma unroll 1
    for (int left = storer * kColumnsAtOnce; left < kTrailingTile;
         left += kStorers * kColumnsAtOnce) {
      const int column = tile.across + left;
      const auto holds = [&](int i, int j) {
        const int larger = by_columns ? row + 32 * i : column + j;
        const int smaller = by_columns ? column + j : row + 32 * i;
        return smaller <= larger && larger < extent;
      };
      const Strided source(sources, oriented(panel.source), tile.matrix, top + row, top + column);
      Walk<const float> source_columns = source.across();
      float entries[kColumnsAtOnce][kRowsEach];
#pragma unroll
      for (int j = 0; j < kColumnsAtOnce; ++j) {
        Walk<const float> rows{source_columns.next(), 32 * source.row_stride};
#pragma unroll
        for (int i = 0; i < kRowsEach; ++i) {
          entries[j][i] = load_if(holds(i, j), rows.next());
        }
      }
      const float lanes_scale = own_scales[column + lane() % kColumnsAtOnce];

      barriers.sums_full.wait(parity);
      Walk<float> target_columns =
          Strided(matrices, oriented(panel.target), tile.matrix, top + row, top + column).across();
#pragma unroll
      for (int j = 0; j < kColumnsAtOnce; ++j) {
        const float column_scale = __shfl_sync(~0U, lanes_scale, j);
        const float* const sums = &memory.sum(lane(), left + j);
        float* const target = target_columns.next();
#pragma unroll
        for (int i = 0; i < kRowsEach; ++i) {
          store_if(holds(i, j), target + 32 * i,
                   fmaf(-sums[32 * i] * row_scales[i], column_scale, entries[j][i]));
        }
      }
    }
    barriers.sums_empty.arrive_as_warp();
  }
}

/// Takes what split_panel wrote.
extern "C" __global__ void __launch_bounds__(abi::kWgmmaThreads, 1)
    update_split(const float* sources, float* matrices, const unsigned char* lines,
                 const float* scales, abi::Panel panel) {
  extern __shared__ unsigned char unaligned[];
  __shared__ UpdateBarriers barriers;
  const unsigned padding = -shared_address(unaligned) % alignof(UpdateMemory);
  auto& memory = *reinterpret_cast<UpdateMemory*>(unaligned + padding);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kWgmmaStages; ++stage) {
      barriers.stage_full[stage].initialise(1);
      barriers.stage_empty[stage].initialise(kMultiplierWarps);
    }
    barriers.sums_full.initialise(kMultiplierWarps);
    barriers.sums_empty.initialise(kStorers);
  }
  __syncthreads();
  // Through a shuffle, so that the compiler knows it to be the same across the warp.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp <= kStorers) {
    release_registers<56>();
    if (warp > 0) {
      store_tiles(sources, matrices, scales, panel, memory, barriers, warp - 1);
    } else if (lane() == 0) {
      load_tiles(lines, panel, memory, barriers);
    }
  } else {
    acquire_registers<224>();
    multiply_tiles(panel, memory, barriers, (warp / 4 - 1) * kTrailingTile / kMultipliers);
  }
}

}  // namespace ringlane::linalg
