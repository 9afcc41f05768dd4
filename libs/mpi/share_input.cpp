// Each rank reads its share of a file.
#include <fmt/core.h>

#include <algorithm>
#include <ringlane/mpi/files.hpp>
#include <utility>

#include "mpi/gather.hpp"
#include "mpi/share.hpp"

namespace ringlane::mpi {
namespace {

using detail::from_all;
using detail::Share;
using io::Flaw;

/// A share of a matrix and, if it is needed, the same share of its transpose. With both, a rank
/// judges its entries against their mirror images without asking another for them.
struct Mirrored {
  io::Array own{};
  io::Array image{};
};

Flaw worst_of_all(const Job& job, Flaw worst) {
  for (const Flaw& other : from_all(job, worst)) {
    worst.note(other);
  }
  return worst;
}

/// `across`: the file's lines are the share's rows.
io::Array read_npy_share(const Share& share, io::NpyMatrixReader& reader, bool across) {
  constexpr std::size_t kLinesAtOnce = 32;  // Enough to transpose them through the cache.
  const std::span lines = across ? share.rows : share.columns;
  const std::span places = across ? share.columns : share.rows;
  const std::size_t height = share.rows.size();
  io::Array result =
      share.zeros(reader.header().dtype == io::kFloat32 ? io::kFloat32 : io::kFloat64);
  io::with_values(result, [&]<class T>(std::span<T> values) {
    for (std::size_t first = 0; first < lines.size(); first += kLinesAtOnce) {
      const std::size_t count = std::min(kLinesAtOnce, lines.size() - first);
      const io::Array band = io::to_floating(reader.read(lines.subspan(first, count), places));
      const std::span<const T> stored = band.values<T>();
      if (!across) {
        std::ranges::copy(stored, values.subspan(first * height).begin());
        continue;
      }
      for (std::size_t j = 0; j < places.size(); ++j) {
        for (std::size_t i = 0; i < count; ++i) {
          values[j * height + first + i] = stored[i * places.size() + j];
        }
      }
    }
  });
  return result;
}

Mirrored read_npy_entries(const Share& share, const io::MatrixReader& file, bool with_image) {
  io::NpyMatrixReader reader(file.path());
  file.check_unchanged(reader.header().dtype, reader.header().shape);
  return {read_npy_share(share, reader, !reader.by_columns()),
          with_image ? read_npy_share(share, reader, reader.by_columns()) : io::Array{}};
}

Mirrored read_market_entries(const Share& share, io::MatrixMarketReader& reader, bool with_image) {
  Mirrored entries{share.zeros(io::kFloat64), with_image ? share.zeros(io::kFloat64) : io::Array{}};
  while (const auto entry = reader.next()) {
    if (const auto index = share.find(entry->row, entry->column)) {
      entries.own.values<double>()[*index] += entry->value;
    }
    if (const auto index = with_image ? share.find(entry->column, entry->row) : std::nullopt) {
      entries.image.values<double>()[*index] += entry->value;
    }
  }
  return entries;
}

void complete_pairs(const Share& share, const io::MatrixMarketReader& reader, Mirrored& entries) {
  const std::span own = entries.own.values<double>();
  const std::span image = entries.image.values<double>();
  Flaw both;
  share.for_each([&](std::size_t index, std::size_t row, std::size_t column) {
    if (row != column && !reader.complete(own[index], image[index])) {
      both.note({1, std::max(row, column), std::min(row, column)});
    }
  });
  both = worst_of_all(share.grid.job(), both);
  share.grid.job().together([&] {
    if (both.severity > 0) {
      reader.refuse_both(both.row, both.column);
    }
  });
}

/// As float32 if they are stored so, else as float64.
Mirrored read_entries(const Share& share, io::MatrixReader& file, bool with_image) {
  io::MatrixMarketReader* market = file.market();
  const bool halved = market != nullptr && market->halved();
  Mirrored entries;
  share.grid.job().together([&] {
    const io::Shape& shape = file.shape();
    if (shape.empty() || shape.size() > 2 || std::cmp_not_equal(shape[0], share.row_axis.extent) ||
        std::cmp_not_equal(io::count_columns(shape), share.column_axis.extent)) {
      throw Error(
          ErrorCode::invalid_argument,
          fmt::format("'{}' is {}, but the layout is {} x {}", file.path(), io::format_shape(shape),
                      share.row_axis.extent, share.column_axis.extent));
    }
    entries = market != nullptr ? read_market_entries(share, *market, with_image || halved)
                                : read_npy_entries(share, file, with_image);
  });
  if (halved) {
    complete_pairs(share, *market, entries);
  }
  return entries;
}

io::Array convert_share(const Share& share, io::Array own, const std::string& path) {
  Flaw overflow;
  if (own.dtype == io::kFloat64 && share.dtype == io::kFloat32) {
    const std::span values = own.values<double>();
    share.for_each([&](std::size_t index, std::size_t row, std::size_t column) {
      if (io::overflows_float32(values[index])) {
        overflow.note({1, row, column, values[index]});
      }
    });
  }
  overflow = worst_of_all(share.grid.job(), overflow);
  share.grid.job().together([&] {
    if (overflow.severity > 0) {
      io::refuse_overflow(overflow, path);
    }
    own = io::convert(std::move(own), share.dtype, path);
  });
  return own;
}

/// The first by rows, of all ranks' entries, or of those in the lower triangle.
Flaw first_not_finite(const Share& share, const io::Array& own, bool only_lower) {
  Flaw first;
  io::with_values(own, [&](auto values) {
    share.for_each([&](std::size_t index, std::size_t row, std::size_t column) {
      if (!std::isfinite(values[index]) && (row >= column || !only_lower)) {
        first.note({1, row, column, values[index]});
      }
    });
  });
  return worst_of_all(share.grid.job(), first);
}

/// Of the magnitude of each entry on the whole matrix's diagonal.
std::vector<double> diagonal_roots(const Share& share, const io::Array& own) {
  std::vector<double> roots(share.row_axis.extent);
  io::with_values(own, [&](auto values) {
    for (const std::size_t i : share.rows) {
      if (const auto index = share.find(i, i)) {
        roots[i] = std::sqrt(std::abs(double{values[*index]}));
      }
    }
  });
  detail::check(MPI_Allreduce(MPI_IN_PLACE, roots.data(), static_cast<int>(roots.size()),
                              MPI_DOUBLE, MPI_SUM, share.grid.job().communicator()),
                "share a matrix's diagonal");
  return roots;
}

}  // namespace

std::vector<std::byte> read_share(const Grid& grid, const Matrix& layout,
                                  linalg::MatrixFile& file) {
  const Share share = Share::of(grid, layout);
  io::MatrixReader& reader = file.reader();
  io::Array own = read_entries(share, reader, false).own;
  const Flaw not_finite = first_not_finite(share, own, false);
  grid.job().together([&] {
    if (not_finite.severity > 0) {
      io::refuse_not_finite(not_finite, reader.path());
    }
  });
  return convert_share(share, std::move(own), reader.path()).bytes;
}

SymmetricShare read_symmetric_share(const Grid& grid, const Matrix& layout,
                                    linalg::MatrixFile& file,
                                    const linalg::SymmetricOptions& options) {
  const Share share = Share::of(grid, layout);
  io::MatrixReader& reader = file.reader();
  grid.job().together([&] { reader.check_square(); });
  Mirrored entries = read_entries(share, reader, true);
  const std::vector<double> roots = diagonal_roots(share, entries.own);
  const bool keeps_lower = options.triangle == linalg::Triangle::lower;
  Flaw worst;
  io::with_values(entries.own, [&]<class T>(std::span<T> own) {
    const std::span image = entries.image.values<T>();
    share.for_each([&](std::size_t index, std::size_t row, std::size_t column) {
      if (row > column && own[index] != image[index]) {
        worst.note(
            io::asymmetry(own[index], image[index], roots[row] * roots[column], row, column));
      }
      own[index] = (row > column) == keeps_lower ? own[index] : image[index];
    });
  });
  entries.image = {};
  if (options.check) {
    worst = worst_of_all(grid.job(), worst);
    grid.job().together([&] { io::check_asymmetry(worst, reader, share.dtype); });
  }
  const Flaw not_finite = first_not_finite(share, entries.own, true);
  return {convert_share(share, std::move(entries.own), reader.path()).bytes,
          io::entry_in(options.triangle, not_finite)};
}

}  // namespace ringlane::mpi
