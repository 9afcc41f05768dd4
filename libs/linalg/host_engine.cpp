// Linear algebra on the CPU: graphs of tiles, over single-threaded OpenBLAS.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "linalg/engine.hpp"
#include "linalg/host_steps.hpp"
#include "linalg/layout.hpp"
#include "linalg/openblas.hpp"

namespace ringlane::linalg::detail {
namespace {

using host::Range;

Range piece(std::int64_t index, std::int64_t size, std::int64_t total) {
  return {static_cast<int>(index * size), static_cast<int>(std::min(size, total - index * size))};
}

/// std::hypot would need glibc 2.35, which RHEL 9 lacks. A long double's square cannot overflow
/// here.
double hypotenuse(long double a, long double b) {
  return static_cast<double>(std::sqrt(a * a + b * b));
}

/// BLAS packs each operand before it multiplies, which large tiles amortise; small ones give more
/// workers something to do.
std::int64_t tile_size(std::int64_t n, std::int64_t workers) {
  constexpr std::int64_t kMultiple = 128;
  constexpr std::int64_t kLargest = 512;
  const auto tiles_across = static_cast<std::int64_t>(4 * std::sqrt(workers));
  return std::clamp(n / tiles_across / kMultiple * kMultiple, kMultiple, kLargest);
}

/// The elements of a buffer, which it keeps alive for the nodes that have it.
template <class T>
class Elements {
 public:
  /// Throws Error unless the host can reach them.
  explicit Elements(const Buffer& buffer)
      : buffer_(buffer), data_(buffer.size_bytes() == 0 ? nullptr : buffer.host_span<T>().data()) {}

  explicit operator bool() const { return data_ != nullptr; }
  T& operator[](std::int64_t index) const { return data_[index]; }

 private:
  Buffer buffer_;
  T* data_;
};

/// A checked batch.
template <class T>
class Batch {
 public:
  explicit Batch(const Matrix& matrix) : matrix_(matrix), elements_(matrix.buffer) {}

  host::Tile<T> operator[](std::int64_t index) const {
    return {&elements_[index * matrix_.batch_stride], static_cast<int>(matrix_.rows),
            static_cast<int>(matrix_.columns), static_cast<int>(matrix_.leading_dimension),
            matrix_.order == Order::column_major};
  }

 private:
  Matrix matrix_;
  Elements<T> elements_;
};

/// Several nodes may set one flag. Relaxed, as it is read only after their graph has ended.
void set_flag(const Elements<std::int32_t>& flag) {
  if (flag) {
    std::atomic_ref(flag[0]).store(1, std::memory_order_relaxed);
  }
}

template <class Work>
Node add_node(Graph& graph, Work work) {
  return graph.add_host([work = std::move(work)] {
    const BlasThreads one_thread(1);
    work();
  });
}

/// Builds the steps for one scalar.
template <class T>
class HostSteps {
 public:
  HostSteps(const Device& device, Sequence& steps) : device_(device), steps_(steps) {
    blas<T>();  // Throws now if there is no OpenBLAS.
  }

  void copy(const Copy& copy) const {
    // Lines at a time, so that the entries of a transposed source are used while they are cached.
    constexpr std::int64_t kBand = 32;
    const bool by_columns = strides(copy.to).runs_down() && copy.from.rows > 1;
    const std::int64_t lines = by_columns ? copy.from.columns : copy.from.rows;
    const std::int64_t length = by_columns ? copy.from.rows : copy.from.columns;
    const auto oriented = [&](const View& view) {
      return by_columns ? strides(view).transposed() : strides(view);
    };
    const abi::Strides to = oriented(copy.to);
    const abi::Strides from = oriented(copy.from);
    const Elements<T> target(copy.to.buffer);
    const Elements<T> source(copy.from.buffer);
    const Elements<T> shifts(copy.shifts);
    const Elements<std::int32_t> to_index(copy.to_index);
    const Elements<std::int32_t> from_index(copy.from_index);
    const Elements<std::int32_t> predicate(copy.predicate);
    const std::int64_t width = std::abs(from.column) <= 1 ? length : kBand;
    const std::int64_t bands = divide_up(lines, kBand);
    in_parallel(copy.from.batch * bands, [=, part = copy.part](std::int64_t job) {
      if (predicate && predicate[0] == 0) {
        return;
      }
      const std::int64_t matrix = job / bands;
      const Range band = piece(job % bands, kBand, lines);
      for (std::int64_t left = 0; left < length; left += width) {
        const std::int64_t right = std::min(left + width, length);
        for (std::int64_t line = band.first; line < band.end(); ++line) {
          T* const out = &target[to.at(to_index ? to_index[matrix] : matrix, line, 0)];
          const T* const in = &source[from.at(from_index ? from_index[matrix] : matrix, line, 0)];
          const bool whole = part == abi::Part::whole;
          const std::int64_t first = whole || !by_columns ? left : std::clamp(line, left, right);
          const std::int64_t last = whole || by_columns ? right : std::clamp(line + 1, left, right);
          for (std::int64_t k = first; k < last; ++k) {
            out[k * to.column] = in[k * from.column];
          }
          if (shifts && left <= line && line < right) {
            out[line * to.column] += shifts[matrix];
          }
          for (std::int64_t k = by_columns ? left : last;
               part == abi::Part::lower_and_zeros && k < (by_columns ? first : right); ++k) {
            out[k * to.column] = 0;
          }
        }
      }
    });
  }

