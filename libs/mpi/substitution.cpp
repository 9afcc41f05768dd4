// Both sweeps go through the stored triangle T a column of blocks at a time. That column and B must
// meet on one rank of each row of the grid, and the narrower of them travels.
#include "mpi/substitution.hpp"

namespace ringlane::mpi::detail {
namespace {

using linalg::Block;
using linalg::Triangle;

class Substitution {
 public:
  Substitution(Lockstep& lockstep, const Part& a, Triangle triangle, const Part& b)
      : lockstep_(lockstep),
        a_(a),
        b_(b),
        lower_(triangle == Triangle::lower),
        b_travels_(b.columns.blocks() == 1 && b.columns.widest() < a.columns.widest()),
        sides_(b_travels_ ? b.columns.widest() : b.entries.columns),
        holder_(b.columns.axis.first) {
    lockstep.attempt([&] {
      const std::int64_t width = a.columns.widest();
      const linalg::Scalar scalar = a.entries.scalar;
      traveller_ = Panel(lockstep.device(), scalar, a.entries.rows * (b_travels_ ? sides_ : width));
      unknowns_ = Panel(lockstep.device(), scalar, width * sides_);
    });
    lockstep.least();
  }

  void run() {
    const bool is_home = b_travels_ && b_.entries.columns > 0;
    if (is_home) {
      copy(travelling_b(), b_.entries);
    }
    const std::int64_t blocks = a_.columns.blocks();
    for (std::int64_t k = 0; k < blocks; ++k) {
      step(a_.columns.block(k), !lower_);
    }
    for (std::int64_t k = blocks - 1; k >= 0; --k) {
      step(a_.columns.block(k), lower_);
    }
    if (b_travels_) {
      pass_b_to(b_.columns.axis.first);
    }
    if (is_home) {
      copy(b_.entries, travelling_b());
    }
    lockstep_.finish();
  }

 private:
  [[nodiscard]] Block travelling_b() const { return traveller_.block(a_.entries.rows, sides_); }

  /// Those of the rows `global` that this rank has, in a block that starts at row `top`.
  [[nodiscard]] Block rows_of(const Block& block, Span global, std::int64_t top = 0) const {
    return block.part(a_.rows.count({top, global.first}), 0, a_.rows.count(global), block.columns);
  }

  void copy(const Block& to, const Block& from, const std::optional<linalg::Stairs>& only = {}) {
    lockstep_.attempt([&] { lockstep_.blocks().copy(lockstep_.queue(), to, from, only); });
  }

  void pass_b_to(int column) {
    if (column != holder_) {
      lockstep_.broadcast(traveller_, a_.entries.rows * sides_, holder_, a_.columns.ranks);
    }
    holder_ = column;
  }

  /// Finds the unknowns of one block, of T X = B or of T' X = B.
  void step(Span block, bool transposed) {
    const Span rest = lower_ ? Span{block.last, a_.rows.axis.extent} : Span{0, block.first};
    const Span stored = lower_ ? Span{block.first, rest.last} : Span{0, block.last};
    Block t = a_.at(stored, block);
    if (b_travels_) {
      pass_b_to(a_.columns.owner(block));
    } else if (a_.columns.axis.places > 1) {
      t = broadcast_column(block, rest, stored);
    }
    if (b_travels_ ? a_.columns.owns(block) : sides_ > 0) {
      const Block x = b_travels_ ? travelling_b() : b_.entries;
      const Operands operands{rows_of(t, block, stored.first), rows_of(t, rest, stored.first),
                              rows_of(x, block), rows_of(x, rest)};
      transposed ? gather(block, operands) : scatter(block, operands);
    }
    lockstep_.least();
  }

  Block broadcast_column(Span block, Span rest, Span stored) {
    const Block t = traveller_.block(a_.rows.count(stored), block.size());
    if (a_.columns.owns(block)) {
      copy(rows_of(t, rest, stored.first), a_.at(rest, block));
      const Block to = rows_of(t, block, stored.first);
      const Block from = a_.at(block, block);
      copy(lower_ ? to : to.transposed(), lower_ ? from : from.transposed(), linalg::Stairs{});
    }
    lockstep_.broadcast(traveller_, t.rows * t.columns, a_.columns.owner(block), a_.columns.ranks);
    return t;
  }

  /// This rank's rows of a column of T and of X: those of the block, if it has them, and the rest.
  struct Operands {
    Block tile;
    Block t_rest;
    Block x_block;
    Block x_rest;
  };

  /// Solves for the block, and takes it out of the rest.
  void scatter(Span block, const Operands& with) {
    const Block unknowns = unknowns_.block(block.size(), sides_);
    if (a_.rows.owns(block)) {
      solve(with.x_block, with.tile, lower_);
      copy(unknowns, with.x_block);
    }
    lockstep_.broadcast(unknowns_, block.size() * sides_, a_.rows.owner(block), a_.rows.ranks);
    subtract(with.x_rest, with.t_rest, unknowns);
  }

  /// Takes the rest out of the block, and solves for it.
  void gather(Span block, const Operands& with) {
    const Block unknowns = unknowns_.block(block.size(), sides_);
    const std::int64_t size = block.size() * sides_;
    if (a_.rows.owns(block)) {
      copy(unknowns, with.x_block);
    } else {
      lockstep_.attempt([&] { unknowns_.clear(lockstep_.queue(), size); });
    }
    subtract(unknowns, with.t_rest.transposed(), with.x_rest);
    lockstep_.add_up(unknowns_, size, a_.rows.owner(block), a_.rows.ranks);
    if (a_.rows.owns(block)) {
      lockstep_.attempt([&] { unknowns_.deliver(size); });
      copy(with.x_block, unknowns);
      solve(with.x_block, with.tile.transposed(), !lower_);
    }
  }

  /// T X = B.
  void solve(const Block& b, const Block& t, bool lower) {
    lockstep_.attempt([&] {
      lockstep_.blocks().solve(lockstep_.queue(), b.transposed(), t,
                               lower ? Triangle::lower : Triangle::upper);
    });
  }

  /// C -= A B.
  void subtract(const Block& c, const Block& a, const Block& b) {
    lockstep_.attempt(
        [&] { lockstep_.blocks().subtract_product(lockstep_.queue(), c, a, b.transposed()); });
  }

  Lockstep& lockstep_;
  const Part& a_;
  const Part& b_;
  bool lower_;
  bool b_travels_;
  std::int64_t sides_;  // How many right-hand sides this rank works on.
  int holder_;          // The column of the grid that has the latest B, if that travels.
  Panel traveller_;
  Panel unknowns_;
};

}  // namespace

void substitute(Lockstep& lockstep, const Part& a, Triangle triangle, const Part& b) {
  Substitution(lockstep, a, triangle, b).run();
}

}  // namespace ringlane::mpi::detail
