#include "cli/mpi/share_output.hpp"

#include <algorithm>

#include "mpi/shared_file.hpp"

namespace ringlane::cli {

// Tiles would be many short writes. So in each round, each rank collects a slab of the file's
// lines, which are rows in .npy and columns in Matrix Market, and writes that in one piece.
void write_shares(const Share& share, std::span<const std::byte> own, const std::string& path,
                  const io::Shape& shape, std::optional<linalg::Triangle> triangle) {
  // A few megabytes: a long write, and little memory.
  constexpr std::size_t kSlabEntries = std::size_t{1} << 18;
  const mpi::Job& job = share.grid.job();
  const bool market = names_matrix_market(path);
  mpi::detail::SharedFile file(job, path);
  const std::string header =
      market ? io::format_matrix_market_header(shape) : io::format_npy_header(share.dtype, shape);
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
    io::Array values = share.collect(own, slabs);
    if (triangle) {
      keep_only(values, slabs[job.rank()], *triangle);
    }
    const std::string text = market ? io::format_matrix_market_values(values) : "";
    file.append(market ? std::as_bytes(std::span{text}) : values.bytes);
  }
  file.commit();
}

}  // namespace ringlane::cli