  void factor(const Matrix& lower, const Status& status, bool refuse_infinity) const {
    const Batch<T> a(lower);
    const auto factor_tile = [a, refuse_infinity, info = Elements<std::int32_t>(status.info),
                              failed = Elements<std::int32_t>(status.failed)](std::int64_t matrix,
                                                                              Range k) {
      host::factor(a[matrix].part(k, k), k.first, info[matrix], refuse_infinity);
      if (info[matrix] != 0) {
        set_flag(failed);
      }
    };
    if (lower.batch >= device_.workers()) {
      const Range all{0, static_cast<int>(lower.rows)};
      in_parallel(lower.batch, [=](std::int64_t matrix) { factor_tile(matrix, all); });
      return;
    }
    Graph graph = device_.make_graph();
    for (std::int64_t matrix = 0; matrix < lower.batch; ++matrix) {
      add_tiles(graph, a[matrix], [=](Range k) { factor_tile(matrix, k); });
    }
    steps_.run(std::move(graph));
  }

  void solve(const Matrix& lower, System system, const Matrix& x) const {
    // Each group of right-hand sides reads the whole factor, so a group should not be small.
    constexpr std::int64_t kLeastGroup = 32;
    constexpr std::int64_t kLargestGroup = 256;
    const std::int64_t size =
        std::clamp(divide_up(x.batch * x.columns, device_.workers()), kLeastGroup, kLargestGroup);
    const std::int64_t groups = divide_up(x.columns, size);
    in_parallel(x.batch * groups, [=, l = Batch<T>(lower), all = Batch<T>(x)](std::int64_t job) {
      const host::Tile<T> sides = all[job / groups].transposed();
      const host::Tile<T> group = sides.rows_in(piece(job % groups, size, sides.rows));
      if (system != System::l_transposed) {
        host::solve(group, l[job / groups], Triangle::lower);
      }
      if (system != System::l) {
        host::solve(group, l[job / groups].transposed(), Triangle::upper);
      }
    });
  }

  /// As LAPACK does: Y = inverse(L), from Y L = I, and then the upper triangle of Y' Y. Y is in the
  /// result's lower tiles, so those on the diagonal are replaced last.
  void invert(const Matrix& lower, const Matrix& result) const {
    const int n = static_cast<int>(lower.rows);
    const std::int64_t size = tile_size(n, device_.workers());
    const std::int64_t tiles = divide_up(n, size);
    const Batch<T> l(lower);
    const Batch<T> x(result);
    in_parallel(lower.batch * tiles, [=](std::int64_t job) {
      const Range rows = piece(job % tiles, size, n);
      const Range columns{0, rows.end()};
      const host::Tile<T> y = x[job / tiles].part(rows, columns);
      for (int i = 0; i < y.rows; ++i) {
        std::fill_n(&y(i, 0), y.columns, T{0});
        y(i, rows.first + i) = 1;
      }
      host::solve(y, l[job / tiles].part(columns, columns).transposed(), Triangle::upper);
    });
    const auto multiply = [=](const host::Tile<T>& to, std::int64_t matrix, Range i, Range j) {
      const host::Tile<T> y = x[matrix].rows_in({j.first, n - j.first}).transposed();
      host::multiply(to, y.rows_in(i), y.rows_in(j), T{1}, T{0});
    };
    in_parallel(tiles > 1 ? lower.batch * tiles * tiles : 0, [=](std::int64_t job) {
      const std::int64_t matrix = job / tiles / tiles;
      const Range i = piece(job / tiles % tiles, size, n);
      const Range j = piece(job % tiles, size, n);
      if (i.first < j.first) {
        multiply(x[matrix].part(i, j), matrix, i, j);
      }
    });
    in_parallel(lower.batch * tiles, [=](std::int64_t job) {
      const Range k = piece(job % tiles, size, n);
      std::vector<T> entries(k.size * k.size);
      const host::Tile<T> product{entries.data(), k.size, k.size, k.size, false};
      multiply(product, job / tiles, k, k);
      for (int i = 0; i < k.size; ++i) {
        std::copy_n(&product(i, 0), k.size, &x[job / tiles](k.first + i, k.first));
      }
    });
  }

