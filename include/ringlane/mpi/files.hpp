// <ringlane/linalg/files.hpp> for a matrix that no rank holds whole. These calls are collective and
// block. They refuse what one process would, in the same words, with a SharedError on every rank.
//
// A rank's *share* is its entries of the matrix that `layout` describes: column-major, with no
// gaps, in the host's memory. The layout's buffer and leading dimension are not used.
#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/linalg/files.hpp>
#include <ringlane/mpi/matrix.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane::mpi {

struct SymmetricShare {
  std::vector<std::byte> bytes{};
  std::optional<linalg::Entry> not_finite{};  ///< Of the whole matrix.
};

/// Each rank has opened the same regular file, which has the layout's shape.
[[nodiscard]] std::vector<std::byte> read_share(const Grid& grid, const Matrix& layout,
                                                linalg::MatrixFile& file);

/// While it reads, a rank also holds the mirror image of its share.
[[nodiscard]] SymmetricShare read_symmetric_share(const Grid& grid, const Matrix& layout,
                                                  linalg::MatrixFile& file,
                                                  const linalg::SymmetricOptions& options = {});

/// Throws now if the ranks could not write a file at `path` together. Leaves nothing behind.
void check_matrix_path(const Job& job, const std::string& path);

struct WriteOptions {
  bool as_vector = false;                  ///< For a matrix of one column.
  std::optional<linalg::Triangle> only{};  ///< The other triangle is written as zeros.
};

/// Makes the file that linalg::write_matrix would, through MPI-IO.
void write_shares(const Grid& grid, const Matrix& layout, std::span<const std::byte> share,
                  const std::string& path, const WriteOptions& options = {});

/// Gives rank 0 what linalg::download_factor would, and the others nothing.
[[nodiscard]] linalg::HostMatrix gather_factor(const Grid& grid, const Matrix& layout,
                                               std::span<const std::byte> share,
                                               linalg::Triangle triangle,
                                               const linalg::Window& window);

}  // namespace ringlane::mpi
