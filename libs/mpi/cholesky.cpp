// Right-looking, with one panel of look-ahead: the next panel is updated and factored first, and
// travels while the last one is subtracted from the rest of the matrix.
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <ringlane/mpi/cholesky.hpp>

#include "mpi/lockstep.hpp"
#include "mpi/part.hpp"
#include "mpi/substitution.hpp"

namespace ringlane::mpi {

using detail::Panel;
using detail::Part;
using detail::Span;
using linalg::Block;

class Cholesky::State {
 public:
  State(const Grid& grid, const Device& device, const Part& a, linalg::Triangle triangle)
      : grid_(grid),
        a_(a),
        triangle_(triangle),
        l_(a.as_lower(triangle)),
        n_(a.rows.axis.extent),
        alone_(grid.job().size() == 1),
        lockstep_(grid.job(), device, a.entries.scalar),
        info_buffer_(device.allocate(sizeof(std::int32_t))) {
    const linalg::Scalar scalar = a.entries.scalar;
    const std::int64_t width = l_.columns.widest();
    // The longest panel is the first.
    const Span rest{width, n_};
    tile_ = Panel(device, scalar, rest.size() > 0 ? width * width : 0);
    for (Operands& operands : operands_) {
      operands.left = Panel(device, scalar, l_.rows.count(rest) * width);
      operands.right =
          alone_ ? operands.left : Panel(device, scalar, l_.columns.count(rest) * width);
    }
  }

  std::int64_t factor() {
    info_ = 0;
    lockstep_.attempt([&] { info_buffer_.fill(std::int32_t{0}); });
    for (std::int64_t k = 0; k < l_.columns.blocks() && info_ == 0; ++k) {
      const Span block = l_.columns.block(k);
      update(k - 1, block);
      factor_panel(k);
      // Once this has ended, panel k is packed, and no task uses the room of panel k - 2.
      Task ready;
      lockstep_.attempt([&] { ready = queue().so_far(); });
      update(k - 1, after(block));
      std::int32_t own_info = 0;
      lockstep_.attempt([&] {
        ready.wait();
        info_buffer_.download(std::span{&own_info, 1});
      });
      start_spreading(k);
      info_ = -lockstep_.least(-own_info);  // One rank at most has found a bad pivot.
      lockstep_.attempt([&] { deliver(k); });
    }
    lockstep_.finish();
    return info_;
  }

  void solve(const Matrix& b) {
    const Part sides = detail::part_of(grid_, b, "Cholesky: b");
    if (b.scalar != a_.entries.scalar || b.rows != n_ || b.row_block != a_.rows.axis.block ||
        b.first_row != a_.rows.axis.first) {
      throw SharedError(ErrorCode::invalid_argument,
                        "Cholesky: b must have the matrix's scalar, rows, row_block and first_row");
    }
    if (b.rows > 0 && b.columns > 0) {
      detail::substitute(lockstep_, a_, triangle_, sides);
    }
  }

  double log_determinant() {
    if (info_ != 0) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    double sum = 0;
    for (const double entry : detail::gather_diagonal(grid_.job(), lockstep_, l_)) {
      sum += std::log(entry);
    }
    return 2 * sum;
  }

 private:
  /// The rows of a panel, below its diagonal tile, that match this rank's rows and its columns.
  struct Operands {
    Panel left;
    Panel right;
  };

  [[nodiscard]] const Queue& queue() const { return lockstep_.queue(); }
  [[nodiscard]] const linalg::Blocks& blocks() const { return lockstep_.blocks(); }
  [[nodiscard]] Span after(Span block) const { return {block.last, n_}; }

  /// Factors column k of blocks, if this rank has some of it, and packs that.
  void factor_panel(std::int64_t k) {
    const Span block = l_.columns.block(k);
    if (!l_.columns.owns(block)) {
      return;
    }
    const bool is_last = block.last == n_;
    const Block tile = tile_.block(block.size(), block.size());
    if (l_.rows.owns(block)) {
      lockstep_.attempt([&] {
        blocks().factor(queue(), l_.at(block, block), block.first, info_buffer_);
        if (!is_last) {
          blocks().copy(queue(), tile, l_.at(block, block), linalg::Stairs{});
        }
      });
    }
    if (is_last) {
      return;
    }
    lockstep_.broadcast(tile_, tile.rows * tile.columns, l_.rows.owner(block), l_.rows.ranks);
    lockstep_.attempt([&] {
      const Block below = l_.at(after(block), block);
      blocks().solve(queue(), below, tile, linalg::Triangle::lower);
      blocks().copy(queue(), operands_[k % 2].left.block(below.rows, below.columns), below);
    });
  }

