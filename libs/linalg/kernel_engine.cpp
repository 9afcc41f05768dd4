// Linear algebra on a CUDA device: which kernels to launch, and how.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "linalg/engine.hpp"
#include "linalg/kernels.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg::detail {
namespace {

constexpr std::int64_t kMaxGridHeight = 65'535;

/// Whether every row or column starts at a multiple of 16 bytes.
bool is_aligned(const Matrix& matrix) {
  constexpr std::size_t kVectorBytes = 16;
  const std::size_t step = matrix.leading_dimension | (matrix.batch > 1 ? matrix.batch_stride : 0);
  const auto start = std::bit_cast<std::uintptr_t>(matrix.buffer.data());
  return (start | step * size_of(matrix.scalar)) % kVectorBytes == 0;
}

std::int64_t count_words(const Buffer& counters) {
  return static_cast<std::int64_t>(counters.size_bytes() / sizeof(std::uint64_t));
}

/// A power of two from `least` to `most`, that is `wanted` or more if it can be.
int threads_for(std::int64_t wanted, int least, int most) {
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(wanted, least, most)));
}

/// The kernels of small.cu for one size of a group of lanes.
struct SmallKernels {
  int order;
  std::string_view factor;
  std::string_view solve;
  std::string_view invert;

  static const SmallKernels& holding(std::int64_t n) {
    static constexpr std::array<SmallKernels, 4> kAll{{
        {4, "factor_small_4", "solve_small_4", "invert_small_4"},
        {8, "factor_small_8", "solve_small_8", "invert_small_8"},
        {16, "factor_small_16", "solve_small_16", "invert_small_16"},
        {32, "factor_small_32", "solve_small_32", "invert_small_32"},
    }};
    return *std::ranges::find_if(kAll, [&](const SmallKernels& each) { return each.order >= n; });
  }

  [[nodiscard]] Launch launch(std::int64_t groups) const {
    return launched(divide_up(groups, abi::kSmallThreads / order), abi::kSmallThreads);
  }
};

abi::Solve describe_solve(const Matrix& lower, System system, const abi::Strides& b,
                          const Matrix& x) {
  return {.l = strides(lower),
          .b = b,
          .x = strides(x),
          .batch = x.batch,
          .counter_words = 0,
          .n = static_cast<int>(x.rows),
          .right_hand_sides = static_cast<int>(x.columns),
          .forward = system != System::l_transposed,
          .backward = system != System::l,
          .aligned = is_aligned(lower) && is_aligned(x),
          .identity = false};
}

class KernelEngine final : public Engine {
 public:
  KernelEngine(const Device& device, const KernelChoices& choices)
      : Engine(device),
        kernels_(Kernels::of(device)),
        choices_(choices),
        gpu_(this->device().info()),
        has_wgmma_(has_wgmma(device)),
        // At least the kernels' kDefaultStages.
        stages_(4 * abi::kTile * abi::kStageBytesPerRow <= gpu_.max_shared_bytes ? 4 : 3) {}

  void prepare(const Matrix& lower) const override {
    kernels_->load({Source::support, lower.scalar});
    if (lower.rows <= abi::kSmallOrder) {
      kernels_->load({Source::small, lower.scalar});
      return;
    }
    kernels_->load({Source::factor, lower.scalar, lower.order});
    kernels_->load({Source::solve, lower.scalar});
    kernels_->load({Source::vector, lower.scalar});
    if (uses_wgmma(lower) && lower.rows > panels_for(lower).last_width) {
      kernels_->load({Source::wgmma, lower.scalar});
    }
  }

  void copy(Sequence& steps, const Copy& copy) const override {
    // A block covers whole sectors both ways, in case the source is transposed.
    constexpr int kMaxWidth = 32;
    constexpr int kEntriesPerThread = 8;
    const View& from = copy.from;
    const abi::Copy arguments{strides(copy.to),
                              strides(from),
                              from.batch,
                              static_cast<int>(from.rows),
                              static_cast<int>(from.columns),
                              copy.part};
    const std::int64_t length = arguments.by_columns() ? from.rows : from.columns;
    const std::int64_t lines = from.batch * (arguments.by_columns() ? from.columns : from.rows);
    const int width = threads_for(length, 1, kMaxWidth);
    const int height = abi::kCopyThreads / width;
    const Dim3 grid{divide_up(lines, height),
                    std::min(divide_up(length, width * kEntriesPerThread), kMaxGridHeight)};
    steps.launch(kernel(Source::support, from.scalar, "copy_matrices"),
                 launched(grid, {width, height}), copy.to.buffer, from.buffer, arguments,
                 copy.to_index, copy.from_index, copy.shifts, copy.predicate);
  }

