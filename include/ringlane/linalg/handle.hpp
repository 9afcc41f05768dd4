// The Cholesky factorisation and its uses, for matrices of any size that come and go. See
// docs/cholesky.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/linalg/matrix.hpp>
#include <ringlane/queue.hpp>
#include <ringlane/task.hpp>
#include <vector>

namespace ringlane::linalg {

namespace detail {
class Engine;
class Workspaces;
}  // namespace detail

/// The factors of a batch of matrices A = L L'. A lower triangle holds L, and an upper one U = L'.
struct Factor {
  Matrix matrix{};
  Triangle triangle = Triangle::lower;
};

/// Where a call reports the matrices that are not positive definite.
struct Status {
  /// One std::int32_t for each matrix: 0, or its first bad pivot, counting from 1, as in LAPACK.
  Buffer info{};
  /// Optional: one std::int32_t, which becomes 1 if any info is not 0, and is otherwise not
  /// written. In Memory::host, it saves a download of `info`.
  Buffer failed{};
};

struct FactorOptions {
  bool clear_other_triangle = false;  ///< Writes zeros there, rather than leaving it alone.
  bool refuse_infinity = false;       ///< An infinite pivot is bad too. LAPACK takes one.
};

/// Each attempt adds ten times as much to the diagonal as the one before.
struct JitterOptions {
  /// The first shift. With 0, each matrix's mean diagonal entry times 1e-6 in float32, or times
  /// 1e-10 in float64.
  double first = 0;
  /// With 0, 4 in float32 and 8 in float64, so that the default shifts end at 1e-3 of the diagonal.
  int attempts = 0;
};

/// What a solve finds X for.
enum class System : std::uint8_t {
  a,             ///< A X = B
  l,             ///< L X = B
  l_transposed,  ///< L' X = B
};

/// A matrix that could not be factored.
struct Failure {
  std::int64_t matrix = 0;            ///< Counting from 0.
  std::int32_t pivot = 0;             ///< Counting from 1.
  std::optional<Entry> not_finite{};  ///< The entry that caused it, if that is infinite or NaN.
};

/// The kernels and the workspace of one device, like a handle of cuSOLVER. Keep it: a new size,
/// stride or alignment then costs nothing. On one device, the same input gives the same bits.
///
/// Its calls may be made by any thread, submit to any queue of the device, and may be recorded into
/// a graph. Ordering them is up to the caller; an ordered queue does it. A call may submit several
/// tasks, and then returns the last: cancelling that one does not stop those before it. A call
/// blocks while it loads a kernel for the first time, or enlarges the workspace.
///
/// What a call writes must not overlap what it reads, except that a View may be exactly the Matrix
/// that replaces it. Bad input throws Error and submits nothing. A Handle may be destroyed while
/// its tasks run.
class Handle {
 public:
  explicit Handle(const Device& device);
  /// For the library's own tests.
  explicit Handle(std::unique_ptr<detail::Engine> engine);
  Handle(Handle&&) noexcept;
  Handle& operator=(Handle&&) noexcept;
  ~Handle();

  [[nodiscard]] const Device& device() const;

  /// Loads now what the calls on such a factor need. Throws Error if they would refuse it.
  void prepare(const Factor& factor) const;

  /// Factors `a`, of which it reads only the factor's triangle. The task succeeds even if a matrix
  /// is not positive definite. Only its rows and columns before the bad pivot then hold a factor.
  Task factor(const Queue& queue, const View& a, const Factor& result, const Status& status,
              const FactorOptions& how = {}, const TaskOptions& options = {}) const;

  /// After a factor() with the same arguments, which must have left `a` as it was: factors the
  /// matrices that failed again, with a growing shift of the diagonal, and rewrites `status`.
  /// Returns each matrix's last shift, or 0. Blocks, and so cannot be recorded.
  [[nodiscard]] std::vector<double> retry_with_jitter(const Queue& queue, const View& a,
                                                      const Factor& result, const Status& status,
                                                      const FactorOptions& how = {},
                                                      const JitterOptions& jitter = {}) const;

  /// After a factor() that left `a` as it was: the first matrix that failed, if any. Blocks.
  [[nodiscard]] std::optional<Failure> first_failure(const Queue& queue, const View& a,
                                                     Triangle triangle, const Buffer& info) const;

  /// `b` and `x` have a column for each right-hand side.
  Task solve(const Queue& queue, const Factor& factor, System system, const View& b,
             const Matrix& x, const TaskOptions& options = {}) const;

  /// Writes both triangles of the inverse of A.
  Task inverse(const Queue& queue, const Factor& factor, const Matrix& result,
               const TaskOptions& options = {}) const;

  /// Makes `factor` that of A + V V', or of A - V V', in time proportional to the columns of `v`.
  /// If that is not positive definite or not finite for some matrix, `status` says so, and the
  /// whole batch stays as it was. Throws Error (unsupported) on an OpenCL device.
  Task update(const Queue& queue, const Factor& factor, const View& v, const Status& status,
              const TaskOptions& options = {}) const;
  Task downdate(const Queue& queue, const Factor& factor, const View& v, const Status& status,
                const TaskOptions& options = {}) const;

  /// Writes one double for each matrix to `result`: the natural logarithm of the determinant of A,
  /// or NaN if its `info` is not 0. `info` may be empty.
  Task log_determinant(const Queue& queue, const Factor& factor, const Buffer& info,
                       const Buffer& result, const TaskOptions& options = {}) const;

  /// Copies all of each matrix, or `only` one triangle.
  Task copy(const Queue& queue, const Matrix& to, const View& from,
            std::optional<Triangle> only = {}, const TaskOptions& options = {}) const;

 private:
  std::unique_ptr<const detail::Engine> engine_;
  std::unique_ptr<detail::Workspaces> workspaces_;
};

}  // namespace ringlane::linalg
