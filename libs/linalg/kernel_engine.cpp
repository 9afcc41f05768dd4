// The Cholesky factorisation on a CUDA device: which kernels to launch, and how.
#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "linalg/engine.hpp"
#include "linalg/kernels.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg::detail {
namespace {

using Counter = std::uint64_t;

/// Submits launches that run one after another, and together act as one task with `options`. A
/// graph would keep the resident executor awake, on multiprocessors that these launches can use.
class Sequence {
 public:
  Sequence(const Queue& queue, const TaskOptions& options, std::int64_t length)
      : queue_(queue), options_(options), length_(length) {}

  template <class... Args>
  void add(const Kernel& kernel, const Launch& launch, const Args&... arguments) {
    const bool is_first = submitted_++ == 0;
    const bool is_last = submitted_ == length_;
    TaskOptions own = is_first || is_last ? options_ : TaskOptions{.label = options_.label};
    if (!is_last) {
      own.updates.clear();
    }
    if (!is_first) {
      own.waits.clear();
      // An ordered queue keeps the order itself, but may forget a failure that someone has seen.
      own.after = {queue_.options().ordered ? (is_last ? first_ : Task{}) : last_};
    }
    last_ = queue_.submit(own, kernel, launch, arguments...);
    if (is_first) {
      first_ = last_;
    }
  }

  [[nodiscard]] const Task& last() const { return last_; }

 private:
  const Queue& queue_;
  const TaskOptions& options_;
  std::int64_t length_;
  std::int64_t submitted_ = 0;
  Task first_;
  Task last_;
};

/// Whether every row or column starts at a multiple of 16 bytes.
bool is_aligned(const Matrix& matrix) {
  constexpr std::size_t kVectorBytes = 16;
  const std::size_t step = matrix.leading_dimension | (matrix.batch > 1 ? matrix.batch_stride : 0);
  const auto start = std::bit_cast<std::uintptr_t>(matrix.buffer.data());
  return (start | step * size_of(matrix.scalar)) % kVectorBytes == 0;
}

class KernelEngine final : public Engine {
 public:
  KernelEngine(const Device& device, const Matrix& lower, const Panels& panels)
      : Engine(device, lower), n_(static_cast<int>(lower.rows)) {
    if (is_empty(lower)) {
      return;
    }
    // Matrices of a few tiles mostly wait for memory, and floats leave registers for a third block.
    blocks_per_unit_ =
        lower.scalar == Scalar::float32 && lower.batch > 1 && n_ <= 4 * abi::kTile ? 3 : 2;
    // Four stages hold a whole tile of doubles. Three fit the 64 KiB of the smallest GPUs.
    const std::size_t shared_bytes = device.info().max_shared_bytes;
    stages_ = blocks_per_unit_ * 4 * abi::kTile * abi::kStageBytesPerRow <= shared_bytes ? 4 : 3;
    solver_ = compile_kernels(device, Source::solve, lower.scalar);
    if (n_ <= abi::kSmallOrder) {
      factor_ = compile(Source::small).kernel("factor_small");
      return;
    }
    factor_ = compile(Source::factor).kernel("factor_panel");
    int first = 0;
    if (n_ > panels.last_width && pipeline_bytes(abi::kTrailingTile) <= shared_bytes) {
      update_trailing_ = compile(Source::trailing).kernel("update_trailing");
      for (; n_ - first > panels.last_width; first += panels.width) {
        add_panel(first, panels.width);
      }
    }
    add_panel(first, n_ - first);
  }

  Task factor(const Queue& queue, const TaskOptions& options) const override {
    const Buffer& a = lower().buffer;
    if (n_ <= abi::kSmallOrder) {
      const std::int64_t blocks = divide_up(lower().batch, abi::kSmallThreads / 32);
      return queue.submit(options, factor_, launched(blocks, abi::kSmallThreads), a, panel(0, n_),
                          info());
    }
    Sequence sequence(queue, options, 2 * std::ssize(panels_) - 1);
    for (const auto& [part, counters] : panels_) {
      sequence.add(factor_, panel_launch(part), a, part, counters, info());
      if (part.first + part.width < n_) {
        sequence.add(update_trailing_, trailing_launch(part), a, part);
      }
    }
    return sequence.last();
  }

  /// L' X = Y is a lower triangular system too, once its rows and columns are reversed.
  Task solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const override {
    abi::SolveStep step{.l = strides(lower()),
                        .b = strides(b),
                        .batch = b.batch,
                        .n = n_,
                        .right_hand_sides = static_cast<int>(b.columns),
                        .first = 0,
                        .last = 0};
    Sequence sequence(queue, options, 2 * (2 * divide_up(n_, kRowsPerStep) - 1));
    add_substitution(sequence, b, step);
    step.l = upside_down(transposed(upside_down(step.l, n_)), n_);
    step.b = upside_down(step.b, n_);
    add_substitution(sequence, b, step);
    return sequence.last();
  }

