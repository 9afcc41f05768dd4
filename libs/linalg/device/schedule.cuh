// The order of a panel's tiles, column after column, and what each waits for.
#pragma once

#include "channel.cuh"
#include "strips.cuh"
#include "tickets.cuh"

namespace ringlane::linalg {

/// Carries one tile, strip by strip, from each thread of a block to the same thread of others.
using StripChannel = Channel<Strip::Share, abi::kTileThreads>;

class Schedule {
 public:
  /// Each row of tiles of each matrix has a counter with two words: its finished columns left of
  /// the diagonal, and on it. The channels, if there are any, follow them.
  __device__ Schedule(const abi::Panel& panel, Counter* counters, Tickets::Shared& shared)
      : tickets_(counters, panel.counter_words, panel.tiles(), panel.tile_columns(), shared),
        batch_(panel.batch),
        rows_(panel.tile_rows()),
        channels_(1 + panel.tile_columns()) {}

  /// Takes the next tile for the whole block. Returns false if there is none.
  __device__ bool claim() {
    if (!tickets_.draw()) {
      return false;
    }
    while (tickets_.index() - column_ticket_ >= (rows_ - column_) * batch_) {
      column_ticket_ += (rows_ - column_) * batch_;
      ++column_;
    }
    row_ = column_ + (tickets_.index() - column_ticket_) / batch_;
    matrix_ = (tickets_.index() - column_ticket_) % batch_;
    return true;
  }

  __device__ long long matrix() const { return matrix_; }
  __device__ int row() const { return row_; }
  __device__ int column() const { return column_; }

  /// Waits until this row of tiles, and that of the diagonal tile above, have each finished
  /// `columns` columns. Returns how many both have. The block must pass a barrier between two
  /// waits.
  __device__ int await_rows(int columns) const {
    return tickets_.await(progress(threadIdx.x == 0 ? row_ : column_), columns);
  }

  /// The same for the diagonal tile above, and its own columns.
  __device__ int await_diagonal(int columns) const {
    const int left = column_ * kTile;
    return tickets_.await(progress(column_) + 1, left + columns) - left;
  }

  /// One thread waits for the diagonal tile before this one.
  __device__ void await_last_diagonal() const {
    tickets_.poll(progress(column_ - 1) + 1, column_ * kTile);
  }

  /// Says that the first `columns` columns of this tile are stored. One thread calls it, after a
  /// barrier with those that stored them. A row finishes from left to right, so its counter has one
  /// writer at a time.
  __device__ void publish(int columns) const {
    if (column_ + 1 < rows_) {
      tickets_.publish(progress(row_) + (row_ == column_), column_ * kTile + columns);
    }
  }

  /// From this column's diagonal tile to all under it.
  __device__ StripChannel factored_channel() const { return channel(1 + column_, column_); }

  /// From the tile right under a column's diagonal one to the next on the diagonal. All columns
  /// share it, since the next to send waits for that diagonal tile.
  __device__ StripChannel solved_channel(int column) const { return channel(0, column); }

 private:
  __device__ Counter* progress(int row) const { return tickets_.counter(matrix() * rows_ + row); }

  __device__ StripChannel channel(int number, int column) const {
    const long long words = abi::channel_words(kTile * kTile * sizeof(Real));
    return {tickets_.counter(batch_ * rows_) + (matrix_ * channels_ + number) * words,
            static_cast<int>(threadIdx.x), tickets_.stamp() + 1 + column};
  }

  Tickets tickets_;
  unsigned batch_;
  int rows_;
  int channels_;                // For each matrix.
  unsigned column_ticket_ = 0;  // The first ticket of column_.
  unsigned matrix_ = 0;
  int row_ = 0;
  int column_ = 0;
};

}  // namespace ringlane::linalg
