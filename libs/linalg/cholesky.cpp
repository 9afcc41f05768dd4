// A Handle, bound to one matrix.
#include <ringlane/linalg.hpp>
#include <utility>

#include "linalg/layout.hpp"

namespace ringlane::linalg {

struct Cholesky::State {
  State(const Device& device, Factor its_factor) : handle(device), factor(std::move(its_factor)) {
    handle.prepare(factor);
    const std::size_t size_bytes = factor.matrix.batch * sizeof(std::int32_t);
    for (Buffer* const buffer : {&status.info, &update_status.info}) {
      *buffer = device.allocate(size_bytes);
      buffer->fill(std::int32_t{0});
    }
  }

  Handle handle;
  Factor factor;
  Status status;
  Status update_status;
};

Cholesky::Cholesky() = default;
Cholesky::Cholesky(Cholesky&&) noexcept = default;
Cholesky& Cholesky::operator=(Cholesky&&) noexcept = default;
Cholesky::~Cholesky() = default;

Cholesky::Cholesky(const Device& device, const Matrix& a, Triangle triangle)
    : state_(std::make_unique<State>(device, Factor{a, triangle})) {}

Task Cholesky::factor(const Queue& queue, const TaskOptions& options) const {
  const State& my = state();
  return my.handle.factor(queue, view_of(my.factor.matrix), my.factor, my.status, {}, options);
}

std::vector<double> Cholesky::factor_with_jitter(const Queue& queue,
                                                 const JitterOptions& jitter) const {
  const State& my = state();
  check_jitter(jitter);
  const Matrix& a = my.factor.matrix;
  const Matrix original = allocate_like(my.handle.device(), a, a.batch);
  queue.wait();
  my.handle.copy(queue, original, view_of(a), my.factor.triangle).wait();
  factor(queue).wait();
  return my.handle.retry_with_jitter(queue, view_of(original), my.factor, my.status, {}, jitter);
}

const Buffer& Cholesky::info() const { return state().status.info; }

Task Cholesky::solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const {
  const View sides = view_of(checked(b, "Cholesky: b"));
  return state().handle.solve(queue, state().factor, System::a, sides, b, options);
}

Task Cholesky::solve_triangular(const Queue& queue, const Matrix& b, Transpose transpose,
                                const TaskOptions& options) const {
  const View sides = view_of(checked(b, "Cholesky: b"));
  const System system = transpose == Transpose::yes ? System::l_transposed : System::l;
  return state().handle.solve(queue, state().factor, system, sides, b, options);
}

Task Cholesky::inverse(const Queue& queue, const Matrix& result, const TaskOptions& options) const {
  return state().handle.inverse(queue, state().factor, result, options);
}

Task Cholesky::update(const Queue& queue, const Matrix& v, const TaskOptions& options) const {
  const View vectors = view_of(checked(v, "Cholesky: v"));
  return state().handle.update(queue, state().factor, vectors, state().update_status, options);
}

Task Cholesky::downdate(const Queue& queue, const Matrix& v, const TaskOptions& options) const {
  const View vectors = view_of(checked(v, "Cholesky: v"));
  return state().handle.downdate(queue, state().factor, vectors, state().update_status, options);
}

const Buffer& Cholesky::update_info() const { return state().update_status.info; }

Task Cholesky::log_determinant(const Queue& queue, const Buffer& result,
                               const TaskOptions& options) const {
  return state().handle.log_determinant(queue, state().factor, info(), result, options);
}

const Cholesky::State& Cholesky::state() const {
  if (state_ == nullptr) {
    refuse("Cholesky", "this one is empty; construct it with a device and a matrix");
  }
  return *state_;
}

}  // namespace ringlane::linalg
