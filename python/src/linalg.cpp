// Linear algebra: Cholesky for Plan, and Handle for the calls that take any library's arrays.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <bit>
#include <ringlane/linalg.hpp>

#include "call.hpp"

namespace ringlane::python {
namespace {

using namespace nb::literals;
using linalg::Matrix;

linalg::Scalar scalar_of(bool doubles) {
  return doubles ? linalg::Scalar::float64 : linalg::Scalar::float32;
}

linalg::Triangle triangle_of(bool upper) {
  return upper ? linalg::Triangle::upper : linalg::Triangle::lower;
}

/// A dense, row-major batch with the scalar, the rows and the batch of `like`.
Matrix beside(Matrix like, const Buffer& buffer, std::int64_t columns) {
  like.buffer = buffer;
  like.columns = columns;
  return like;
}

struct PyCholesky : Held<linalg::Cholesky> {
  PyCholesky(linalg::Cholesky cholesky, const Matrix& a, std::shared_ptr<Users> users)
      : Held(std::move(cholesky)), shape(beside(a, {}, a.columns)), matrix(std::move(users)) {}

  Matrix shape;
  std::shared_ptr<Users> matrix;
  std::shared_ptr<Users> info = std::make_shared<Users>();
  std::shared_ptr<Users> update_info = std::make_shared<Users>();
};

PyBuffer with_users(const Buffer& buffer, const std::shared_ptr<Users>& users) {
  PyBuffer result(buffer);
  result.users = users;
  return result;
}

void bind_cholesky(nb::module_& module) {
  using Options = const TaskOptions&;
  nb::class_<PyCholesky>(module, "Cholesky")
      .def("__init__",
           [](PyCholesky* self, const Held<Device>& device, const PyBuffer& buffer, bool doubles,
              std::int64_t batch, std::int64_t n, bool upper) {
             const Matrix a{.buffer = *buffer,
                            .scalar = scalar_of(doubles),
                            .rows = n,
                            .columns = n,
                            .batch = batch};
             const Unlocked unlocked;
             new (self) PyCholesky({*device, a, triangle_of(upper)}, a, buffer.users);
           })
      .def("info", [](const PyCholesky& self) { return with_users(self->info(), self.info); })
      .def("update_info",
           [](const PyCholesky& self) { return with_users(self->update_info(), self.update_info); })
      .def("factor",
           [](const PyCholesky& self, PyQueue& queue, Options options) {
             return queue.submit({self.matrix, self.info}, [&](const Queue& target) {
               return self->factor(target, options);
             });
           })
      .def(
          "solve",
          [](const PyCholesky& self, PyQueue& queue, Options options, const PyBuffer& buffer,
             std::int64_t columns, std::optional<bool> transpose) {
            const Matrix b = beside(self.shape, *buffer, columns);
            return queue.submit({self.matrix, buffer.users}, [&](const Queue& target) {
              using enum linalg::Transpose;
              return transpose ? self->solve_triangular(target, b, *transpose ? yes : no, options)
                               : self->solve(target, b, options);
            });
          },
          "queue"_a, "options"_a, "b"_a, "columns"_a, "transpose"_a.none())
      .def("inverse",
           [](const PyCholesky& self, PyQueue& queue, Options options, const PyBuffer& result) {
             return queue.submit({self.matrix, result.users}, [&](const Queue& target) {
               return self->inverse(target, beside(self.shape, *result, self.shape.rows), options);
             });
           })
      .def("update",
           [](const PyCholesky& self, PyQueue& queue, Options options, const PyBuffer& buffer,
              std::int64_t columns, bool downdate) {
             const Matrix v = beside(self.shape, *buffer, columns);
             const UsersOfBuffers users{self.matrix, self.update_info, buffer.users};
             return queue.submit(users, [&](const Queue& target) {
               return downdate ? self->downdate(target, v, options)
                               : self->update(target, v, options);
             });
           })
      .def("log_determinant",
           [](const PyCholesky& self, PyQueue& queue, Options options, const PyBuffer& result) {
             return queue.submit({self.matrix, result.users}, [&](const Queue& target) {
               return self->log_determinant(target, *result, options);
             });
           });
}

// The tuples of _matrices.py.
using Address = std::uintptr_t;
using Count = std::int64_t;
/// An address, and what keeps its memory alive.
using Dense = std::pair<Address, nb::handle>;
/// The same, then the columns, and the bytes from one matrix, row and column to the next.
using Strided = std::tuple<Address, nb::handle, Count, Count, Count, Count>;
/// Whether it holds doubles, the batch, the order, and whether the triangle is the upper.
using Form = std::tuple<bool, Count, Count, bool>;
/// The CUDA streams whose work must come first.
using Streams = std::vector<Address>;
/// The CUDA stream that waits for a call in the caller's place, if any.
using Waiter = std::optional<Address>;

/// A Handle with all that one call needs. One thread at a time may use it.
struct Context {
  explicit Context(const Device& device)
      : handle(device),
        queue(device.make_queue({.name = "linalg", .capacity_tasks = 1024})),
        failed(device.allocate(sizeof(std::int32_t), Memory::host)) {}