  void make_rotations(const Matrix& lower, const Modification& change) const {
    const Elements<T> solutions(change.p);
    const Elements<abi::Rotation<T>> rotations(change.rotations);
    const Elements<std::int32_t> info(change.status.info);
    const Elements<std::int32_t> failed(change.status.failed);
    const Elements<std::int32_t> any_failed(change.any_failed);
    in_parallel(lower.batch, [=, n = lower.rows](std::int64_t matrix) {
      const T* const p = &solutions[matrix * n];
      double norm = 0;
      std::int32_t bad_pivot = 0;
      for (int j = 0; j < n && bad_pivot == 0; ++j) {
        norm = hypotenuse(norm, p[j]);
        bad_pivot = (change.downdate ? norm < 1 : std::isfinite(norm)) ? 0 : j + 1;
      }
      if (change.first || info[matrix] == 0) {
        info[matrix] = bad_pivot;
      }
      if (bad_pivot != 0) {
        set_flag(any_failed);
        set_flag(failed);
        return;
      }
      double before = change.downdate ? std::sqrt((1 - norm) * (1 + norm)) : 1;
      for (std::int64_t k = 0; k < n; ++k) {
        const std::int64_t j = change.downdate ? n - 1 - k : k;
        const double after = hypotenuse(before, p[j]);
        rotations[matrix * n + j] = abi::Rotation<T>::between(p[j], before, after);
        before = after;
      }
    });
  }

  void rotate_rows(const Matrix& lower, const Modification& change) const {
    // Enough rows at a time to hide the latency of each one's recurrence, and to use whole lines of
    // the cache in a column-major factor.
    const std::int64_t size = lower.order == Order::row_major ? 4 : 256;
    const std::int64_t bands = divide_up(lower.rows, size);
    const Batch<T> l(lower);
    const Elements<T> v(change.v.buffer);
    const Elements<abi::Rotation<T>> rotations(change.rotations);
    const Elements<std::int32_t> any_failed(change.any_failed);
    in_parallel(lower.batch * bands, [=, n = lower.rows](std::int64_t job) {
      if (any_failed[0] != 0) {
        return;
      }
      const std::int64_t matrix = job / bands;
      const host::Tile<T> entries = l[matrix];
      const Range rows = piece(job % bands, size, n);
      std::vector<T> remainders(rows.size);
      for (int i = 0; i < rows.size && !change.downdate; ++i) {
        remainders[i] = v[strides(change.v).at(matrix, rows.first + i, 0)];
      }
      for (int k = 0; k < rows.end(); ++k) {
        const int j = change.downdate ? rows.end() - 1 - k : k;
        const abi::Rotation<T> rotation = rotations[matrix * n + j];
        for (int i = std::max(j, rows.first); i < rows.end(); ++i) {
          entries(i, j) =
              rotation.apply(entries(i, j), remainders[i - rows.first], !change.downdate && i == j);
        }
      }
    });
  }

  void log_determinant(const Matrix& lower, const Buffer& info, const Buffer& result) const {
    in_parallel(lower.batch, [l = Batch<T>(lower), pivots = Elements<std::int32_t>(info),
                              sums = Elements<double>(result)](std::int64_t matrix) {
      const host::Tile<T> entries = l[matrix];
      double sum = 0;
      for (int i = 0; i < entries.rows; ++i) {
        sum += std::log(double{entries(i, i)});
      }
      const bool is_bad = pivots && pivots[matrix] != 0;
      sums[matrix] = is_bad ? std::numeric_limits<double>::quiet_NaN() : 2 * sum;
    });
  }

