// The ranks put their shares together, in a file or on rank 0.
#include <algorithm>
#include <ringlane/mpi/files.hpp>

#include "mpi/share.hpp"
#include "mpi/shared_file.hpp"

namespace ringlane::mpi {

void check_matrix_path(const Job& job, const std::string& path) {
  job.together([&] { io::check_output_name(path); });
  detail::SharedFile::probe(job, path);
}

// Tiles would be many short writes. So in each round, each rank collects a slab of the file's
// lines, which are rows in .npy and columns in Matrix Market, and writes that in one piece.
void write_shares(const Grid& grid, const Matrix& layout, std::span<const std::byte> share,
                  const std::string& path, const WriteOptions& options) {
  using linalg::Window;
  // A few megabytes: a long write, and little memory.
  constexpr std::size_t kSlabEntries = std::size_t{1} << 18;
  const Job& job = grid.job();
  const detail::Share own = detail::Share::of(grid, layout);
  own.check_size(share);
  job.together([&] { io::check_output_name(path); });
  io::Shape shape{static_cast<std::size_t>(layout.rows)};
  if (!options.as_vector || layout.columns != 1) {
    shape.push_back(layout.columns);
  }
  const bool market = io::names_matrix_market(path);
  detail::SharedFile file(job, path);
  const std::string header =
      market ? io::format_matrix_market_header(shape) : io::format_npy_header(own.dtype, shape);
  file.append(std::as_bytes(std::span{header}).first(job.rank() == 0 ? header.size() : 0));

  const std::size_t length = market ? shape[0] : io::count_columns(shape);
  const std::size_t lines = length == 0 ? 0 : market ? io::count_columns(shape) : shape[0];
  for (std::size_t next = 0; next < lines;) {
    const std::size_t most = std::min(kSlabEntries / length, lines / file.writers()) + 1;
    std::vector<Window> slabs(job.size());
    for (Window& slab : std::span{slabs}.first(file.writers())) {
      const std::size_t count = std::min(most, lines - next);
      slab = market ? Window{0, next, length, count} : Window{next, 0, count, length};
      next += count;
    }
    io::Array values = own.collect(share, slabs);
    if (options.only) {
      io::keep_only(values, slabs[job.rank()], *options.only);
    }
    const std::string text = market ? io::format_matrix_market_values(values) : "";
    file.append(market ? std::as_bytes(std::span{text}) : values.bytes);
  }
  file.commit();
}

linalg::HostMatrix gather_factor(const Grid& grid, const Matrix& layout,
                                 std::span<const std::byte> share, linalg::Triangle triangle,
                                 const linalg::Window& window) {
  const detail::Share own = detail::Share::of(grid, layout);
  own.check_size(share);
  grid.job().together([&] { io::check_window(window, layout.rows, layout.columns); });
  io::Array values = own.collect(share, {window});
  io::keep_only(values, grid.job().rank() == 0 ? window : linalg::Window{}, triangle);
  return io::to_host_matrix(std::move(values));
}

}  // namespace ringlane::mpi