  /// Room for a double, or an `info`, for each matrix.
  const Buffer& results(Count batch) {
    if (results_.size_bytes() < batch * sizeof(double)) {
      results_ = handle.device().allocate(std::bit_ceil<std::size_t>(batch * sizeof(double)));
    }
    return results_;
  }
  linalg::Status fresh_status(Count batch) {
    failed.host_span<std::int32_t>()[0] = 0;
    return {results(batch), failed};
  }
  [[nodiscard]] bool has_failed() const { return failed.host_span<std::int32_t>()[0] != 0; }

  linalg::Handle handle;
  Queue queue;
  Buffer failed;

 private:
  Buffer results_;
};

/// One call. It borrows its arrays' memory, so that they can be freed as soon as it has returned,
/// and holds them only if it is interrupted. With a Waiter, only that stream's later work may reuse
/// the memory.
class Operands {
 public:
  Operands(const Held<Context>& context, const Form& form) : context_(*context) {
    const auto& [doubles, batch, n, upper] = form;
    shape_ = {.scalar = scalar_of(doubles), .rows = n, .columns = n, .batch = batch};
    triangle_ = triangle_of(upper);
  }

  Matrix matrix(const Dense& dense, Count columns) {
    const Count bytes = shape_.batch * shape_.rows * columns * element_bytes();
    return beside(shape_, borrow(dense.first, bytes, dense.second), columns);
  }

  linalg::Factor factor(const Dense& dense) { return {matrix(dense, shape_.rows), triangle_}; }

  /// One for each matrix.
  Buffer doubles(const Dense& dense) {
    return borrow(dense.first, shape_.batch * Count{sizeof(double)}, dense.second);
  }

  linalg::View view(const Strided& strided) {
    const auto& [address, owner, columns, batch_bytes, row_bytes, column_bytes] = strided;
    Count before = 0;
    Count after = element_bytes();
    for (const Count reach : {(shape_.batch - 1) * batch_bytes, (shape_.rows - 1) * row_bytes,
                              (columns - 1) * column_bytes}) {
      (reach < 0 ? before : after) += std::abs(reach);
    }
    const bool is_empty = shape_.batch == 0 || shape_.rows == 0 || columns == 0;
    return {.buffer = borrow(address - before, is_empty ? 0 : before + after, owner),
            .scalar = shape_.scalar,
            .rows = shape_.rows,
            .columns = columns,
            .batch = shape_.batch,
            .row_stride = row_bytes / element_bytes(),
            .column_stride = column_bytes / element_bytes(),
            .batch_stride = batch_bytes / element_bytes(),
            .offset = before / element_bytes()};
  }

  /// Calls submit(handle, queue) after the streams' work, and waits for its task, or makes `waiter`
  /// wait for it.
  template <class Submit>
  void run(const Streams& streams, Waiter waiter, const Submit& submit) const {
    try {
      const Task task = without_gil([&] {
        for (const Address stream : streams) {
          context_.queue.after_stream(reinterpret_cast<NativeStream>(stream));
        }
        return submit(context_.handle, context_.queue);
      });
      if (waiter) {
        without_gil([&] { task.hold_stream(reinterpret_cast<NativeStream>(*waiter)); });
      } else {
        interruptibly({}, [&](Timeout slice) { task.wait(slice); });
      }
    } catch (...) {
      std::vector<Shared> kept;
      std::ranges::transform(owners_, std::back_inserter(kept), share);
      without_gil([&] { context_.queue.so_far().on_completion([kept](std::exception_ptr) {}); });
      throw;
    }
  }

 private:
  [[nodiscard]] Count element_bytes() const { return static_cast<Count>(size_of(shape_.scalar)); }

  Buffer borrow(Address address, Count size_bytes, nb::handle owner) {
    owners_.push_back(owner);
    const Device& device = context_.handle.device();
    if (!device.capabilities().shared_addresses) {  // Then the package passes only its Buffers.
      return *nb::cast<const PyBuffer&>(owner);
    }
    return without_gil([&] { return device.wrap(reinterpret_cast<void*>(address), size_bytes); });
  }

