// How the blocks of factor_panel share out its tiles and wait for each other.
//
// Tiles are handed out by ticket, column after column, so a tile depends only on tiles that running
// blocks already hold. No block waits for one that has not started, and any number of blocks, down
// to one, finishes the job.
//
// The counters start at zero and only grow. A launch draws a known number of tickets, so a ticket
// also tells which launch this is, and nothing has to be reset in between.
#pragma once

#include "wire.cuh"

namespace ringlane::linalg {

/// A lone matrix waits for its chain of pivots, which therefore gets wires. A batch has other work.
constexpr bool kWired = LINALG_WIRED;

class Schedule {
 public:
  /// How a block's first threads tell the others what they read.
  struct Mailbox {
    Counter ticket;
    int finished[2];
  };

  /// counters[0] is the next ticket. Then comes the progress of each row of tiles of each matrix,
  /// left of the diagonal and on it, and then the wires.
  __device__ Schedule(const abi::Panel& panel, Counter* counters, Mailbox& mailbox)
      : counters_(counters),
        mailbox_(mailbox),
        batch_(panel.batch),
        tickets_per_launch_(abi::count_tiles(panel) + gridDim.x),
        rows_((panel.n - panel.first + abi::kTile - 1) / abi::kTile),
        columns_((panel.width + abi::kTile - 1) / abi::kTile) {}

  /// Takes the next tile for the whole block. Returns false if there is none.
  __device__ bool claim() {
    if (threadIdx.x == 0) {
      mailbox_.ticket = atomicAdd(counters_, Counter{1});  // Relaxed: it only has to be unique.
    }
    __syncthreads();
    const Counter ticket = mailbox_.ticket;
    if (column_ < 0) {
      const Counter launches = ticket / tickets_per_launch_;
      column_ticket_ = launches * tickets_per_launch_;
      base_ = launches * columns_ * abi::kTile;
      column_ = 0;
    }
    while (column_ < columns_ && ticket - column_ticket_ >= (rows_ - column_) * batch_) {
      column_ticket_ += (rows_ - column_) * batch_;
      ++column_;
    }
    row_ = column_ + static_cast<int>((ticket - column_ticket_) / batch_);
    matrix_ = (ticket - column_ticket_) % batch_;
    return column_ < columns_;
  }

  __device__ long long matrix() const { return matrix_; }
  __device__ int row() const { return row_; }
  __device__ int column() const { return column_; }

  /// Waits until this row of tiles, and that of the diagonal tile above, have each finished
  /// `columns` columns. Returns how many both have. The block must pass a barrier between two
  /// waits.
  __device__ int await_rows(int columns) const {
    return await(progress(threadIdx.x == 0 ? row_ : column_), columns);
  }

  /// The same for the diagonal tile above, and its own columns.
  __device__ int await_diagonal(int columns) const {
    const int left = column_ * abi::kTile;
    return await(progress(column_) + 1, left + columns) - left;
  }

  /// One thread waits for the diagonal tile before this one.
  __device__ void await_last_diagonal() const {
    poll(progress(column_ - 1) + 1, column_ * abi::kTile);
  }

  /// Says that the first `columns` columns of this tile are stored. One thread calls it, after a
  /// barrier with those that stored them. A row finishes from left to right, so its counter has one
  /// writer at a time.
  __device__ void publish(int columns) const {
    if (column_ + 1 < rows_) {
      store_release(progress(row_) + (row_ == column_), base_ + column_ * abi::kTile + columns);
    }
  }

  /// From this column's diagonal tile to all under it.
  __device__ Wire factored_wire() const { return wire(1 + column_, column_); }

  /// From the tile right under a column's diagonal one to the next on the diagonal. All columns
  /// share it, since the next to send waits for that diagonal tile.
  __device__ Wire solved_wire(int column) const { return wire(0, column); }

 private:
  __device__ Counter* progress(int row) const {
    return counters_ + (1 + matrix_ * rows_ + row) * abi::kCounterWords;
  }

  __device__ Wire wire(int which, int column) const {
    return {progress(rows_) + which * abi::wire_words(sizeof(Real)),
            static_cast<unsigned>(base_ / abi::kTile) + column + 1};
  }

  __device__ int poll(const Counter* counter, int columns) const {
    Counter seen;
    // Pairs with the release in publish(), so the tiles that `seen` counts are visible.
    for (int polls = 0; (seen = load_acquire(counter)) < base_ + columns; ++polls) {
      if (polls == kMaxPolls) {
        __trap();
      }
    }
    return static_cast<int>(seen - base_);
  }

  __device__ int await(const Counter* counter, int columns) const {
    if (threadIdx.x < 2) {
      mailbox_.finished[threadIdx.x] = poll(counter, columns);
    }
    __syncthreads();
    return min(mailbox_.finished[0], mailbox_.finished[1]);
  }

  Counter* counters_;
  Mailbox& mailbox_;
  Counter batch_;
  Counter tickets_per_launch_;  // Every block draws one too many.
  int rows_;
  int columns_;
  Counter base_ = 0;           // What progress counts from in this launch.
  Counter column_ticket_ = 0;  // The first ticket of column_.
  Counter matrix_ = 0;
  int row_ = 0;
  int column_ = -1;
};

}  // namespace ringlane::linalg
