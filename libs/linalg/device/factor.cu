// The Cholesky factorisation of a whole matrix, a batch, or a panel of a large one, in one launch.
#include "low_latency.cuh"
#include "trailing.cuh"

namespace ringlane::linalg {

/// A tile's steps follow each other, so they share their memory.
template <int kStages>
union TileMemory {
  Pipeline<kTile, kStages> pipeline;
  FactorMemory factor;
  PanelSolveMemory solve;
};

/// This warp's rows of a tile, from the source.
__device__ inline Rows load_rows(const Real* sources, const abi::Panel& panel, const Lower& matrix,
                                 const Schedule& schedule) {
  const int row = schedule.row() * kTile + warp_top() + fragment_row();
  const int column = schedule.column() * kTile + fragment_column();
  const Lower mine = matrix.from(row, column);
  const Strided source(sources, panel.source, schedule.matrix(), panel.first + row,
                       panel.first + column);
  Rows rows;
  rows.for_each_in(source, [&](Real& value, int i, int j, const Real* address) {
    value = load_if(mine.holds(i, j), address);
  });
  return rows;
}

/// Subtracts the products of the tiles before column `end`.
template <int kStages>
__device__ inline void subtract_left(Rows& rows, Pipeline<kTile, kStages>& pipeline,
                                     const Lower& matrix, bool aligned, const Schedule& schedule,
                                     int end) {
  const int top = schedule.row() * kTile;
  const int left = schedule.column() * kTile;
  const auto await = [&](int columns) { return schedule.await_rows(columns); };
  choose<kVector, 1>(aligned, [&](auto length) {
    using Slabs =
        Copier<kColumnMajor, kTile, abi::kTileThreads, decltype(length)::value, Edge::skip>;
    subtract_product(rows, end, await, [&](Rows& sum, int first, int last, auto done) {
      pipeline.multiply(sum, warp_top(), 0, Slabs(matrix.band(top, first)),
                        Slabs(matrix.band(left, first)), top != left, first, last, done);
    });
  });
}

/// Writes zeros over the mirror image of the tile at (top, left).
__device__ inline void clear_mirror(const Lower& matrix, int top, int left) {
#pragma unroll 4
  for (int line = threadIdx.x / kTile; line < kTile; line += abi::kTileThreads / kTile) {
    const int row = left + (kColumnMajor ? threadIdx.x % kTile : line);
    const int column = top + (kColumnMajor ? line : threadIdx.x % kTile);
    store_if(row < column && column < matrix.rows, matrix.at(row, column), Real{0});
  }
}

/// A bad pivot stops nothing: NaNs flow through the later tiles. Diagonal tiles come here in order,
/// so the first to write has the first bad pivot.
__device__ inline void report(int& info, int* failed, int pivots_before, int bad_pivot) {
  if (pivots_before == 0 || (bad_pivot != 0 && info == 0)) {
    info = bad_pivot == 0 ? 0 : pivots_before + bad_pivot;
  }
  if (bad_pivot != 0 && failed != nullptr) {
    *failed = 1;
  }
}

/// Left-looking: a block keeps a tile in registers from its first read to its only write. Tiles far
/// ahead of the diagonal are claimed early and catch up, so only their last product is ever
/// awaited.
template <bool kLowLatency, int kStages, bool kOnlyAligned>
__device__ inline void factor_panel(const Real* sources, Real* matrices, Counter* counters,
                                    int* info, int* failed, const abi::Panel& panel) {
  static_assert(sizeof(TileMemory<kStages>) <= kStages * kTile * abi::kStageBytesPerRow);
  __shared__ Tickets::Shared shared;
  auto& memory = *reinterpret_cast<TileMemory<kStages>*>(dynamic_shared);

  for (Schedule schedule(panel, counters, shared); schedule.claim();) {
    const Lower matrix = remaining_part(matrices, panel, schedule.matrix());
    const int top = schedule.row() * kTile;
    const int left = schedule.column() * kTile;
    Rows rows = load_rows(sources, panel, matrix, schedule);
    const bool is_on_chain = kLowLatency && top == left && left != 0;
    subtract_left(rows, memory.pipeline, matrix, kOnlyAligned || panel.aligned, schedule,
                  is_on_chain ? left - kTile : left);
    if (top == left) {
      if (is_on_chain) {
        subtract_from_channel(rows, memory.factor, schedule);
      }
      const int bad_pivot =
          factor_tile<kLowLatency>(rows, memory.factor, matrix.from(left, left), schedule, panel);
      if (threadIdx.x == 0) {
        if (is_on_chain) {
          schedule.await_last_diagonal();  // A channel orders nothing but its own words.
        }
        report(info[schedule.matrix()], failed, panel.first + left, bad_pivot);
      }
    } else if (kLowLatency) {
      solve_from_channel(rows, memory.solve, matrix.from(top, left), schedule);
    } else {
      solve_tile(rows, memory.solve, matrix.from(top, left), matrix.from(left, left), schedule);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      schedule.publish(kTile);
    }
    if (panel.clear_other_triangle) {
      clear_mirror(matrix, top, left);
    }
  }
}

/// `failed` may be null. It becomes 1 if any pivot is bad.
#define LINALG_FACTOR_KERNEL(name, blocks, ...)                                            \
  extern "C" __global__ void __launch_bounds__(abi::kTileThreads, blocks)                  \
      name(const Real* sources, Real* matrices, Counter* counters, int* info, int* failed, \
           abi::Panel panel) {                                                             \
    factor_panel<__VA_ARGS__>(sources, matrices, counters, info, failed, panel);           \
  }

LINALG_FACTOR_KERNEL(factor_few, 2, true, kDefaultStages, false)
LINALG_FACTOR_KERNEL(factor_batch, 2, false, kDefaultStages, false)
#if LINALG_SINGLE
// Matrices of a few tiles mostly wait for memory. Aligned floats leave registers for a third block.
LINALG_FACTOR_KERNEL(factor_short_batch, 3, false, 3, true)
#endif

}  // namespace ringlane::linalg
