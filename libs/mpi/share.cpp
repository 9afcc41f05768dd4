#include "mpi/share.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {
namespace {

std::size_t count_before(const Axis& axis, int place, std::size_t global) {
  return static_cast<std::size_t>(axis.before(place, static_cast<std::int64_t>(global)));
}

/// Those of `length` indices from `first` that are at `place`, counted from `first`.
std::vector<std::size_t> indices_at(const Axis& axis, int place, std::size_t first,
                                    std::size_t length) {
  const std::size_t end = count_before(axis, place, first + length);
  std::vector<std::size_t> indices;
  for (std::size_t local = count_before(axis, place, first); local < end; ++local) {
    indices.push_back(axis.global(place, static_cast<std::int64_t>(local)) - first);
  }
  return indices;
}

/// What the rank at `row` and `column` has of a window, in its own indices.
Window part_of(const Window& window, const Share& share, int row, int column) {
  const std::size_t top = count_before(share.row_axis, row, window.row);
  const std::size_t left = count_before(share.column_axis, column, window.column);
  return {top, left, count_before(share.row_axis, row, window.row + window.height) - top,
          count_before(share.column_axis, column, window.column + window.width) - left};
}

/// The entries that go to each rank, or come from each, one rank's after another's.
struct Messages {
  explicit Messages(std::size_t ranks) : counts(ranks), starts(ranks) {}

  void add(int rank, const Window& part, std::size_t element_bytes) {
    const std::size_t start = bytes.size() / element_bytes;
    const std::size_t count = part.height * part.width;
    if (!std::in_range<int>(start + count)) {
      throw Error(ErrorCode::unsupported, "the matrix has more entries in a line than MPI counts");
    }
    starts[rank] = static_cast<int>(start);
    counts[rank] = static_cast<int>(count);
    bytes.resize((start + count) * element_bytes);
  }

  std::vector<int> counts;
  std::vector<int> starts;
  std::vector<std::byte> bytes;
};

}  // namespace

Share::Share(const Grid& ranks, const Matrix& matrix)
    : grid(ranks),
      dtype(io::dtype_of(matrix.scalar)),
      row_axis(grid.rows_of(matrix)),
      column_axis(grid.columns_of(matrix)),
      rows(indices_at(row_axis, grid.row(), 0, matrix.rows)),
      columns(indices_at(column_axis, grid.column(), 0, rows.empty() ? 0 : matrix.columns)) {}

Share Share::of(const Grid& grid, const Matrix& layout) {
  std::optional<Share> share;
  grid.job().together([&] {
    if (std::min(layout.rows, layout.columns) < 0 ||
        std::min(layout.row_block, layout.column_block) < 1 || layout.first_row < 0 ||
        layout.first_row >= grid.rows() || layout.first_column < 0 ||
        layout.first_column >= grid.columns()) {
      throw Error(ErrorCode::invalid_argument,
                  "a matrix's layout needs sizes of 0 or more, blocks of 1 or more, and its first "
                  "block on the grid");
    }
    share.emplace(grid, layout);
  });
  return std::move(*share);
}

void Share::check_size(std::span<const std::byte> own) const {
  grid.job().together([&] {
    const std::size_t size_bytes = rows.size() * columns.size() * dtype.size_bytes;
    if (own.size() != size_bytes) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("the share has {} bytes, but the layout gives this rank {}",
                              own.size(), size_bytes));
    }
  });
}

std::optional<std::size_t> Share::find(std::size_t row, std::size_t column) const {
  if (row_axis.owner(static_cast<std::int64_t>(row)) != grid.row() ||
      column_axis.owner(static_cast<std::int64_t>(column)) != grid.column()) {
    return std::nullopt;
  }
  return count_before(column_axis, grid.column(), column) * rows.size() +
         count_before(row_axis, grid.row(), row);
}

io::Array Share::collect(std::span<const std::byte> own, std::vector<Window> windows) const {
  const Job& job = grid.job();
  windows.resize(job.size());
  const Window& wanted = windows[job.rank()];
  const std::size_t element_bytes = dtype.size_bytes;
  const auto for_each_rank = [this](auto visit) {
    for (int row = 0; row < grid.rows(); ++row) {
      for (int column = 0; column < grid.columns(); ++column) {
        visit(grid.rank_at(row, column), row, column);
      }
    }
  };

  Messages out(windows.size());
  Messages in(windows.size());
  io::Array result;
  job.together([&] {
    result = io::Array::zeros(dtype, {wanted.height, wanted.width});
    for_each_rank([&](int rank, int row, int column) {
      in.add(rank, part_of(wanted, *this, row, column), element_bytes);
      const Window part = part_of(windows[rank], *this, grid.row(), grid.column());
      out.add(rank, part, element_bytes);
      std::byte* next = out.bytes.data() + out.starts[rank] * element_bytes;
      for (std::size_t j = part.column; j < part.column + part.width; ++j) {
        next = std::copy_n(own.data() + (j * rows.size() + part.row) * element_bytes,
                           part.height * element_bytes, next);
      }
    });
  });

  MPI_Datatype element = dtype == io::kFloat32 ? MPI_FLOAT : MPI_DOUBLE;
  check(MPI_Alltoallv(out.bytes.data(), out.counts.data(), out.starts.data(), element,
                      in.bytes.data(), in.counts.data(), in.starts.data(), element,
                      job.communicator()),
        "collect part of a matrix");

  io::with_values(result, [&]<class T>(std::span<T> values) {
    for_each_rank([&](int rank, int row, int column) {
      const T* next = reinterpret_cast<const T*>(in.bytes.data()) + in.starts[rank];
      const std::vector<std::size_t> their_rows =
          indices_at(row_axis, row, wanted.row, wanted.height);
      for (const std::size_t j : indices_at(column_axis, column, wanted.column, wanted.width)) {
        for (const std::size_t i : their_rows) {
          values[i * wanted.width + j] = *next++;
        }
      }
    });
  });
  return result;
}

}  // namespace ringlane::mpi::detail
