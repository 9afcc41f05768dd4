#include <algorithm>
#include <cmath>
#include <optional>
#include <ringlane/linalg/check.hpp>
#include <ringlane/mpi/check.hpp>

#include "mpi/calls.hpp"
#include "mpi/lockstep.hpp"
#include "mpi/part.hpp"

namespace ringlane::mpi {
namespace {

using detail::Lockstep;
using detail::Panel;
using detail::Part;
using detail::Span;
using linalg::Block;

/// Collective.
Lockstep start_lockstep(const Job& job, const Device& device, linalg::Scalar scalar) {
  std::optional<Lockstep> lockstep;
  job.together([&] { lockstep.emplace(job, device, scalar); });
  return std::move(*lockstep);
}

/// Writes this rank's rows of some of its columns of the test matrix, one column after another.
template <class T>
void generate_columns(const Part& a, Span local_columns, T* entry) {
  const std::int64_t n = a.rows.axis.extent;
  for (std::int64_t j = local_columns.first; j < local_columns.last; ++j) {
    const std::int64_t column = a.columns.global(j);
    for (std::int64_t k = a.rows.axis.turn(a.rows.place); k < a.rows.blocks();
         k += a.rows.axis.places) {
      const Span block = a.rows.block(k);
      for (std::int64_t row = block.first; row < block.last; ++row) {
        *entry++ = static_cast<T>(linalg::generated_entry(n, row, column));
      }
    }
  }
}

/// Adds up the columns of |L L' - A| and of |A|. The product is made a column of blocks at a time,
/// above the diagonal, which is where A still is.
class ColumnSums {
 public:
  ColumnSums(Lockstep& lockstep, const Part& l, const std::vector<double>& diagonal)
      : lockstep_(lockstep), l_(l), diagonal_(diagonal) {
    // Scaling keeps the sums from overflowing. No entry of A is larger than its diagonal.
    constexpr double kTiny = 1e-300;
    scale_ = 1 / std::max(std::ranges::max(diagonal), kTiny);
    lockstep.attempt([&] {
      const auto panel = [&](std::int64_t length) {
        return Panel(lockstep.device(), linalg::Scalar::float64, length * l.columns.widest());
      };
      band_ = panel(l.entries.columns);
      widened_ = panel(l.entries.rows);
      negated_ = panel(l.entries.rows);
      errors.resize(diagonal.size());
      sizes.resize(diagonal.size());
    });
    for (std::int64_t j = 0; j < l.columns.blocks(); ++j) {
      lockstep.least();
      add(j);
    }
    lockstep.finish();
  }

  /// What this rank has found of them.
  std::vector<double> errors;
  std::vector<double> sizes;

 private:
  void add(std::int64_t j) {
    const Span block = l_.columns.block(j);
    const Span above{0, block.last};
    const Block band = band_.block(block.size(), l_.columns.count(above));
    const std::int64_t size = l_.rows.count(above) * block.size();
    if (l_.rows.owns(block)) {
      lockstep_.attempt([&] { copy_lower(band_, block, above); });
    }
    lockstep_.broadcast(band_, band.rows * band.columns, l_.rows.owner(block), l_.rows.ranks);
    lockstep_.attempt([&] {
      negated_.clear(lockstep_.queue(), size);
      for (std::int64_t k = 0; k <= j; ++k) {
        if (l_.columns.owns(l_.columns.block(k))) {
          subtract_term(block, band, l_.columns.block(k));
        }
      }
    });
    lockstep_.add_up(negated_, size, l_.columns.owner(block), l_.columns.ranks);
    if (l_.columns.owns(block)) {
      lockstep_.attempt([&] { compare(block); });
    }
  }

  /// This rank's part of those rows and columns of L, as doubles, with zeros above the diagonal.
  Block copy_lower(const Panel& panel, Span rows, Span columns) const {
    const Block copy = panel.block(l_.rows.count(rows), l_.columns.count(columns));
    panel.clear(lockstep_.queue(), std::min(copy.rows, l_.rows.widest()) * copy.columns);
    lockstep_.blocks().copy(lockstep_.queue(), copy, l_.at(rows, columns), l_.lower(rows, columns));
    return copy;
  }

  void subtract_term(Span block, const Block& band, Span depth) const {
    const Block left = copy_lower(widened_, {depth.first, block.last}, depth);
    const std::int64_t top = l_.rows.count({0, depth.first});
    lockstep_.blocks().subtract_product(
        lockstep_.queue(),
        negated_.block(top + left.rows, block.size()).part(top, 0, left.rows, block.size()), left,
        band.part(0, l_.columns.count({0, depth.first}), block.size(), depth.size()));
  }

