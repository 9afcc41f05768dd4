// The Cholesky factorisation on the CPU: a graph of tiles, over single-threaded OpenBLAS.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <ringlane/error.hpp>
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

/// The steps of the factorisation on a batch of lower triangles. To BLAS, a row-major one is the
/// upper triangle of a column-major matrix.
template <class T>
class Steps {
 public:
  Steps(Matrix lower, Buffer info)
      : lower_(std::move(lower)),
        info_(std::move(info)),
        pitch_(static_cast<int>(lower_.leading_dimension)),
        by_columns_(lower_.order == Order::column_major) {}

  /// Factors a diagonal tile. Those of one matrix come in order.
  void factor(std::int64_t matrix, Range k) const {
    host::factor(tile(matrix, k, k), k.first, info(matrix));
  }

  /// Solves the tile (i, k) against the diagonal tile above it.
  void solve_tile(std::int64_t matrix, Range i, Range k) const {
    host::solve(tile(matrix, i, k), tile(matrix, k, k), Triangle::lower);
  }

  /// Subtracts the product of the tiles (i, k) and (j, k) from (i, j).
  void update(std::int64_t matrix, Range i, Range j, Range k) const {
    if (i.first == j.first) {
      host::subtract_square(tile(matrix, i, i), tile(matrix, i, k));
    } else {
      host::subtract_product(tile(matrix, i, j), tile(matrix, i, k), tile(matrix, j, k));
    }
  }

  /// Solves for some columns of `b`. To BLAS, a row-major `b` is transposed, and so on the left.
  void solve(std::int64_t matrix, const Matrix& b, Range sides) const {
    const bool left = b.order == Order::column_major;
    const int n = static_cast<int>(b.rows);
    const int b_pitch = static_cast<int>(b.leading_dimension);
    for (const bool forwards : {true, false}) {
      blas_.trsm(left ? "L" : "R", triangle(), forwards == (left == by_columns_) ? "N" : "T", "N",
                 left ? &n : &sides.size, left ? &sides.size : &n, &host::kOne<T>,
                 tile(matrix, {}, {}).data, &pitch_, entry<T>(b, matrix, 0, sides.first), &b_pitch);
    }
  }

  [[nodiscard]] double log_determinant(std::int64_t matrix) const {
    if (info(matrix) != 0) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    double sum = 0;
    for (std::int64_t i = 0; i < lower_.rows; ++i) {
      sum += std::log(double{diagonal(matrix, i)});
    }
    return 2 * sum;
  }

 private:
  [[nodiscard]] const char* triangle() const { return by_columns_ ? "L" : "U"; }
  [[nodiscard]] host::Tile<T> tile(std::int64_t matrix, Range rows, Range columns) const {
    return {entry<T>(lower_, matrix, rows.first, columns.first), rows.size, columns.size, pitch_,
            by_columns_};
  }
  [[nodiscard]] T diagonal(std::int64_t matrix, std::int64_t i) const {
    return *entry<T>(lower_, matrix, i, i);
  }
  [[nodiscard]] std::int32_t& info(std::int64_t matrix) const {
    return static_cast<std::int32_t*>(info_.data())[matrix];
  }

  const Blas<T>& blas_ = blas<T>();
  Matrix lower_;
  Buffer info_;
  int pitch_;
  bool by_columns_;
};

/// BLAS packs each operand before it multiplies, which large tiles amortise; small ones give more
/// workers something to do.
std::int64_t tile_size(std::int64_t n, std::int64_t workers) {
  constexpr std::int64_t kMultiple = 128;
  constexpr std::int64_t kLargest = 512;
  const auto tiles_across = static_cast<std::int64_t>(4 * std::sqrt(workers));
  return std::clamp(n / tiles_across / kMultiple * kMultiple, kMultiple, kLargest);
}

void check_reachable(const Buffer& buffer) { static_cast<void>(buffer.host_span<std::byte>()); }

template <class T>
class HostEngine final : public Engine {
 public:
  HostEngine(const Device& device, const Matrix& lower)
      : Engine(device, lower),
        steps_(std::make_shared<Steps<T>>(lower, info())),
        factor_(device.make_graph()) {
    if (is_empty(lower)) {
      return;
    }
    check_reachable(lower.buffer);
    if (lower.batch < device.workers()) {
      for (std::int64_t matrix = 0; matrix < lower.batch; ++matrix) {
        add_tiles(matrix);
      }
      return;
    }
    const Range all{0, static_cast<int>(lower.rows)};
    share_out(factor_, lower.batch,
              [=](const Steps<T>& steps, std::int64_t matrix) { steps.factor(matrix, all); });
  }

