// The steps that a blocked factorisation is made of, as tasks. See docs/mpi-cholesky.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/linalg.hpp>

namespace ringlane::linalg {

namespace detail {
class BlockEngine;
}  // namespace detail

/// A matrix anywhere in a buffer. Sizes count elements. Unlike a view of the buffer, it is as quick
/// at any offset on an OpenCL device.
struct Block {
  Buffer buffer{};
  Scalar scalar = Scalar::float64;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Order order = Order::row_major;
  std::int64_t leading_dimension = 0;  ///< 0: no gap.
  std::int64_t offset = 0;             ///< Of the first entry.

  /// Throws Error unless the part lies inside.
  [[nodiscard]] Block part(std::int64_t top, std::int64_t left, std::int64_t height,
                           std::int64_t width) const;
  [[nodiscard]] Block transposed() const;
  /// As one column.
  [[nodiscard]] Block diagonal() const;
};

/// The entries of a Block that are in the lower triangle of a larger matrix, of which it holds some
/// of the square tiles. The default is its own lower triangle.
struct Stairs {
  std::int64_t tile = 1;           ///< The side of a tile.
  std::int64_t row_period = 1;     ///< It holds one row of tiles in so many.
  std::int64_t column_period = 1;  ///< And one column of tiles in so many.
  std::int64_t below = 0;          ///< By how many tiles its first lies below the diagonal.
};

/// Each call submits a few tasks to an ordered queue of the device, and may be made by any thread.
/// What it writes must not overlap what it reads. Bad input throws Error and submits nothing.
class Blocks {
 public:
  /// Blocks while it loads its kernels or OpenBLAS.
  Blocks(const Device& device, Scalar scalar);

  /// `from` may be float32 whatever the scalar is. With `only`, other entries are not touched.
  void copy(const Queue& queue, const Block& to, const Block& from,
            const std::optional<Stairs>& only = {}) const;

  /// Replaces the lower triangle of `a` with its Cholesky factor, as part of a matrix that has
  /// `pivots_before` rows above it. Sets `info`, one std::int32_t, as Cholesky does for that
  /// matrix: parts come in order, and only the first overwrites a bad pivot.
  void factor(const Queue& queue, const Block& a, std::int64_t pivots_before,
              const Buffer& info) const;

  /// Replaces `b` with the X for which X T' = B, where T is that triangle of `t`.
  void solve(const Queue& queue, const Block& b, const Block& t, Triangle triangle) const;

  /// C -= A B'. With `only`, the other entries of C are not touched.
  void subtract_product(const Queue& queue, const Block& c, const Block& a, const Block& b,
                        const std::optional<Stairs>& only = {}) const;

 private:
  Scalar scalar_;
  std::shared_ptr<const detail::BlockEngine> engine_;
};

}  // namespace ringlane::linalg
