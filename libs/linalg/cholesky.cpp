// Checks what a Cholesky is given, and hands the work to the engine for its device.
#include <fmt/core.h>

#include <ringlane/error.hpp>
#include <ringlane/linalg.hpp>
#include <utility>

#include "linalg/engine.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg {
namespace {

void require(bool holds, std::string_view cause) {
  if (!holds) {
    throw Error(ErrorCode::invalid_argument, fmt::format("Cholesky: {}", cause));
  }
}

}  // namespace

detail::Engine::Engine(Device device, Matrix lower)
    : device_(std::move(device)),
      lower_(std::move(lower)),
      info_(device_.allocate(lower_.batch * sizeof(std::int32_t))) {
  info_.fill(std::int32_t{0});
}

Cholesky::Cholesky() = default;
Cholesky::Cholesky(Cholesky&&) noexcept = default;
Cholesky& Cholesky::operator=(Cholesky&&) noexcept = default;
Cholesky::~Cholesky() = default;

Cholesky::Cholesky(const Device& device, const Matrix& a, Triangle triangle) {
  const Matrix lower = as_lower(checked(a, "Cholesky: the matrix"), triangle);
  require(a.rows == a.columns,
          fmt::format("the matrix is {} x {}; it must be square", a.rows, a.columns));
  check_scalar(device, a.scalar, "Cholesky");
  const Capabilities& can = device.capabilities();
  if (can.host_memory) {
    engine_ = detail::make_host_engine(device, lower);
  } else if (can.cuda_source) {
    engine_ = detail::make_kernel_engine(device, lower);
  } else {
    engine_ = detail::make_tiled_engine(device, lower);
  }
}

Task Cholesky::factor(const Queue& queue, const TaskOptions& options) const {
  return is_empty(engine().lower()) ? queue.barrier(options) : engine().factor(queue, options);
}

const Buffer& Cholesky::info() const { return engine().info(); }

Task Cholesky::solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const {
  const Matrix& a = engine().lower();
  const Matrix sides = checked(b, "Cholesky: b");
  require(b.scalar == a.scalar, "b must have the same scalar as the matrix");
  require(b.rows == a.rows, fmt::format("b has {} rows, but the matrix has {}", b.rows, a.rows));
  require(b.batch == a.batch,
          fmt::format("b is a batch of {}, but the matrix is one of {}", b.batch, a.batch));
  return is_empty(b) ? queue.barrier(options) : engine().solve(queue, sides, options);
}

Task Cholesky::log_determinant(const Queue& queue, const Buffer& result,
                               const TaskOptions& options) const {
  const Matrix& a = engine().lower();
  check_room(result, "Cholesky: the log-determinants' result", a.batch, sizeof(double));
  if (a.batch == 0) {
    return queue.barrier(options);
  }
  if (a.rows == 0) {
    return queue.fill(result.view(0, a.batch * sizeof(double)), 0.0, options);
  }
  return engine().log_determinant(queue, result, options);
}

const detail::Engine& Cholesky::engine() const {
  require(engine_ != nullptr, "this one is empty; construct it with a device and a matrix");
  return *engine_;
}

}  // namespace ringlane::linalg