  Task log_determinant(const Queue& queue, const Buffer& result,
                       const TaskOptions& options) const override {
    return queue.submit(options, solver_.kernel("log_determinant"),
                        launched(lower().batch, abi::kLogThreads), lower().buffer, strides(lower()),
                        n_, info(), result);
  }

 private:
  static constexpr int kRowsPerStep = 4 * abi::kSolveRows;

  [[nodiscard]] bool is_wired() const { return lower().batch == 1; }

  [[nodiscard]] Program compile(Source source) const {
    return compile_kernels(
        device(), source, lower().scalar,
        {{"LINALG_COLUMN_MAJOR", lower().order == Order::column_major ? "1" : "0"},
         {"LINALG_ALIGNED", is_aligned(lower()) ? "1" : "0"},
         {"LINALG_BLOCKS", std::to_string(blocks_per_unit_)},
         {"LINALG_STAGES", std::to_string(stages_)},
         {"LINALG_WIRED", is_wired() ? "1" : "0"}});
  }

  [[nodiscard]] abi::Panel panel(int first, int width) const {
    return {lower().leading_dimension, lower().batch_stride, lower().batch, n_, first, width};
  }

  [[nodiscard]] std::size_t pipeline_bytes(int rows) const {
    return stages_ * rows * abi::kStageBytesPerRow;
  }

  void add_panel(int first, int width) {
    const std::int64_t rows = divide_up(n_ - first, abi::kTile);
    // Matrices of one tile wait for nothing.
    const std::int64_t count = 1 + (rows > 1 || is_wired() ? rows * lower().batch : 0);
    const std::int64_t wires = is_wired() ? 1 + divide_up(width, abi::kTile) : 0;
    const std::int64_t words = count * abi::kCounterWords +
                               wires * abi::wire_words(static_cast<int>(size_of(lower().scalar)));
    const Buffer counters = device().allocate(words * sizeof(Counter));
    counters.fill(Counter{0});
    panels_.emplace_back(panel(first, width), counters);
  }

  [[nodiscard]] Launch panel_launch(const abi::Panel& panel) const {
    // Up to about this many tiles for each multiprocessor, the chain of pivots sets the time, and a
    // second block on the multiprocessor would slow it.
    constexpr std::int64_t kTilesWhileLatencyBound = 12;
    const DeviceInfo& gpu = device().info();
    const std::int64_t tiles = abi::count_tiles(panel);
    std::int64_t blocks = static_cast<std::int64_t>(blocks_per_unit_) * gpu.compute_units;
    std::size_t shared_bytes = pipeline_bytes(abi::kTile);
    if (panel.batch == 1 && tiles <= kTilesWhileLatencyBound * gpu.compute_units) {
      blocks = std::max<std::int64_t>(std::int64_t{gpu.compute_units} - device().workers(), 1);
      shared_bytes = std::max(shared_bytes, gpu.max_shared_bytes / 8 * 5);  // Two do not fit.
    }
    return launched(std::min(blocks, tiles), abi::kTileThreads, shared_bytes);
  }

  [[nodiscard]] Launch trailing_launch(const abi::Panel& panel) const {
    const std::int64_t tiles = divide_up(n_ - panel.first - panel.width, abi::kTrailingTile);
    return launched({tiles * abi::kTrailingBand, divide_up(tiles, abi::kTrailingBand), panel.batch},
                    abi::kTrailingThreads, pipeline_bytes(abi::kTrailingTile));
  }

  /// Solves L X = B a few rows at a time, and takes each part of X out of the rows below it.
  void add_substitution(Sequence& sequence, const Matrix& b, abi::SolveStep step) const {
    const Kernel substitute = solver_.kernel("substitute");
    const Kernel eliminate = solver_.kernel("eliminate");
    const std::int64_t groups = b.batch * divide_up(b.columns, abi::kSolveColumns);
    for (step.first = 0; step.first < n_; step.first = step.last) {
      step.last = std::min(step.first + kRowsPerStep, n_);
      sequence.add(substitute, launched(groups, abi::kSolveThreads), lower().buffer, b.buffer,
                   step);
      if (step.last < n_) {
        const Dim3 grid{groups, divide_up(n_ - step.last, abi::kSolveRows)};
        sequence.add(eliminate, launched(grid, abi::kSolveThreads), lower().buffer, b.buffer, step);
      }
    }
  }

  int n_;
  std::size_t blocks_per_unit_ = 0;
  std::size_t stages_ = 0;
  Kernel factor_;
  Kernel update_trailing_;
  Program solver_;
  std::vector<std::pair<abi::Panel, Buffer>> panels_;  // Each with its counters.
};

}  // namespace

std::unique_ptr<Engine> make_kernel_engine(const Device& device, const Matrix& lower,
                                           const Panels& panels) {
  return std::make_unique<KernelEngine>(device, lower, panels);
}

}  // namespace ringlane::linalg::detail