  void compare(Span block) {
    const Block original = l_.at({0, block.last}, block);
    lockstep_.blocks().copy(lockstep_.queue(), widened_.block(original.rows, block.size()),
                            original);
    lockstep_.queue().wait();
    widened_.fetch(original.rows * block.size());
    for (std::int64_t local = 0; local < original.rows; ++local) {
      const std::int64_t i = l_.rows.global(local);
      const auto* entries = static_cast<const double*>(widened_.address(local * block.size()));
      const auto* negated = static_cast<const double*>(negated_.address(local * block.size()));
      for (std::int64_t j = std::max(i, block.first); j < block.last; ++j) {
        const double a = i == j ? diagonal_[i] : entries[j - block.first];
        const double weight = i == j ? scale_ / 2 : scale_;
        for (const std::int64_t column : {i, j}) {
          errors[column] += std::abs(a + negated[j - block.first]) * weight;
          sizes[column] += std::abs(a) * weight;
        }
      }
    }
  }

  Lockstep& lockstep_;
  const Part& l_;
  const std::vector<double>& diagonal_;
  double scale_ = 1;
  Panel band_;     // The block's rows of L.
  Panel widened_;  // A column of blocks of L, or of A.
  Panel negated_;  // The block's columns of -L L'.
};

/// Collective. The largest sum over all ranks, or NaN.
double one_norm(std::vector<double>& sums, const Job& job) {
  detail::check(MPI_Allreduce(MPI_IN_PLACE, sums.data(), static_cast<int>(sums.size()), MPI_DOUBLE,
                              MPI_SUM, job.communicator()),
                "add up the residual");
  const auto nan = std::ranges::find_if(sums, [](double sum) { return std::isnan(sum); });
  return nan != sums.end() ? *nan : std::ranges::max(sums);
}

}  // namespace

void generate(const Grid& grid, const Device& device, const Matrix& a) {
  const Part part = detail::square_part_of(grid, a, "the test matrix");
  Lockstep lockstep = start_lockstep(grid.job(), device, a.scalar);
  lockstep.attempt([&] {
    constexpr std::int64_t kColumns = 64;  // At a time.
    const Block& all = part.entries;
    const Panel panel(device, a.scalar, all.rows * kColumns);
    for (std::int64_t left = 0; left < all.columns; left += kColumns) {
      const Span columns{left, std::min(left + kColumns, all.columns)};
      if (a.scalar == linalg::Scalar::float32) {
        generate_columns(part, columns, static_cast<float*>(panel.address()));
      } else {
        generate_columns(part, columns, static_cast<double*>(panel.address()));
      }
      panel.deliver(all.rows * columns.size());
      lockstep.blocks().copy(lockstep.queue(),
                             all.part(0, left, all.rows, columns.size()).transposed(),
                             panel.block(columns.size(), all.rows));
      lockstep.queue().wait();
    }
  });
  lockstep.finish();
}

Residual::Residual(const Grid& grid, const Device& device, const Matrix& a,
                   linalg::Triangle triangle)
    : grid_(grid), device_(device), a_(a), triangle_(triangle) {
  const Part part = detail::square_part_of(grid, a, "the matrix", triangle);
  Lockstep lockstep = start_lockstep(grid.job(), device, a.scalar);
  diagonal_ = detail::gather_diagonal(grid.job(), lockstep, part);
}

double Residual::ratio() const {
  if (a_.rows == 0) {
    return 0;
  }
  const Job& job = grid_.job();
  Part l = detail::square_part_of(grid_, a_, "the matrix").as_lower(triangle_);
  Device device = device_;
  job.together([&] {
    if (!device.capabilities().cuda_source) {
      device = Device::open("cpu", job.share("cpu"));
      l.entries.buffer = device.allocate(a_.buffer.size_bytes());
      l.entries.buffer.copy_from(a_.buffer);
    }
  });
  Lockstep lockstep = start_lockstep(job, device, linalg::Scalar::float64);
  ColumnSums sums(lockstep, l, diagonal_);
  const double error = one_norm(sums.errors, job);
  const double roundoff = a_.scalar == linalg::Scalar::float32 ? 0x1p-24 : 0x1p-53;
  return error / one_norm(sums.sizes, job) / static_cast<double>(a_.rows) / roundoff;
}

}  // namespace ringlane::mpi
