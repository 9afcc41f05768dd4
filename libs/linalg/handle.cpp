// Checks what a Handle is given, and builds each call from the steps of its device's engine.
#include <fmt/core.h>

#include <ringlane/linalg/handle.hpp>
#include <utility>

#include "linalg/engine.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg {
namespace {

using detail::Sequence;

std::unique_ptr<detail::Engine> make_engine(const Device& device) {
  const Capabilities& can = device.capabilities();
  if (can.host_memory) {
    return detail::make_host_engine(device);
  }
  return can.cuda_source ? detail::make_kernel_engine(device) : detail::make_tiled_engine(device);
}

/// Throws Error unless `operand` has the scalar, the rows and the batch of `a`.
template <class Operand, class Other>
void check_match(const Operand& operand, std::string_view name, const Other& a) {
  if (operand.scalar != a.scalar) {
    refuse("Cholesky", fmt::format("{} must have the same scalar as the matrix", name));
  }
  if (operand.rows != a.rows) {
    refuse("Cholesky",
           fmt::format("{} has {} rows, but the matrix has {}", name, operand.rows, a.rows));
  }
  if (operand.batch != a.batch) {
    refuse("Cholesky", fmt::format("{} is a batch of {}, but the matrix is one of {}", name,
                                   operand.batch, a.batch));
  }
}

void check_columns(std::int64_t columns, std::string_view name, std::int64_t wanted) {
  if (columns != wanted) {
    refuse("Cholesky", fmt::format("{} has {} columns, but must have {}", name, columns, wanted));
  }
}

void check_status(const Status& status, std::int64_t batch) {
  check_room(status.info, "Cholesky: info", batch, sizeof(std::int32_t));
  if (status.failed.size_bytes() != 0) {
    check_room(status.failed, "Cholesky: the flag for failures", 1, sizeof(std::int32_t));
  }
}

/// For a call that has nothing to do.
void report_success(Sequence& steps, const Status& status, std::int64_t batch) {
  if (batch > 0) {
    steps.clear(status.info.view(0, batch * sizeof(std::int32_t)));
  }
}

/// Takes the vectors one by one. If there are several, a copy of the factor undoes the earlier ones
/// when a later one fails.
void add_modification(const detail::Engine& engine, Sequence& steps, const Factor& factor,
                      const View& v, const Status& status, bool downdate) {
  const Matrix lower = checked_lower(engine.device(), factor);
  check_view(v, "Cholesky: v");
  check_match(v, "v", lower);
  check_status(status, lower.batch);
  if (is_empty(v)) {
    report_success(steps, status, lower.batch);
    return;
  }
  const std::size_t vector_bytes = lower.batch * lower.rows * size_of(lower.scalar);
  const auto [any_failed, p, rotations, backup_buffer] =
      carve(std::array<std::size_t, 4>{sizeof(std::int32_t), vector_bytes, 3 * vector_bytes,
                                       v.columns > 1 ? vector_bytes * lower.rows : 0},
            [&](std::size_t size_bytes) { return steps.scratch(size_bytes); });
  const Matrix solutions = dense_like(lower, p, 1);

  steps.clear(any_failed);
  View backup;
  if (v.columns > 1) {
    backup = view_of(dense_like(lower, backup_buffer, lower.rows));
    engine.copy(steps, {.to = backup, .from = view_of(lower), .part = abi::Part::lower});
  }
  for (std::int64_t column = 0; column < v.columns; ++column) {
    View vector = v;
    vector.offset += column * v.column_stride;
    vector.columns = 1;
    engine.solve(steps, lower, System::l, vector, solutions);
    engine.rotate(steps, lower, {vector, downdate, column == 0, status, p, rotations, any_failed});
  }
  if (v.columns > 1) {
    engine.copy(
        steps,
        {.to = view_of(lower), .from = backup, .part = abi::Part::lower, .predicate = any_failed});
  }
}

}  // namespace

Handle::Handle(const Device& device) : Handle(make_engine(device)) {}
Handle::Handle(std::unique_ptr<detail::Engine> engine)
    : engine_(std::move(engine)), workspaces_(std::make_unique<detail::Workspaces>()) {}
Handle::Handle(Handle&&) noexcept = default;
Handle& Handle::operator=(Handle&&) noexcept = default;
Handle::~Handle() = default;

const Device& Handle::device() const {
  if (engine_ == nullptr) {
    refuse("linalg::Handle", "this one was moved from; construct another");
  }
  return engine_->device();
}

void Handle::prepare(const Factor& factor) const {
  if (const Matrix lower = checked_lower(device(), factor); !is_empty(lower)) {
    engine_->prepare(lower);
  }
}