 private:
  /// Adds a step that calls job(0) to job(count - 1), with a few nodes for each worker.
  template <class Job>
  void in_parallel(std::int64_t count, const Job& job) const {
    if (count == 0) {
      return;
    }
    Graph graph = device_.make_graph();
    const std::int64_t share = divide_up(count, 8 * device_.workers());
    for (std::int64_t first = 0; first < count; first += share) {
      add_node(graph, [=] {
        for (std::int64_t index = first; index < std::min(first + share, count); ++index) {
          job(index);
        }
      });
    }
    steps_.run(std::move(graph));
  }

  /// Right-looking. Each tile takes its updates in a fixed order, so timing changes no bit.
  /// `factor_tile` keeps the matrix alive, and every other node comes before its last call.
  template <class FactorTile>
  void add_tiles(Graph& graph, const host::Tile<T>& a, const FactorTile& factor_tile) const {
    const std::int64_t size = tile_size(a.rows, device_.workers());
    const std::int64_t tiles = divide_up(a.rows, size);
    std::vector<std::optional<Node>> last_writer(tiles * tiles);
    // Makes `work` the next to write the tile (i, j), after the tiles of `rows` in column k.
    const auto place = [&](auto work, std::int64_t i, std::int64_t j, std::int64_t k,
                           std::initializer_list<std::int64_t> rows) {
      const Node node = add_node(graph, std::move(work));
      for (const std::int64_t row : rows) {
        graph.add_edge(*last_writer[row * tiles + k], node);
      }
      if (const auto before = std::exchange(last_writer[i * tiles + j], node)) {
        graph.add_edge(*before, node);
      }
    };
    for (std::int64_t k = 0; k < tiles; ++k) {
      const Range depth = piece(k, size, a.rows);
      place([=] { factor_tile(depth); }, k, k, k, {});
      for (std::int64_t i = k + 1; i < tiles; ++i) {
        const Range rows = piece(i, size, a.rows);
        const host::Tile<T> left = a.part(rows, depth);
        place([=] { host::solve(left, a.part(depth, depth), Triangle::lower); }, i, k, k, {k});
        for (std::int64_t j = k + 1; j < i; ++j) {
          const Range columns = piece(j, size, a.rows);
          place(
              [=] { host::subtract_product(a.part(rows, columns), left, a.part(columns, depth)); },
              i, j, k, {i, j});
        }
        place([=] { host::subtract_square(a.part(rows, rows), left); }, i, i, k, {i});
      }
    }
  }

  const Device& device_;
  Sequence& steps_;
};

class HostEngine final : public Engine {
 public:
  using Engine::Engine;

  void prepare(const Matrix& lower) const override {
    std::ignore = lower.buffer.host_span<std::byte>();
    blas<double>();
  }

  void copy(Sequence& steps, const Copy& copy) const override {
    for_scalar(copy.from.scalar, steps, [&](const auto& host) { host.copy(copy); });
  }

  void factor(Sequence& steps, const View& a, const Matrix& lower, const Status& status,
              const FactorOptions& how) const override {
    bring(steps, lower, a,
          how.clear_other_triangle ? abi::Part::lower_and_zeros : abi::Part::lower);
    for_scalar(lower.scalar, steps,
               [&](const auto& host) { host.factor(lower, status, how.refuse_infinity); });
  }

  void solve(Sequence& steps, const Matrix& lower, System system, const View& b,
             const Matrix& x) const override {
    bring(steps, x, b, abi::Part::whole);
    for_scalar(lower.scalar, steps, [&](const auto& host) { host.solve(lower, system, x); });
  }

  void invert(Sequence& steps, const Matrix& lower, const Matrix& result) const override {
    for_scalar(lower.scalar, steps, [&](const auto& host) { host.invert(lower, result); });
    mirror(steps, result);
  }

  void rotate(Sequence& steps, const Matrix& lower, const Modification& change) const override {
    for_scalar(lower.scalar, steps, [&](const auto& host) {
      host.make_rotations(lower, change);
      host.rotate_rows(lower, change);
    });
  }

  void log_determinant(Sequence& steps, const Matrix& lower, const Buffer& info,
                       const Buffer& result) const override {
    for_scalar(lower.scalar, steps,
               [&](const auto& host) { host.log_determinant(lower, info, result); });
  }

 private:
  template <class Use>
  void for_scalar(Scalar scalar, Sequence& steps, const Use& use) const {
    if (scalar == Scalar::float32) {
      use(HostSteps<float>(device(), steps));
    } else {
      use(HostSteps<double>(device(), steps));
    }
  }
};

}  // namespace

std::unique_ptr<Engine> make_host_engine(const Device& device) {
  return std::make_unique<HostEngine>(device);
}

}  // namespace ringlane::linalg::detail