  void factor(Sequence& steps, const View& a, const Matrix& lower, const Status& status,
              const FactorOptions& how) const override {
    const int n = static_cast<int>(lower.rows);
    abi::Panel panel{.source = strides(a),
                     .target = strides(lower),
                     .batch = lower.batch,
                     .counter_words = 0,
                     .n = n,
                     .first = 0,
                     .width = n,
                     .aligned = is_aligned(lower),
                     .clear_other_triangle = how.clear_other_triangle,
                     .refuse_infinity = how.refuse_infinity};
    if (n <= abi::kSmallOrder) {
      const SmallKernels& small = SmallKernels::holding(n);
      steps.launch(kernel(Source::small, lower.scalar, small.factor), small.launch(lower.batch),
                   a.buffer, lower.buffer, status.info, status.failed, panel);
      return;
    }
    const Panels panels = panels_for(lower);
    // The first panel and its update read all of the source, and the others work in place.
    for (Buffer source = a.buffer; panel.first < n; panel.first += panel.width) {
      const bool is_last = n - panel.first <= panels.last_width;
      panel.width = is_last ? n - panel.first : panels.width;
      factor_panel(steps, source, lower, status, panel);
      if (!is_last) {
        update_trailing(steps, source, lower, panel);
      }
      source = lower.buffer;
      panel.source = panel.target;
    }
  }

  void solve(Sequence& steps, const Matrix& lower, System system, const View& b,
             const Matrix& x) const override {
    const abi::Solve solve = describe_solve(lower, system, strides(b), x);
    if (solve.n <= abi::kSmallOrder) {
      const SmallKernels& small = SmallKernels::holding(solve.n);
      steps.launch(kernel(Source::small, x.scalar, small.solve),
                   small.launch(x.batch * divide_up(x.columns, small.order)), lower.buffer,
                   b.buffer, x.buffer, solve);
      return;
    }
    const Solver solver = choices_.solver.value_or(solver_for(solve));
    if (solver == Solver::warps && solve.n <= abi::kWarpOrder) {
      steps.launch(
          kernel(Source::vector, x.scalar, "solve_by_warps"),
          launched(divide_up(x.batch * x.columns, abi::kSmallThreads / 32), abi::kSmallThreads),
          lower.buffer, b.buffer, x.buffer, solve);
    } else if (solver == Solver::vectors) {
      solve_vectors(steps, lower, b.buffer, x.buffer, solve);
    } else {
      solve_tiles(steps, lower, b.buffer, x.buffer, solve);
    }
  }

  /// As LAPACK does: Y = inverse(L), from Y L = I, and then Y' Y.
  void invert(Sequence& steps, const Matrix& lower, const Matrix& result) const override {
    abi::Solve product = describe_solve(lower, System::a, {}, result);
    if (product.n <= abi::kSmallOrder) {
      const SmallKernels& small = SmallKernels::holding(product.n);
      steps.launch(kernel(Source::small, lower.scalar, small.invert), small.launch(lower.batch),
                   lower.buffer, result.buffer, product);
      return;
    }
    abi::Solve solve = describe_solve(lower, System::l_transposed, {}, transposed(result));
    solve.identity = true;
    solve_tiles(steps, lower, result.buffer, result.buffer, solve);

    product.aligned = is_aligned(result);
    const auto multiply = [&](std::int64_t tiles, int on_diagonal) {
      steps.launch(kernel(Source::solve, lower.scalar, "multiply_inverse"),
                   launched(lower.batch * tiles, abi::kTileThreads, pipeline_bytes(abi::kTile)),
                   result.buffer, product, on_diagonal);
    };
    if (product.tiles() > 1) {
      multiply(std::int64_t{product.tiles()} * product.tiles(), 0);
    }
    multiply(product.tiles(), 1);
    mirror(steps, result);
  }

  void rotate(Sequence& steps, const Matrix& lower, const Modification& change) const override {
    const abi::Modification arguments{strides(lower),  strides(change.v),
                                      lower.batch,     static_cast<int>(lower.rows),
                                      change.downdate, change.first};
    steps.launch(kernel(Source::support, lower.scalar, "make_rotations"), scan_launch(lower),
                 change.p, change.rotations, change.status.info, change.any_failed,
                 change.status.failed, arguments);
    steps.launch(kernel(Source::support, lower.scalar, "rotate_rows"),
                 launched(lower.batch * divide_up(lower.rows, abi::kRotateRows),
                          threads_for(lower.rows, 32, abi::kRotateThreads)),
                 lower.buffer, change.v.buffer, change.rotations, change.any_failed, arguments);
  }