  Task factor(const Queue& queue, const TaskOptions& options) const override {
    return queue.submit(factor_, options);
  }

  Task solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const override {
    // Each group of right-hand sides reads the whole factor.
    constexpr std::int64_t kGroup = 128;
    check_reachable(b.buffer);
    const std::int64_t groups = divide_up(b.columns, kGroup);
    Graph graph = device().make_graph();
    share_out(graph, b.batch * groups, [=](const Steps<T>& steps, std::int64_t job) {
      steps.solve(job / groups, b, piece(job % groups, kGroup, b.columns));
    });
    return queue.submit(graph, options);
  }

  Task log_determinant(const Queue& queue, const Buffer& result,
                       const TaskOptions& options) const override {
    check_reachable(result);
    Graph graph = device().make_graph();
    share_out(graph, lower().batch, [=](const Steps<T>& steps, std::int64_t matrix) {
      static_cast<double*>(result.data())[matrix] = steps.log_determinant(matrix);
    });
    return queue.submit(graph, options);
  }

 private:
  template <class Work>
  Node add(Graph& graph, Work work) const {
    return graph.add_host([steps = steps_, work = std::move(work)] {
      const BlasThreads one_thread(1);
      work(*steps);
    });
  }

  /// Adds nodes that call job(steps, 0) to job(steps, count - 1), a few nodes for each worker.
  template <class Job>
  void share_out(Graph& graph, std::int64_t count, const Job& job) const {
    const std::int64_t share = divide_up(count, 4 * device().workers());
    for (std::int64_t first = 0; first < count; first += share) {
      add(graph, [=](const Steps<T>& steps) {
        for (std::int64_t index = first; index < std::min(first + share, count); ++index) {
          job(steps, index);
        }
      });
    }
  }

  /// Right-looking. Each tile takes its updates in a fixed order, so timing changes no bit.
  void add_tiles(std::int64_t matrix) {
    const std::int64_t n = lower().rows;
    const std::int64_t size = tile_size(n, device().workers());
    const std::int64_t tiles = divide_up(n, size);
    std::vector<std::optional<Node>> last_writer(tiles * tiles);
    // Makes `node` the next to write the tile (i, j), after the tiles of `rows` in column k.
    const auto place = [&](Node node, std::int64_t i, std::int64_t j, std::int64_t k,
                           std::initializer_list<std::int64_t> rows) {
      for (const std::int64_t row : rows) {
        factor_.add_edge(*last_writer[row * tiles + k], node);
      }
      if (const auto before = std::exchange(last_writer[i * tiles + j], node)) {
        factor_.add_edge(*before, node);
      }
    };
    for (std::int64_t k = 0; k < tiles; ++k) {
      const Range depth = piece(k, size, n);
      place(add(factor_, [=](const Steps<T>& steps) { steps.factor(matrix, depth); }), k, k, k, {});
      for (std::int64_t i = k + 1; i < tiles; ++i) {
        const Range rows = piece(i, size, n);
        const auto solve = [=](const Steps<T>& steps) { steps.solve_tile(matrix, rows, depth); };
        place(add(factor_, solve), i, k, k, {k});
        for (std::int64_t j = k + 1; j <= i; ++j) {
          const Range columns = piece(j, size, n);
          const auto update = [=](const Steps<T>& steps) {
            steps.update(matrix, rows, columns, depth);
          };
          place(add(factor_, update), i, j, k, {i, j});
        }
      }
    }
  }

  std::shared_ptr<const Steps<T>> steps_;  // Shared with the nodes, which may outlive this.
  Graph factor_;
};

}  // namespace

std::unique_ptr<Engine> make_host_engine(const Device& device, const Matrix& lower) {
  if (lower.scalar == Scalar::float32) {
    return std::make_unique<HostEngine<float>>(device, lower);
  }
  return std::make_unique<HostEngine<double>>(device, lower);
}

}  // namespace ringlane::linalg::detail