Task Handle::factor(const Queue& queue, const View& a, const Factor& result, const Status& status,
                    const FactorOptions& how, const TaskOptions& options) const {
  const Matrix lower = checked_lower(device(), result);
  check_view(a, "Cholesky: a");
  check_match(a, "a", lower);
  check_columns(a.columns, "a", lower.rows);
  check_status(status, lower.batch);
  Sequence steps(device(), queue, *workspaces_);
  if (is_empty(lower)) {
    report_success(steps, status, lower.batch);
  } else {
    engine_->factor(steps, as_lower(a, result.triangle), lower, status, how);
  }
  return steps.submit(options, {&a.buffer, &lower.buffer, &status.info, &status.failed});
}

Task Handle::solve(const Queue& queue, const Factor& factor, System system, const View& b,
                   const Matrix& x, const TaskOptions& options) const {
  const Matrix lower = checked_lower(device(), factor);
  check_view(b, "Cholesky: b");
  check_match(b, "b", lower);
  const Matrix solution = checked(x, "Cholesky: x");
  check_match(x, "x", lower);
  check_columns(x.columns, "x", b.columns);
  Sequence steps(device(), queue, *workspaces_);
  if (!is_empty(b)) {
    engine_->solve(steps, lower, system, b, solution);
  }
  return steps.submit(options, {&lower.buffer, &b.buffer, &x.buffer});
}

Task Handle::inverse(const Queue& queue, const Factor& factor, const Matrix& result,
                     const TaskOptions& options) const {
  const Matrix lower = checked_lower(device(), factor);
  const Matrix target = checked(result, "Cholesky: the inverse");
  check_match(result, "the inverse", lower);
  check_columns(result.columns, "the inverse", lower.rows);
  Sequence steps(device(), queue, *workspaces_);
  if (!is_empty(lower)) {
    if (target.buffer.data() == lower.buffer.data()) {
      refuse("Cholesky", "the inverse cannot replace the factor; give it a matrix of its own");
    }
    // It is symmetric, so either order holds the same.
    engine_->invert(steps, lower, target.order == Order::row_major ? target : transposed(target));
  }
  return steps.submit(options, {&lower.buffer, &result.buffer});
}

Task Handle::update(const Queue& queue, const Factor& factor, const View& v, const Status& status,
                    const TaskOptions& options) const {
  Sequence steps(device(), queue, *workspaces_);
  add_modification(*engine_, steps, factor, v, status, false);
  return steps.submit(options, {&factor.matrix.buffer, &v.buffer, &status.info, &status.failed});
}

Task Handle::downdate(const Queue& queue, const Factor& factor, const View& v, const Status& status,
                      const TaskOptions& options) const {
  Sequence steps(device(), queue, *workspaces_);
  add_modification(*engine_, steps, factor, v, status, true);
  return steps.submit(options, {&factor.matrix.buffer, &v.buffer, &status.info, &status.failed});
}

Task Handle::log_determinant(const Queue& queue, const Factor& factor, const Buffer& info,
                             const Buffer& result, const TaskOptions& options) const {
  const Matrix lower = checked_lower(device(), factor);
  check_room(result, "Cholesky: the log-determinants' result", lower.batch, sizeof(double));
  if (info.size_bytes() != 0) {
    check_status({info}, lower.batch);
  }
  Sequence steps(device(), queue, *workspaces_);
  if (!is_empty(lower)) {
    engine_->log_determinant(steps, lower, info, result);
  } else if (lower.batch > 0) {
    steps.clear(result.view(0, lower.batch * sizeof(double)));
  }
  return steps.submit(options, {&lower.buffer, &info, &result});
}

Task Handle::copy(const Queue& queue, const Matrix& to, const View& from,
                  std::optional<Triangle> only, const TaskOptions& options) const {
  const View target = view_of(checked(to, "Cholesky: the copy"));
  check_view(from, "Cholesky: the matrix");
  check_scalar(device(), from.scalar, "Cholesky");
  check_match(to, "the copy", from);
  check_columns(to.columns, "the copy", from.columns);
  Sequence steps(device(), queue, *workspaces_);
  if (!is_empty(from)) {
    const Triangle triangle = only.value_or(Triangle::lower);
    engine_->copy(steps, {.to = as_lower(target, triangle),
                          .from = as_lower(from, triangle),
                          .part = only ? abi::Part::lower : abi::Part::whole});
  }
  return steps.submit(options, {&to.buffer, &from.buffer});
}

}  // namespace ringlane::linalg