  void log_determinant(Sequence& steps, const Matrix& lower, const Buffer& info,
                       const Buffer& result) const override {
    steps.launch(kernel(Source::support, lower.scalar, "log_determinant"), scan_launch(lower),
                 lower.buffer, strides(lower), static_cast<int>(lower.rows), info, result);
  }

 private:
  [[nodiscard]] const Kernel& kernel(Source source, Scalar scalar, std::string_view name,
                                     Order order = Order::row_major) const {
    return kernels_->get({source, scalar, order}, name);
  }

  [[nodiscard]] std::size_t pipeline_bytes(int rows) const {
    return stages_ * rows * abi::kStageBytesPerRow;
  }

  /// For a kernel whose blocks draw tickets.
  [[nodiscard]] std::int64_t blocks_for(std::int64_t tickets, int blocks_per_unit) const {
    return std::min(tickets, std::int64_t{blocks_per_unit} * gpu_.compute_units);
  }

  /// For a kernel that has a block for each matrix, and scans its rows.
  static Launch scan_launch(const Matrix& lower) {
    constexpr int kRowsPerThread = 4;
    const int threads = threads_for(lower.rows / kRowsPerThread, 32, abi::kMaxScanThreads);
    return launched(lower.batch, threads, threads * sizeof(double));
  }

  [[nodiscard]] bool uses_wgmma(const Matrix& lower) const {
    return has_wgmma_ && lower.scalar == Scalar::float32;
  }

  [[nodiscard]] Panels panels_for(const Matrix& lower) const {
    const int n = static_cast<int>(lower.rows);
    if (lower.batch > kMaxGridHeight ||
        pipeline_bytes(abi::kTrailingTile) > gpu_.max_shared_bytes) {
      return {n, n};
    }
    if (choices_.panels) {
      return *choices_.panels;
    }
    if (uses_wgmma(lower)) {
      // Panels pay once there is enough work to keep every multiprocessor busy between them.
      return {.last_width = lower.batch == 1  ? 3072
                            : lower.batch < 8 ? 2048
                                              : 1024,
              .width = lower.batch < 4 ? 1024 : 512};
    }
    // Above this order, the small tiles of factor_panel wait for memory.
    return {.last_width = 8192, .width = 2048};
  }

  void factor_panel(Sequence& steps, const Buffer& source, const Matrix& lower,
                    const Status& status, abi::Panel panel) const {
    const std::int64_t tiles = panel.tiles();
    // How many tiles of one column there are for each multiprocessor. With few, the chain of pivots
    // sets the time. The limits were measured on Hopper.
    const double load = static_cast<double>(tiles) / panel.tile_columns() / gpu_.compute_units;
    std::string_view name = "factor_batch";
    std::int64_t blocks = blocks_for(tiles, 2);
    std::size_t shared_bytes = pipeline_bytes(abi::kTile);
    std::int64_t words = abi::kCounterWords;
    if (panel.tile_rows() > 1) {  // Matrices of one tile wait for nothing.
      words += abi::kCounterWords * panel.tile_rows() * panel.batch;
    }
    if (panel.tile_rows() > 1 && (load <= 1.5 || panel.batch == 1)) {
      name = "factor_few";
      const auto tile_bytes = std::int64_t(abi::kTile * abi::kTile * size_of(lower.scalar));
      words += panel.batch * (1 + panel.tile_columns()) * abi::channel_words(tile_bytes);
      if (load <= 0.6 && tiles <= 12 * gpu_.compute_units) {
        // A second block on a multiprocessor would slow the chain.
        blocks = blocks_for(tiles, 1);
        shared_bytes = std::max(shared_bytes, gpu_.max_shared_bytes / 8 * 5);  // Two do not fit.
      }
    } else if (load >= 4 && panel.tile_columns() <= 4 && panel.aligned &&
               lower.scalar == Scalar::float32) {
      name = "factor_short_batch";
      blocks = blocks_for(tiles, 3);
      shared_bytes = 3 * abi::kTile * abi::kStageBytesPerRow;
    }
    const Buffer& counters = steps.counters(words);
    panel.counter_words = count_words(counters);
    steps.launch(kernel(Source::factor, lower.scalar, name, lower.order),
                 launched(blocks, abi::kTileThreads, shared_bytes), source, lower.buffer, counters,
                 status.info, status.failed, panel);
  }

