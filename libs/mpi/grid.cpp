#include <fmt/core.h>

#include <array>
#include <ringlane/error.hpp>
#include <ringlane/mpi/matrix.hpp>

#include "mpi/calls.hpp"

namespace ringlane::mpi {
namespace {

/// Fills in the sides that are 0: as square as can be, and no taller than wide.
GridOptions complete(GridOptions options, int ranks) {
  const GridOptions asked = options;
  if (options.rows == 0 && options.columns == 0) {
    for (int rows = 1; rows * rows <= ranks; ++rows) {
      options.rows = ranks % rows == 0 ? rows : options.rows;
    }
  }
  if (options.rows == 0) {
    options.rows = ranks / options.columns;
  } else if (options.columns == 0) {
    options.columns = ranks / options.rows;
  }
  if (options.rows < 1 || std::int64_t{options.rows} * options.columns != ranks) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("a grid of {} x {} does not fit {} ranks: its sides must multiply to "
                            "that, and 0 lets ringlane choose one",
                            asked.rows, asked.columns, ranks));
  }
  return options;
}

GridOptions agree_on(const GridOptions& asked, const Job& job) {
  const std::array own{asked.rows, asked.columns, static_cast<int>(asked.order)};
  std::array first = own;
  detail::check(MPI_Bcast(first.data(), 3, MPI_INT, 0, job.communicator()), "compare the grids");
  GridOptions options;
  job.together([&] {
    if (own != first) {
      throw Error(ErrorCode::invalid_argument,
                  "the grid's options differ from those of rank 0; give every rank the same");
    }
    options = complete(asked, job.size());
  });
  return options;
}

}  // namespace

struct Grid::State {
  State(const Job& whole, const GridOptions& shape)
      : job(whole),
        options(shape),
        row(by_rows() ? job.rank() / shape.columns : job.rank() % shape.rows),
        column(by_rows() ? job.rank() % shape.columns : job.rank() / shape.rows),
        along_row(detail::Communicator::split(job.communicator(), row, column)),
        along_column(detail::Communicator::split(job.communicator(), column, row)) {}

  [[nodiscard]] bool by_rows() const { return options.order == linalg::Order::row_major; }

  Job job;
  GridOptions options;
  int row;
  int column;
  detail::Communicator along_row;
  detail::Communicator along_column;
};

Grid::Grid(const Job& job, const GridOptions& options)
    : state_(std::make_shared<State>(job, agree_on(options, job))) {}

const Job& Grid::job() const { return state_->job; }
int Grid::rows() const { return state_->options.rows; }
int Grid::columns() const { return state_->options.columns; }
int Grid::row() const { return state_->row; }
int Grid::column() const { return state_->column; }

int Grid::rank_at(int row, int column) const {
  return state_->by_rows() ? row * columns() + column : column * rows() + row;
}

MPI_Comm Grid::row_communicator() const { return state_->along_row.get(); }
MPI_Comm Grid::column_communicator() const { return state_->along_column.get(); }

}  // namespace ringlane::mpi
