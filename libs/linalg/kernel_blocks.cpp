// Blocks on a CUDA or an OpenCL device: which kernels to launch, and how.
#include <string>

#include "embedded/linalg_blocks_cl.hpp"
#include "embedded/linalg_tiled_cl.hpp"
#include "linalg/block_engine.hpp"
#include "linalg/kernels.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg::detail {
namespace {

/// A matrix as a kernel takes it.
struct Operand {
  const Buffer& buffer;
  abi::Strides strides;

  [[nodiscard]] Operand from(std::int64_t row, std::int64_t column) const {
    Operand moved = *this;
    moved.strides.origin = strides.at(0, row, column);
    return moved;
  }
};

Operand operand(const Block& block) { return {block.buffer, strides(block)}; }

/// Where [first, last) is cut, so that most of the work is in a few large products.
std::int64_t middle_of(std::int64_t first, std::int64_t last) {
  return first + divide_up(last - first, 2 * abi::kNarrow) * abi::kNarrow;
}

std::int64_t count_squares(std::int64_t rows, std::int64_t columns) {
  return divide_up(rows, abi::kSide) * divide_up(columns, abi::kSide);
}

Program compile_blocks(const Device& device, Scalar scalar) {
  if (device.capabilities().cuda_source) {
    return load_module(device, {Source::blocks, scalar});
  }
  return device.compile(
      std::string(embedded::linalg_tiled_cl()).append(embedded::linalg_blocks_cl()),
      {.name = "blocks.cl",
       .defines = {{"FLOAT64", scalar == Scalar::float64 ? "1" : "0"},
                   {"WIDTH", std::to_string(abi::kNarrow)},
                   {"SIDE", std::to_string(abi::kSide)}}});
}

class KernelBlocks final : public BlockEngine {
 public:
  KernelBlocks(const Program& program, int product_threads)
      : copy_(program.kernel("copy_block")),
        factor_(program.kernel("factor_block")),
        solve_(program.kernel("solve_rows")),
        subtract_(program.kernel("subtract_blocks")),
        product_threads_(product_threads) {}

  void copy(const Queue& queue, const Block& to, const Block& from,
            const abi::Stairs& only) const override {
    queue.submit(copy_, launched(count_squares(to.rows, to.columns), abi::kSide), to.buffer,
                 strides(to), from.buffer, strides(from), from.scalar == Scalar::float32 ? 1 : 0,
                 to.rows, to.columns, only);
  }

  /// The kernel numbers a pivot by its row, so rows are counted as in the whole matrix.
  void factor(const Queue& queue, const Block& a, std::int64_t pivots_before,
              const Buffer& info) const override {
    factor_rows(queue, operand(a).from(-pivots_before, -pivots_before), pivots_before,
                pivots_before + a.rows, info);
  }

  /// An upper triangle is a lower one, once its rows and columns are reversed.
  void solve(const Queue& queue, const Block& b, const Block& t, Triangle triangle) const override {
    Operand x = operand(b);
    Operand l = operand(t);
    if (triangle == Triangle::upper) {
      x.strides = x.strides.transposed().upside_down(t.rows).transposed();
      l.strides = l.strides.reversed(t.rows);
    }
    solve_columns(queue, x, b.rows, l, 0, t.rows);
  }

  void subtract_product(const Queue& queue, const Block& c, const Block& a, const Block& b,
                        const abi::Stairs& only) const override {
    subtract(queue, operand(c), operand(a), operand(b), c.rows, c.columns, a.columns, only);
  }

 private:
  void subtract(const Queue& queue, const Operand& c, const Operand& a, const Operand& b,
                std::int64_t rows, std::int64_t columns, std::int64_t depth,
                const abi::Stairs& only) const {
    queue.submit(subtract_, launched(count_squares(rows, columns), product_threads_), c.buffer,
                 c.strides, a.buffer, a.strides, b.buffer, b.strides, rows, columns, depth, only);
  }

  void solve_columns(const Queue& queue, const Operand& x, std::int64_t rows, const Operand& l,
                     std::int64_t first, std::int64_t last) const {
    if (last - first <= abi::kNarrow) {
      queue.submit(solve_, launched(count_squares(rows, 1), abi::kSide), l.buffer, l.strides,
                   x.buffer, x.strides, 0, rows, first, last);
      return;
    }
    const std::int64_t middle = middle_of(first, last);
    solve_columns(queue, x, rows, l, first, middle);
    subtract(queue, x.from(0, middle), x.from(0, first), l.from(middle, first), rows, last - middle,
             middle - first, abi::kEveryEntry);
    solve_columns(queue, x, rows, l, middle, last);
  }

  void factor_rows(const Queue& queue, const Operand& l, std::int64_t first, std::int64_t last,
                   const Buffer& info) const {
    if (last - first <= abi::kNarrow) {
      queue.submit(factor_, launched(1, abi::kNarrow), l.buffer, l.strides, first, last, info);
      return;
    }
    const std::int64_t middle = middle_of(first, last);
    const Operand below = l.from(middle, first);
    factor_rows(queue, l, first, middle, info);
    solve_columns(queue, l.from(middle, 0), last - middle, l, first, middle);
    subtract(queue, l.from(middle, middle), below, below, last - middle, last - middle,
             middle - first, abi::kLowerTriangle);
    factor_rows(queue, l, middle, last, info);
  }

  Kernel copy_;
  Kernel factor_;
  Kernel solve_;
  Kernel subtract_;
  int product_threads_;
};

}  // namespace

std::unique_ptr<BlockEngine> make_kernel_blocks(const Device& device, Scalar scalar) {
  constexpr int kWorkItems = abi::kSide / 4 * (abi::kSide / 4);
  return std::make_unique<KernelBlocks>(
      compile_blocks(device, scalar),
      device.capabilities().cuda_source ? abi::kTileThreads : kWorkItems);
}

}  // namespace ringlane::linalg::detail
