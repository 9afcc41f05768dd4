// The Cholesky factorisation of a whole matrix, a batch, or a panel of a large one, in one launch.
//
// The host defines LINALG_BLOCKS, how many blocks should fit a multiprocessor, and LINALG_WIRED.
#include "follow.cuh"

namespace ringlane::linalg {

using abi::kTile;

extern __shared__ __align__(128) unsigned char dynamic_shared[];

/// A tile's steps follow each other, so they share their memory.
union TileMemory {
  Pipeline<kTile, abi::kTileThreads> pipeline;
  FactorMemory factor;
  SolveMemory solve;
};
static_assert(sizeof(TileMemory) <= kStages * kTile * abi::kStageBytesPerRow);

/// This warp's rows of the tile at (top, left).
__device__ inline Rows load_rows(const Lower& matrix, int top, int left) {
  const Lower mine = matrix.from(top + warp_top() + fragment_row(), left + fragment_column());
  Rows rows;
  rows.for_each([&](Real& value, int i, int j) { value = mine.holds(i, j) ? *mine.at(i, j) : 0; });
  return rows;
}

/// Subtracts the products of the tiles before column `end`, each as soon as it is there.
__device__ inline void subtract_left(Rows& rows, TileMemory& memory, const Lower& matrix,
                                     const Schedule& schedule, int end) {
  // Products are summed apart and subtracted at fixed columns. That rounds less often at the size
  // of the entry, and makes the bits independent of timing.
  constexpr int kColumnsPerSum = 256;
  Rows sum;
  const auto slab_done = [&](int column) {
    if (column % kColumnsPerSum == 0) {
      rows.add(-1, sum);
      sum = {};
    }
  };
  const int left = schedule.column() * kTile;
  for (int done = 0; done < end;) {
    const int ready = min(schedule.await_rows(done + 1), end);
    memory.pipeline.multiply(sum, warp_top(), 0, matrix, schedule.row() * kTile, left, done, ready,
                             slab_done);
    __syncthreads();
    done = ready;
  }
  rows.add(-1, sum);
}

/// A bad pivot stops nothing: NaNs flow through the later tiles. Diagonal tiles come here in order,
/// so the first to write has the first bad pivot.
__device__ inline void report(int& info, int pivots_before, int bad_pivot,
                              const Schedule& schedule) {
  if (kWired && schedule.column() != 0) {  // A wire orders nothing but itself.
    schedule.await_last_diagonal();
  }
  if (pivots_before == 0 || (bad_pivot != 0 && info == 0)) {
    info = bad_pivot == 0 ? 0 : pivots_before + bad_pivot;
  }
}

/// Left-looking: a block keeps a tile in registers from its first read to its only write. Tiles far
/// ahead of the diagonal are claimed early and catch up, so only their last product is ever
/// awaited.
extern "C" __global__ void __launch_bounds__(abi::kTileThreads, LINALG_BLOCKS)
    factor_panel(Real* matrices, abi::Panel panel, Counter* counters, int* info) {
  __shared__ Schedule::Mailbox mailbox;
  auto& memory = *reinterpret_cast<TileMemory*>(dynamic_shared);

  for (Schedule schedule(panel, counters, mailbox); schedule.claim();) {
    const Lower matrix = remaining_part(matrices, panel, schedule.matrix());
    const int top = schedule.row() * kTile;
    const int left = schedule.column() * kTile;
    Rows rows = load_rows(matrix, top, left);
    const bool follows = kWired && top == left && left != 0;
    subtract_left(rows, memory, matrix, schedule, follows ? left - kTile : left);
    if (top == left) {
      if (follows) {
        subtract_by_wire(rows, memory.factor, schedule);
      }
      const int bad_pivot = factor_tile(rows, memory.factor, matrix.from(left, left), schedule);
      if (threadIdx.x == 0) {
        report(info[schedule.matrix()], panel.first + left, bad_pivot, schedule);
      }
    } else if (kWired) {
      solve_by_wire(rows, memory.solve, matrix.from(top, left), schedule);
    } else {
      solve_tile(rows, memory.solve, matrix.from(top, left), matrix.from(left, left), schedule);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      schedule.publish(kTile);
    }
  }
}

}  // namespace ringlane::linalg
