// Buffers, and arrays on their way in and out.
#include <nanobind/ndarray.h>

#include "call.hpp"

namespace ringlane::python {
namespace {

using Bytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ConstBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// The buffer protocol, through the NumPy view that the Python class gives.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  try {
    return PyObject_GetBuffer(invoke(nb::getattr(self, "_buffer_protocol")).ptr(), view, flags);
  } catch (...) {
    view->obj = nullptr;
    raise_current();
    return -1;
  }
}

PyType_Slot buffer_slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};

PyBuffer view_of(const PyBuffer& whole, std::size_t offset_bytes, std::size_t size_bytes) {
  PyBuffer part(whole->view(offset_bytes, size_bytes));
  part.users = whole.users;
  return part;
}

std::vector<PyTask> tasks_to_await(nb::pointer_and_handle<PyBuffer> self) {
  refuse_if_forked();
  std::vector<PyTask> tasks;
  // Later tasks may be waiting for the host function that asks.
  if (!in_host_function()) {
    for (Task& task : self.p->users->to_await()) {
      tasks.push_back({std::move(task), nb::borrow(self.h)});
    }
  }
  return tasks;
}

/// What a DLPack capsule describes, and last, what keeps its memory alive.
nb::tuple read_capsule(nb::handle capsule) {
  using Array = nb::ndarray<nb::ro>;
  nb::ndarray<> writable;
  const bool read_only = !nb::try_cast(capsule, writable, false);
  auto array =
      std::make_unique<Array>(read_only ? nb::cast<Array>(capsule, false) : Array(writable));
  nb::list shape;
  nb::list strides;
  for (std::size_t axis = 0; axis < array->ndim(); ++axis) {
    shape.append(array->shape(axis));
    strides.append(array->stride(axis) * static_cast<std::int64_t>(array->itemsize()));
  }
  const auto address = reinterpret_cast<std::uintptr_t>(array->data());
  const nb::dlpack::dtype type = array->dtype();
  const nb::capsule owner(array.release(),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  return nb::make_tuple(address, nb::tuple(shape), nb::tuple(strides),
                        nb::make_tuple(type.code, type.bits, type.lanes), read_only, owner);
}

/// An object whose __dlpack__ gives the buffer's memory.
nb::object exporter(nb::pointer_and_handle<PyBuffer> self, const std::vector<std::size_t>& shape,
                    std::uint8_t code, std::uint8_t bits, int device_type, int device_id) {
  const Buffer& buffer = **self.p;
  void* data =
      device_type == nb::device::cpu::value ? buffer.host_span<std::byte>().data() : buffer.data();
  const auto make = [&]<class... Tags>() {
    return nb::cast(nb::ndarray<nb::array_api, Tags...>(data, shape.size(), shape.data(), self.h,
                                                        nullptr, {code, bits, 1}, device_type,
                                                        device_id));
  };
  return self.p->element.read_only ? make.operator()<nb::ro>() : make.operator()<>();
}

}  // namespace

void bind_buffers(nb::module_& module) {
  module.def("read_capsule", read_capsule);
  nb::class_<PyBuffer>(module, "Buffer", nb::type_slots(buffer_slots))
      .def("__init__",
           [](PyBuffer* self, const PyBuffer& other, int code, bool read_only) {
             new (self) PyBuffer(*other);
             self->element = Element::of(code, read_only);
             self->users = other.users;
           })
      .def("_size_bytes", [](const PyBuffer& self) { return self->size_bytes(); })
      .def("_in_host_memory", [](const PyBuffer& self) { return self->memory() == Memory::host; })
      .def("_address",
           [](const PyBuffer& self) { return reinterpret_cast<std::uintptr_t>(self->data()); })
      .def("_view", view_of)
      .def("_to_await", tasks_to_await)
      .def("_exporter", exporter)
      .def("_upload",
           [](const PyBuffer& self, const ConstBytes& from) {
             const Unlocked unlocked;
             self->upload(std::span(from.data(), from.size()));
           })
      .def("_download",
           [](const PyBuffer& self, const Bytes& to) {
             const Unlocked unlocked;
             self->download(std::span(to.data(), to.size()));
           })
      .def(
          "_copy_from", [](const PyBuffer& self, const PyBuffer& from) { self->copy_from(*from); },
          WithoutGil())
      .def("_fill", [](const PyBuffer& self, const nb::bytes& pattern) {
        with_pattern(bytes_of(pattern), [&](const auto& value) {
          const Unlocked unlocked;
          self->fill(value);
        });
      });
}

}  // namespace ringlane::python