  Context& context_;
  Matrix shape_;
  linalg::Triangle triangle_;
  std::vector<nb::handle> owners_;
};

/// Gives the shifts, if jitter was needed, and the first matrix that has no factor, if any.
nb::tuple factor(const Held<Context>& self, const Streams& streams, const Form& form,
                 const Strided& a, const Dense& result, std::optional<double> first_jitter) {
  constexpr linalg::FactorOptions kAsNumPy{.clear_other_triangle = true, .refuse_infinity = true};
  Operands operands(self, form);
  const linalg::View source = operands.view(a);
  const linalg::Factor target = operands.factor(result);
  linalg::Status status;
  operands.run(streams, {}, [&](const linalg::Handle& handle, const Queue& queue) {
    status = self->fresh_status(source.batch);
    return handle.factor(queue, source, target, status, kAsNumPy);
  });
  std::optional<std::vector<double>> shifts;
  if (self->has_failed() && first_jitter) {
    const Unlocked unlocked;
    shifts = self->handle.retry_with_jitter(self->queue, source, target, status, kAsNumPy,
                                            {.first = *first_jitter});
  }
  if (!self->has_failed()) {
    return nb::make_tuple(shifts, nb::none());
  }
  const auto [matrix, pivot, entry] = *without_gil([&] {
    return self->handle.first_failure(self->queue, source, target.triangle, status.info);
  });
  const nb::object cause =
      entry ? nb::object(nb::make_tuple(entry->row, entry->column, entry->value)) : nb::none();
  return nb::make_tuple(shifts, nb::make_tuple(matrix, pivot, cause));
}

/// Gives each matrix's `info` if it failed, and otherwise nothing.
std::vector<std::int32_t> update(const Held<Context>& self, const Streams& streams,
                                 const Form& form, const Dense& factor, const Strided& v,
                                 bool downdate) {
  Operands operands(self, form);
  const linalg::Factor target = operands.factor(factor);
  const linalg::View vectors = operands.view(v);
  linalg::Status status;
  operands.run(streams, {}, [&](const linalg::Handle& handle, const Queue& queue) {
    status = self->fresh_status(vectors.batch);
    return downdate ? handle.downdate(queue, target, vectors, status)
                    : handle.update(queue, target, vectors, status);
  });
  std::vector<std::int32_t> info;
  if (self->has_failed()) {
    info.resize(vectors.batch);
    without_gil([&] { status.info.download(std::span{info}); });
  }
  return info;
}

void bind_handle(nb::module_& module) {
  using Self = const Held<Context>&;
  nb::class_<Held<Context>>(module, "Handle")
      .def("__init__",
           [](Held<Context>* self, const Held<Device>& device) {
             new (self) Held<Context>(without_gil([&] { return Context(*device); }));
           })
      .def("factor", factor, "streams"_a, "form"_a, "a"_a, "result"_a, "first_jitter"_a.none())
      .def("update", update)
      .def(
          "solve",
          [](Self self, const Streams& streams, Waiter waiter, const Form& form,
             const Dense& factor, int system, const Strided& b, const Dense& x) {
            Operands operands(self, form);
            const linalg::Factor l = operands.factor(factor);
            const linalg::View sides = operands.view(b);
            const Matrix solution = operands.matrix(x, sides.columns);
            operands.run(streams, waiter, [&](const linalg::Handle& handle, const Queue& queue) {
              return handle.solve(queue, l, static_cast<linalg::System>(system), sides, solution);
            });
          },
          "streams"_a, "waiter"_a.none(), "form"_a, "factor"_a, "system"_a, "b"_a, "x"_a)
      .def(
          "inverse",
          [](Self self, const Streams& streams, Waiter waiter, const Form& form,
             const Dense& factor, const Dense& result) {
            Operands operands(self, form);
            const linalg::Factor l = operands.factor(factor);
            const Matrix inverse = operands.factor(result).matrix;
            operands.run(streams, waiter, [&](const linalg::Handle& handle, const Queue& queue) {
              return handle.inverse(queue, l, inverse);
            });
          },
          "streams"_a, "waiter"_a.none(), "form"_a, "factor"_a, "to"_a)
      .def("copy",
           [](Self self, const Streams& streams, const Form& form, const Dense& from,
              const Dense& to) {
             Operands operands(self, form);
             const Matrix source = operands.factor(from).matrix;
             const Matrix target = operands.factor(to).matrix;
             operands.run(streams, {}, [&](const linalg::Handle& handle, const Queue& queue) {
               return handle.copy(queue, target, view_of(source));
             });
           })
      .def(
          "write_log_determinant",
          [](Self self, const Streams& streams, Waiter waiter, const Form& form,
             const Dense& factor, const Dense& result) {
            Operands operands(self, form);
            const linalg::Factor l = operands.factor(factor);
            const Buffer doubles = operands.doubles(result);
            operands.run(streams, waiter, [&](const linalg::Handle& handle, const Queue& queue) {
              return handle.log_determinant(queue, l, {}, doubles);
            });
          },
          "streams"_a, "waiter"_a.none(), "form"_a, "factor"_a, "to"_a)
      .def("log_determinant", [](Self self, const Form& form, const Dense& factor,
                                 const nb::ndarray<double, nb::c_contig, nb::device::cpu>& result) {
        Operands operands(self, form);
        const linalg::Factor l = operands.factor(factor);
        operands.run({}, {}, [&](const linalg::Handle& handle, const Queue& queue) {
          return handle.log_determinant(queue, l, {}, self->results(l.matrix.batch));
        });
        const Unlocked unlocked;
        self->results(l.matrix.batch).download(std::span(result.data(), result.size()));
      });
}

}  // namespace

void bind_linalg(nb::module_& module) {
  bind_cholesky(module);
  bind_handle(module);
}

}  // namespace ringlane::python
