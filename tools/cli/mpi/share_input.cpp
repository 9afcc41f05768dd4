#include "cli/mpi/share_input.hpp"

#include <algorithm>
#include <utility>

#include "cli/mpi/gather.hpp"

namespace ringlane::cli {
namespace {

/// A share of a matrix and, if it is needed, the same share of its transpose. With both, a rank
/// judges its entries against their mirror images without asking another for them.
struct Mirrored {
  io::Array own{};
  io::Array image{};
};

Flaw worst_of_all(const mpi::Job& job, Flaw worst) {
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
  with_values(result, [&]<class T>(std::span<T> values) {
    for (std::size_t first = 0; first < lines.size(); first += kLinesAtOnce) {
      const std::size_t count = std::min(kLinesAtOnce, lines.size() - first);
      const io::Array band = to_floating(reader.read(lines.subspan(first, count), places));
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

Mirrored read_npy_entries(const Share& share, const MatrixFile& file, bool with_image) {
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
    if (both.gravity > 0) {
      reader.refuse_both(both.row, both.column);
    }
  });
}

/// As float32 if they are stored so, else as float64.
Mirrored read_entries(const Share& share, MatrixFile& file, bool with_image) {
  io::MatrixMarketReader* market = file.market();
  const bool halved = market != nullptr && market->halved();
  Mirrored entries;
  share.grid.job().together([&] {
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
      if (overflows_float32(values[index])) {
        overflow.note({1, row, column, values[index]});
      }
    });
  }
  overflow = worst_of_all(share.grid.job(), overflow);
  share.grid.job().together([&] {
    if (overflow.gravity > 0) {
      refuse_overflow(overflow, path);
    }
    own = convert(std::move(own), share.dtype, path);
  });
  return own;
}

}  // namespace

io::Array read_share(const Share& share, MatrixFile& file) {
  io::Array own = read_entries(share, file, false).own;
  return convert_share(share, std::move(own), file.path());
}

io::Array read_symmetric_share(const Share& share, CholeskyRequest& request) {
  const mpi::Job& job = share.grid.job();
  Mirrored entries = read_entries(share, *request.a, true);
  const double largest = std::ranges::max(from_all(job, largest_entry(entries.own)));
  const bool keeps_lower = request.taken.value_or(request.triangle) == linalg::Triangle::lower;
  Flaw worst;
  with_values(entries.own, [&]<class T>(std::span<T> own) {
    const std::span image = entries.image.values<T>();
    share.for_each([&](std::size_t index, std::size_t row, std::size_t column) {
      if (row > column) {
        worst.note(asymmetry(own[index], image[index], row, column));
      }
      own[index] = (row > column) == keeps_lower ? own[index] : image[index];
    });
  });
  entries.image = {};
  if (!request.taken) {
    worst = worst_of_all(job, worst);
    job.together([&] { check_asymmetry(worst, largest, *request.a, request.dtype); });
  }
  return convert_share(share, std::move(entries.own), request.a->path());
}

}  // namespace ringlane::cli
