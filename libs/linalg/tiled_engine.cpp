// Linear algebra on an OpenCL device: the kernels of device/tiled.cl, as graphs.
#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <ringlane/error.hpp>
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
  const Matrix& lower;
  abi::Strides l;
  Buffer x_buffer;
  abi::Strides x;
  std::int64_t rows;  ///< Of X.
  /// Set if X is L, whose triangles on the diagonal are factored along the way.
  const Status* status = nullptr;
  bool refuse_infinity = false;
};

/// Makes the node that was added last follow the one before it.
void chain(Graph& graph, Node last) {
  if (last.index > 0) {
    graph.add_edge({last.index - 1}, last);
  }
}

template <class T>
void sum_logarithms(const Matrix& diagonals, const Buffer& info, const Buffer& result) {
  const std::size_t n = diagonals.rows;
  std::vector<T> entries(diagonals.batch * n);
  std::vector<std::int32_t> bad_pivots(diagonals.batch);
  diagonals.buffer.download(std::span{entries});
  if (info.size_bytes() != 0) {
    info.download(std::span{bad_pivots});
  }
  std::vector<double> sums;
  for (const std::int32_t bad_pivot : bad_pivots) {
    double sum = 0;
    for (const double entry : std::span{entries}.subspan(sums.size() * n, n)) {
      sum += std::log(entry);
    }
    sums.push_back(bad_pivot == 0 ? 2 * sum : std::numeric_limits<double>::quiet_NaN());
  }
  result.upload(std::span{sums});
}

/// A batch of identity matrices, whose rows are windows on one vector.
template <class T>
View identities(const Device& device, const Matrix& like) {
  std::vector<T> entries(2 * like.rows - 1);
  entries[like.rows - 1] = 1;
  return {.buffer = device.upload(std::span{entries}),
          .scalar = like.scalar,
          .rows = like.rows,
          .columns = like.rows,
          .batch = like.batch,
          .row_stride = -1,
          .column_stride = 1,
          .offset = like.rows - 1};
}

class TiledEngine final : public Engine {
 public:
  using Engine::Engine;

  void prepare(const Matrix& lower) const override { std::ignore = program(lower.scalar); }

  void copy(Sequence& steps, const Copy& copy) const override {
    const View& from = copy.from;
    steps.launch(program(from.scalar).kernel("copy_matrices"),
                 {from.batch * from.rows, kProductSide}, copy.to.buffer, strides(copy.to),
                 from.buffer, strides(from), from.rows, from.columns, copy.part, copy.to_index,
                 copy.from_index, copy.shifts);
  }

  void factor(Sequence& steps, const View& a, const Matrix& lower, const Status& status,
              const FactorOptions& how) const override {
    bring(steps, lower, a,
          how.clear_other_triangle ? abi::Part::lower_and_zeros : abi::Part::lower);
    const abi::Strides l = strides(lower);
    Graph graph = device().make_graph();
    add_columns(graph, {lower, l, lower.buffer, l, lower.rows, &status, how.refuse_infinity}, 0,
                lower.rows);
    steps.run(std::move(graph));
  }

  /// L' X = Y is a lower triangular system too, once its rows and columns are reversed.
  void solve(Sequence& steps, const Matrix& lower, System system, const View& b,
             const Matrix& x) const override {
    bring(steps, x, b, abi::Part::whole);
    const std::int64_t n = x.rows;
    const abi::Strides l = strides(lower);
    Graph graph = device().make_graph();
    if (system != System::l_transposed) {
      add_columns(graph, {lower, l, x.buffer, strides(x).transposed(), x.columns}, 0, n);
    }
    if (system != System::l) {
      const abi::Strides reversed = strides(x).upside_down(n).transposed();
      add_columns(graph, {lower, l.transposed().reversed(n), x.buffer, reversed, x.columns}, 0, n);
    }
    steps.run(std::move(graph));
  }

  void invert(Sequence& steps, const Matrix& lower, const Matrix& result) const override {
    const auto make = lower.scalar == Scalar::float32 ? identities<float> : identities<double>;
    solve(steps, lower, System::a, make(device(), lower), result);
  }

  void rotate(Sequence& /*steps*/, const Matrix& /*lower*/,
              const Modification& /*change*/) const override {
    throw Error(ErrorCode::unsupported,
                fmt::format("Cholesky: an update or a downdate needs Capabilities::cuda_source, "
                            "which {} lacks; factor the changed matrix again",
                            device().info().id));
  }

  /// The host takes the logarithms, as the result is a double whether or not the device has them.
  void log_determinant(Sequence& steps, const Matrix& lower, const Buffer& info,
                       const Buffer& result) const override {
    const View entries = diagonals_of(view_of(lower));
    const Matrix diagonals = allocate_like(device(), entries, lower.batch);
    copy(steps, {.to = view_of(diagonals), .from = entries});
    const auto sum =
        lower.scalar == Scalar::float32 ? sum_logarithms<float> : sum_logarithms<double>;
    Graph graph = device().make_graph();
    graph.add_host([=] { sum(diagonals, info, result); });
    steps.run(std::move(graph));
  }

 private:
  [[nodiscard]] const Program& program(Scalar scalar) const {
    const std::scoped_lock lock(mutex_);
    if (!programs_.contains(scalar)) {
      const CompileOptions options{.name = "tiled.cl",
                                   .defines = {{"FLOAT64", scalar == Scalar::float64 ? "1" : "0"},
                                               {"WIDTH", std::to_string(kTriangleWidth)},
                                               {"SIDE", std::to_string(kProductSide)}}};
      programs_.emplace(scalar, device().compile(embedded::linalg_tiled_cl(), options));
    }
    return programs_.at(scalar);
  }

  /// Solves for columns [first, last) of X by halves, so that most of the work is in a few large
  /// products.
  void add_columns(Graph& graph, const TriangularSystem& system, std::int64_t first,
                   std::int64_t last) const {
    const Matrix& lower = system.lower;
    const Program& kernels = program(lower.scalar);
    const bool is_factor = system.status != nullptr;
    // Adds a kernel that works on the rows of X from `top` down.
    const auto add = [&](const char* kernel, std::int64_t top, std::int64_t across, int threads,
                         auto... more) {
      const Dim3 grid{lower.batch * divide_up(system.rows - top, kProductSide), across};
      chain(graph, graph.add(kernels.kernel(kernel), {grid, threads}, lower.buffer, system.l,
                             system.x_buffer, system.x, top, system.rows, first, more...));
    };
    if (last - first > kTriangleWidth) {
      const std::int64_t middle =
          first + divide_up(last - first, 2 * kTriangleWidth) * kTriangleWidth;
      add_columns(graph, system, first, middle);
      add("subtract_product", is_factor ? middle : 0, divide_up(last - middle, kProductSide),
          kProductThreads, middle, last, is_factor);
      add_columns(graph, system, middle, last);
      return;
    }
    if (is_factor) {
      chain(graph, graph.add(kernels.kernel("factor_tile"), {lower.batch, kTriangleWidth},
                             lower.buffer, system.l, first, last, system.status->info,
                             system.status->failed, system.refuse_infinity));
    }
    if (const std::int64_t top = is_factor ? last : 0; top < system.rows) {
      add("solve_rows", top, 1, kProductSide, last);
    }
  }

  mutable std::mutex mutex_;
  mutable std::map<Scalar, Program> programs_;
};

}  // namespace

std::unique_ptr<Engine> make_tiled_engine(const Device& device) {
  return std::make_unique<TiledEngine>(device);
}

}  // namespace ringlane::linalg::detail
