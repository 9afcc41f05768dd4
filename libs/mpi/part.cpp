#include "mpi/part.hpp"

#include <fmt/core.h>

#include <array>
#include <limits>
#include <ringlane/error.hpp>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {
namespace {

[[noreturn]] void refuse_matrix(std::string_view name, std::string_view cause) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", name, cause));
}

Part checked_part(const Grid& grid, const Matrix& matrix, std::string_view name) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  const auto within = [name](std::string_view field, std::int64_t value, std::int64_t least,
                             std::int64_t most) {
    if (value < least || value > most) {
      refuse_matrix(name,
                    fmt::format("{} is {}; it must be from {} to {}", field, value, least, most));
    }
  };
  within("rows", matrix.rows, 0, kMost);
  within("columns", matrix.columns, 0, kMost);
  within("row_block", matrix.row_block, 1, kMost);
  within("column_block", matrix.column_block, 1, kMost);
  within("first_row", matrix.first_row, 0, grid.rows() - 1);
  within("first_column", matrix.first_column, 0, grid.columns() - 1);
  const Side rows{grid.rows_of(matrix), grid.row(), grid.column_communicator()};
  const Side columns{grid.columns_of(matrix), grid.column(), grid.row_communicator()};
  const std::int64_t height = rows.count(rows.all());
  const std::int64_t width = columns.count(columns.all());
  const std::int64_t pitch =
      matrix.leading_dimension == 0 ? std::max(height, 1L) : matrix.leading_dimension;
  within("leading_dimension", pitch, height, kMost);
  const std::size_t needed = height == 0 || width == 0 ? 0 : (width - 1) * pitch + height;
  if (needed > matrix.buffer.size_bytes() / bytes_in(matrix.scalar)) {
    refuse_matrix(
        name, fmt::format("this rank's part spans {} entries, but its buffer has {} bytes", needed,
                          matrix.buffer.size_bytes()));
  }
  return {{matrix.buffer, matrix.scalar, height, width, linalg::Order::column_major, pitch},
          rows,
          columns};
}

/// Ranks that differed here would wait for different messages.
Part agreed_part(const Grid& grid, const Matrix& matrix, std::string_view name,
                 linalg::Triangle triangle) {
  const std::array<std::int64_t, 8> own{matrix.rows,
                                        matrix.columns,
                                        matrix.row_block,
                                        matrix.column_block,
                                        matrix.first_row,
                                        matrix.first_column,
                                        static_cast<int>(matrix.scalar),
                                        static_cast<int>(triangle)};
  std::array first = own;
  check(MPI_Bcast(first.data(), first.size(), MPI_INT64_T, 0, grid.job().communicator()),
        "compare the matrices");
  Part part;
  grid.job().together([&] {
    if (own != first) {
      refuse_matrix(name,
                    "it is not described as on rank 0; only its buffer and leading_dimension may "
                    "differ between ranks");
    }
    part = checked_part(grid, matrix, name);
  });
  return part;
}

}  // namespace

Part part_of(const Grid& grid, const Matrix& matrix, std::string_view name) {
  return agreed_part(grid, matrix, name, linalg::Triangle::lower);
}

Part square_part_of(const Grid& grid, const Matrix& matrix, std::string_view name,
                    linalg::Triangle triangle) {
  Part part = agreed_part(grid, matrix, name, triangle);
  if (matrix.rows != matrix.columns || matrix.row_block != matrix.column_block) {
    throw SharedError(
        ErrorCode::invalid_argument,
        fmt::format("{}: it is {} x {}, in blocks of {} x {}; both must be square", name,
                    matrix.rows, matrix.columns, matrix.row_block, matrix.column_block));
  }
  return part;
}

std::vector<double> gather_diagonal(const Job& job, Lockstep& lockstep, const Part& part) {
  const std::int64_t n = part.rows.axis.extent;
  std::vector<double> diagonal;
  lockstep.attempt([&] {
    const Panel own(lockstep.device(), part.entries.scalar, n);
    own.clear(lockstep.queue(), n);
    for (std::int64_t k = 0; k < part.rows.blocks(); ++k) {
      if (const Span block = part.rows.block(k);
          part.rows.owns(block) && part.columns.owns(block)) {
        lockstep.blocks().copy(lockstep.queue(),
                               own.block(n, 1).part(block.first, 0, block.size(), 1),
                               part.at(block, block).diagonal());
      }
    }
    lockstep.queue().wait();
    own.fetch(n);
    const auto widen = [&](auto entries) { diagonal.assign(entries.begin(), entries.end()); };
    if (own.scalar() == linalg::Scalar::float32) {
      widen(own.outer(0, n).host_span<float>());
    } else {
      widen(own.outer(0, n).host_span<double>());
    }
  });
  lockstep.finish();
  check(MPI_Allreduce(MPI_IN_PLACE, diagonal.data(), static_cast<int>(n), MPI_DOUBLE, MPI_SUM,
                      job.communicator()),
        "gather the diagonal");
  return diagonal;
}

}  // namespace ringlane::mpi::detail