  /// Panel k goes along the rows of the grid. Then each of its blocks goes down the column of the
  /// grid that needs it on the right.
  void start_spreading(std::int64_t k) {
    if (alone_) {
      return;
    }
    const Span block = l_.columns.block(k);
    const Span rest = after(block);
    const std::int64_t width = block.size();
    const Operands& to = operands_[k % 2];
    if (l_.columns.owns(block)) {
      lockstep_.attempt([&] { to.left.fetch(l_.rows.count(rest) * width); });
    }
    lockstep_.start_broadcast(to.left, 0, l_.rows.count(rest) * width, l_.columns.owner(block),
                              l_.columns.ranks);
    lockstep_.complete();
    for (std::int64_t j = k + 1; j < l_.columns.blocks(); ++j) {
      const Span piece = l_.columns.block(j);
      if (!l_.columns.owns(piece)) {
        continue;
      }
      const Span before{rest.first, piece.first};
      const std::int64_t first = l_.columns.count(before) * width;
      const std::int64_t size = piece.size() * width;
      if (l_.rows.owns(piece)) {
        lockstep_.attempt([&] {
          to.right.outer(first, size).copy_from(to.left.outer(l_.rows.count(before) * width, size));
        });
      }
      lockstep_.start_broadcast(to.right, first, size, l_.rows.owner(piece), l_.rows.ranks);
    }
  }

  void deliver(std::int64_t k) const {
    const Span block = l_.columns.block(k);
    if (!l_.columns.owns(block)) {
      operands_[k % 2].left.deliver(l_.rows.count(after(block)) * block.size());
    }
    if (!alone_) {
      operands_[k % 2].right.deliver(l_.columns.count(after(block)) * block.size());
    }
  }

  /// Subtracts what panel k, if there is one, contributes to these columns.
  void update(std::int64_t k, Span columns) {
    if (k < 0) {
      return;
    }
    const Span block = l_.columns.block(k);
    const Span rows{columns.first, n_};
    const auto operand = [&](const Panel& panel, const detail::Side& side, Span wanted) {
      return panel.block(side.count(after(block)), block.size())
          .part(side.count({block.last, wanted.first}), 0, side.count(wanted), block.size());
    };
    lockstep_.attempt([&] {
      blocks().subtract_product(
          queue(), l_.at(rows, columns), operand(operands_[k % 2].left, l_.rows, rows),
          operand(operands_[k % 2].right, l_.columns, columns), l_.lower(rows, columns));
    });
  }

  Grid grid_;
  Part a_;
  linalg::Triangle triangle_;
  Part l_;  // The same matrix, turned so that the triangle is the lower one.
  std::int64_t n_;
  bool alone_;  // Then both operands are one panel, and nothing travels.
  detail::Lockstep lockstep_;
  Buffer info_buffer_;
  std::int64_t info_ = 0;
  Panel tile_;
  std::array<Operands, 2> operands_;  // Of even and of odd panels.
};

Cholesky::Cholesky(const Grid& grid, const Device& device, const Matrix& a,
                   linalg::Triangle triangle) {
  const Part part = detail::square_part_of(grid, a, "Cholesky: the matrix", triangle);
  grid.job().together([&] { state_ = std::make_unique<State>(grid, device, part, triangle); });
}

Cholesky::Cholesky(Cholesky&&) noexcept = default;
Cholesky& Cholesky::operator=(Cholesky&&) noexcept = default;
Cholesky::~Cholesky() = default;

std::int64_t Cholesky::factor() { return state_->factor(); }
void Cholesky::solve(const Matrix& b) { state_->solve(b); }
double Cholesky::log_determinant() { return state_->log_determinant(); }

}  // namespace ringlane::mpi
