// Dense linear algebra, as tasks. See docs/cholesky.md.
#pragma once

#include <cstdint>
#include <memory>
#include <ringlane/buffer.hpp>
#include <ringlane/device.hpp>
#include <ringlane/linalg/handle.hpp>
#include <ringlane/linalg/matrix.hpp>
#include <ringlane/queue.hpp>
#include <ringlane/task.hpp>
#include <vector>

namespace ringlane::linalg {

enum class Transpose : std::uint8_t { no, yes };

/// The Cholesky factorisation of a symmetric positive definite matrix, or of each in a batch, in
/// place: A = L L' in the lower triangle, or A = U' U in the upper, where U = L'. The other
/// triangle is neither read nor written. On one device, the same input gives the same bits on every
/// run.
///
/// It belongs to one Matrix, whose contents may change: fill it, factor it, and fill it again. Its
/// calls submit to any queue of its device, and may be recorded into a graph. As with any tasks,
/// ordering them is up to the caller; an ordered queue does it. A call may submit several tasks,
/// and then returns the last: cancelling that one does not stop those before it.
///
/// One thread at a time may use a Cholesky. It may be destroyed while its tasks run. Bad input
/// throws Error and submits nothing.
class Cholesky {
 public:
  Cholesky();
  /// Blocks while it loads its kernels or OpenBLAS. Does not touch the matrix.
  Cholesky(const Device& device, const Matrix& a, Triangle triangle = Triangle::lower);
  Cholesky(Cholesky&&) noexcept;
  Cholesky& operator=(Cholesky&&) noexcept;
  ~Cholesky();

  /// Replaces the triangle with its factor. Two of these tasks must not run at once. The task
  /// succeeds even if a matrix is not positive definite: see info().
  Task factor(const Queue& queue, const TaskOptions& options = {}) const;

  /// The same, but it factors the matrices that fail again, with a growing shift of the diagonal.
  /// Returns what was added to each matrix's diagonal. It needs room for a copy of the batch, and
  /// blocks, so it cannot be recorded.
  [[nodiscard]] std::vector<double> factor_with_jitter(const Queue& queue,
                                                       const JitterOptions& jitter = {}) const;

  /// One std::int32_t for each matrix, in the device's memory, as the last factor() left it: 0, or
  /// the first pivot that was not positive or was NaN, counting from 1, as in LAPACK. Only the rows
  /// and columns before that pivot then hold a factor. It is 0 at first.
  [[nodiscard]] const Buffer& info() const;

  /// Replaces `b` with the X for which A X = B, using the factor that is in the triangle. `b` has a
  /// column for each right-hand side, in either order, and the rows, scalar and batch of A. X means
  /// nothing for a matrix whose info is not 0.
  Task solve(const Queue& queue, const Matrix& b, const TaskOptions& options = {}) const;

  /// The same for L X = B, or for L' X = B.
  Task solve_triangular(const Queue& queue, const Matrix& b, Transpose transpose = Transpose::no,
                        const TaskOptions& options = {}) const;

  /// Writes both triangles of the inverse of A to `result`, which must not overlap the factor.
  Task inverse(const Queue& queue, const Matrix& result, const TaskOptions& options = {}) const;

  /// Makes the factor that of A + V V', or of A - V V', in time proportional to the columns of `v`,
  /// which is only read. The task succeeds even if the result is not positive definite: see
  /// update_info(). Throws Error (unsupported) on an OpenCL device.
  Task update(const Queue& queue, const Matrix& v, const TaskOptions& options = {}) const;
  Task downdate(const Queue& queue, const Matrix& v, const TaskOptions& options = {}) const;

  /// Like info(), for the last update or downdate. Unless all are 0, it changed no factor.
  [[nodiscard]] const Buffer& update_info() const;

  /// Writes one double for each matrix to `result`: the natural logarithm of the determinant of A,
  /// from the factor that is in the triangle, or NaN if its info is not 0.
  Task log_determinant(const Queue& queue, const Buffer& result,
                       const TaskOptions& options = {}) const;

 private:
  struct State;
  [[nodiscard]] const State& state() const;

  std::unique_ptr<const State> state_;
};

}  // namespace ringlane::linalg
