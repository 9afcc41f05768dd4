// The Cholesky factorisation on an OpenCL device: the kernels of device/tiled.cl, as graphs.
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "embedded/linalg_tiled_cl.hpp"
#include "linalg/engine.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg::detail {
namespace {

// With these, a work-group has at most 256 work-items and 25 KiB of local memory.
constexpr int kTriangleWidth = 32;  // The most columns that are factored or solved at once.
constexpr int kProductSide = 64;    // The rows, and the columns, that a work-group updates.
constexpr int kProductThreads = kProductSide / 4 * (kProductSide / 4);

static_assert(sizeof(abi::Strides) == 4 * sizeof(std::int64_t), "the kernels take it as a long4");

/// X L' = B, for each matrix of a batch. X takes the place of B.
struct TriangularSystem {
  abi::Strides l;
  Buffer x_buffer;
  abi::Strides x;
  std::int64_t rows;  ///< Of X.
  bool is_factor;     ///< X is L, whose triangles on the diagonal are factored along the way.
};

/// Makes the node that was added last follow the one before it.
void chain(Graph& graph, Node last) {
  if (last.index > 0) {
    graph.add_edge({last.index - 1}, last);
  }
}

template <class T>
void sum_logarithms(const Buffer& diagonals, const Buffer& info, const Buffer& result) {
  std::vector<T> entries(diagonals.size_bytes() / sizeof(T));
  std::vector<std::int32_t> bad_pivots(info.size_bytes() / sizeof(std::int32_t));
  diagonals.download(std::span{entries});
  info.download(std::span{bad_pivots});
  std::vector<double> sums;
  for (const std::int32_t bad_pivot : bad_pivots) {
    const std::size_t n = entries.size() / bad_pivots.size();
    double sum = 0;
    for (const double entry : std::span{entries}.subspan(sums.size() * n, n)) {
      sum += std::log(entry);
    }
    sums.push_back(bad_pivot == 0 ? 2 * sum : std::numeric_limits<double>::quiet_NaN());
  }
  result.upload(std::span{sums});
}

class TiledEngine final : public Engine {
 public:
  TiledEngine(const Device& device, const Matrix& lower)
      : Engine(device, lower), factor_(device.make_graph()) {
    if (is_empty(lower)) {
      return;
    }
    program_ = device.compile(embedded::linalg_tiled_cl(),
                              {.name = "tiled.cl",
                               .defines = {{"FLOAT64", lower.scalar == Scalar::float64 ? "1" : "0"},
                                           {"WIDTH", std::to_string(kTriangleWidth)},
                                           {"SIDE", std::to_string(kProductSide)}}});
    const abi::Strides l = strides(lower);
    add_columns(factor_, {l, lower.buffer, l, lower.rows, true}, 0, lower.rows);
  }

  Task factor(const Queue& queue, const TaskOptions& options) const override {
    return queue.submit(factor_, options);
  }

  /// L' X = Y is a lower triangular system too, once its rows and columns are reversed.
  Task solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const override {
    const std::int64_t n = b.rows;
    const abi::Strides l = strides(lower());
    const abi::Strides reversed = upside_down(transposed(upside_down(l, n)), n);
    Graph graph = device().make_graph();
    add_columns(graph, {l, b.buffer, transposed(strides(b)), b.columns, false}, 0, n);
    add_columns(graph,
                {reversed, b.buffer, transposed(upside_down(strides(b), n)), b.columns, false}, 0,
                n);
    return queue.submit(graph, options);
  }

  /// The host takes the logarithms, as the result is a double whether or not the device has them.
  Task log_determinant(const Queue& queue, const Buffer& result,
                       const TaskOptions& options) const override {
    const Matrix& a = lower();
    const Buffer diagonals = device().allocate(a.batch * a.rows * size_of(a.scalar));
    const auto sum = a.scalar == Scalar::float32 ? sum_logarithms<float> : sum_logarithms<double>;
    Graph graph = device().make_graph();
    graph.add(program_.kernel("copy_diagonals"), {a.batch, kProductSide}, a.buffer, strides(a),
              a.rows, diagonals);
    chain(graph, graph.add_host([=, info = info()] { sum(diagonals, info, result); }));
    return queue.submit(graph, options);
  }

 private:
  /// Solves for columns [first, last) of X by halves, so that most of the work is in a few large
  /// products.
  void add_columns(Graph& graph, const TriangularSystem& system, std::int64_t first,
                   std::int64_t last) const {
    // Adds a kernel that works on the rows of X from `top` down.
    const auto add = [&](const char* kernel, std::int64_t top, std::int64_t across, int threads,
                         auto... more) {
      const Dim3 grid{lower().batch * divide_up(system.rows - top, kProductSide), across};
      chain(graph, graph.add(program_.kernel(kernel), {grid, threads}, lower().buffer, system.l,
                             system.x_buffer, system.x, top, system.rows, first, more...));
    };
    if (last - first > kTriangleWidth) {
      const std::int64_t middle =
          first + divide_up(last - first, 2 * kTriangleWidth) * kTriangleWidth;
      add_columns(graph, system, first, middle);
      add("subtract_product", system.is_factor ? middle : 0, divide_up(last - middle, kProductSide),
          kProductThreads, middle, last, system.is_factor);
      add_columns(graph, system, middle, last);
      return;
    }
    if (system.is_factor) {
      chain(graph, graph.add(program_.kernel("factor_tile"), {lower().batch, kTriangleWidth},
                             lower().buffer, system.l, first, last, info()));
    }
    if (const std::int64_t top = system.is_factor ? last : 0; top < system.rows) {
      add("solve_rows", top, 1, kProductSide, last);
    }
  }

  Program program_;
  Graph factor_;
};

}  // namespace

std::unique_ptr<Engine> make_tiled_engine(const Device& device, const Matrix& lower) {
  return std::make_unique<TiledEngine>(device, lower);
}

}  // namespace ringlane::linalg::detail