  void update_trailing(Sequence& steps, const Buffer& source, const Matrix& lower,
                       const abi::Panel& panel) const {
    const std::int64_t side = panel.trailing_tiles();
    if (!uses_wgmma(lower)) {
      const Dim3 grid{side * abi::kTrailingBand, divide_up(side, abi::kTrailingBand), panel.batch};
      steps.launch(kernel(Source::factor, lower.scalar, "update_trailing", lower.order),
                   launched(grid, abi::kTrailingThreads, pipeline_bytes(abi::kTrailingTile)),
                   source, lower.buffer, panel);
      return;
    }
    const std::size_t rows = side * abi::kTrailingTile;
    const std::size_t slabs = panel.width / abi::kSplitDepth;
    const auto [lines, scales] =
        carve(std::array<std::size_t, 2>{panel.batch * rows * slabs * abi::kSplitLineBytes,
                                         panel.batch * rows * sizeof(float)},
              [&](std::size_t size_bytes) { return steps.scratch(size_bytes); });
    steps.launch(kernel(Source::wgmma, lower.scalar, "split_panel"),
                 launched({rows / abi::kSplitRows, panel.batch}, abi::kSplitThreads), lower.buffer,
                 lines, scales, panel);
    steps.launch(kernel(Source::wgmma, lower.scalar, "update_split"),
                 launched(blocks_for(panel.batch * side * (side + 1) / 2, 1), abi::kWgmmaThreads,
                          abi::kWgmmaSharedBytes),
                 source, lower.buffer, lines, scales, panel);
  }

  /// The limits were measured on Hopper.
  [[nodiscard]] Solver solver_for(const abi::Solve& solve) const {
    const std::int64_t systems = solve.batch * solve.right_hand_sides;
    const bool has_few_sides = solve.right_hand_sides <= std::max(2, 3 * abi::kTile / solve.n);
    if (solve.n <= abi::kWarpOrder && has_few_sides && systems > 4 * gpu_.compute_units) {
      return Solver::warps;
    }
    // A step of solve_vectors takes a third as long as one of solve_tiles, but it reads the factor
    // once for each right-hand side. It wins while that work fits into the time of the longer
    // steps.
    constexpr std::int64_t kTicketInTiles = 5;  // What a ticket costs, besides its tiles.
    constexpr std::int64_t kTilesPerLongStep = 18;
    const bool fits =
        systems * (solve.tiles() + kTicketInTiles) <= kTilesPerLongStep * gpu_.compute_units;
    return fits || solve.right_hand_sides <= 2 ? Solver::vectors : Solver::tiles;
  }

  void solve_vectors(Sequence& steps, const Matrix& lower, const Buffer& b, const Buffer& x,
                     abi::Solve solve) const {
    const std::int64_t tickets =
        solve.batch * solve.right_hand_sides * solve.passes() * solve.tiles();
    const auto slot_bytes = static_cast<std::int64_t>(abi::kTile * size_of(lower.scalar));
    const Buffer& counters =
        steps.counters(abi::kCounterWords + tickets * abi::channel_words(slot_bytes));
    solve.counter_words = count_words(counters);
    steps.launch(kernel(Source::vector, lower.scalar, "solve_vectors"),
                 launched(blocks_for(tickets, 2), abi::kVectorThreads), lower.buffer, b, x,
                 counters, solve);
  }

  void solve_tiles(Sequence& steps, const Matrix& lower, const Buffer& b, const Buffer& x,
                   abi::Solve solve) const {
    const std::int64_t chains = solve.batch * divide_up(solve.right_hand_sides, abi::kTile);
    const Buffer& counters = steps.counters(abi::kCounterWords * (1 + chains));
    solve.counter_words = count_words(counters);
    steps.launch(kernel(Source::solve, lower.scalar, "solve_tiles"),
                 launched(blocks_for(chains * solve.passes() * solve.tiles(), 2), abi::kTileThreads,
                          pipeline_bytes(abi::kTile)),
                 lower.buffer, b, x, counters, solve);
  }

  std::shared_ptr<Kernels> kernels_;
  KernelChoices choices_;
  const DeviceInfo& gpu_;
  bool has_wgmma_;
  std::size_t stages_;
};

}  // namespace

std::unique_ptr<Engine> make_kernel_engine(const Device& device, const KernelChoices& choices) {
  return std::make_unique<KernelEngine>(device, choices);
}

}  // namespace ringlane::linalg::detail
