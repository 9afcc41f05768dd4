// A kernel's launch and arguments, from Python objects. This is most of what a submission costs, so
// it takes only the usual forms, and leaves the rest, and all explaining, to _arguments.py.
#pragma once

#include "objects.hpp"

namespace ringlane::python {

struct Local {
  std::size_t size_bytes;
};

struct Indirect : Held<Buffer> {
  using Held::Held;
};

/// Sets the field called `name`. Returns false if there is none, or `value` does not suit it.
bool set_field(Launch& launch, PyObject* name, PyObject* value);

/// It refers to the objects, which must outlive it.
struct Call {
  /// Returns false if an object needs converting first, or does not suit its parameter. With a
  /// `queue`, it also takes the tensors that Queue._share_tensor makes Buffers of.
  bool take(const PyKernel& kernel, std::span<PyObject* const> objects, PyObject* queue = nullptr);

  /// The stream whose work the task must follow, if it has tensors that may not be ready.
  [[nodiscard]] std::optional<NativeStream> busy_stream(PyObject* queue) const;

  /// For what _arguments.py has converted.
  static Call of(const PyKernel& kernel, const nb::tuple& objects);

  std::vector<Argument> arguments;
  UsersOfBuffers buffers;
  std::vector<nb::object> tensors;  ///< As Buffers.
};

/// `object`'s contents if it is a T, else null.
template <class T>
T* instance_of(PyObject* object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<T>().ptr());
  return PyObject_TypeCheck(object, type) && nb::inst_ready(object) ? nb::inst_ptr<T>(object)
                                                                    : nullptr;
}

inline std::span<const std::byte> bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// Calls `fill(value)` with a value that has these bytes.
template <std::size_t kSize = 1, class Fill>
auto with_pattern(std::span<const std::byte> bytes, const Fill& fill) {
  constexpr std::size_t kLargest = 16;
  if (bytes.size() == kSize) {
    std::array<std::byte, kSize> value{};
    std::ranges::copy(bytes, value.begin());
    return fill(value);
  }
  if constexpr (kSize < kLargest) {
    return with_pattern<2 * kSize>(bytes, fill);
  } else {
    throw Error(ErrorCode::invalid_argument,
                "fill takes elements of 1, 2, 4, 8 or 16 bytes; upload an array instead");
  }
}

}  // namespace ringlane::python
