#include "call.hpp"

#include <cmath>
#include <limits>

namespace ringlane::python {
namespace {

/// Finds a string among a few. Those in Python's source are interned, and so compare by address.
template <std::size_t kCount>
class Words {
 public:
  explicit Words(const std::array<const char*, kCount>& texts) {
    std::ranges::transform(texts, words_.begin(), PyUnicode_InternFromString);
  }

  /// Its index, or kCount.
  std::size_t find(PyObject* word) const {
    auto found = std::ranges::find(words_, word);
    if (found == words_.end() && PyUnicode_Check(word)) {
      found = std::ranges::find_if(
          words_, [&](PyObject* known) { return PyUnicode_Compare(known, word) == 0; });
    }
    return found - words_.begin();
  }

  template <class Enum>
  bool read(PyObject* word, Enum& value) const {
    const std::size_t index = find(word);
    value = static_cast<Enum>(index % kCount);
    return index != kCount;
  }

 private:
  std::array<PyObject*, kCount> words_;
};

bool read_integer(PyObject* object, std::int64_t& value) {
  int overflow = 0;
  value = PyIndex_Check(object) != 0 ? PyLong_AsLongLongAndOverflow(object, &overflow) : -1;
  if (value < 0) {
    PyErr_Clear();
  }
  return value >= 0;
}

bool read_extents(PyObject* object, std::array<std::int64_t*, 3> extents) {
  if (read_integer(object, *extents[0])) {
    return true;
  }
  if (!PyTuple_Check(object) && !PyList_Check(object)) {
    return false;
  }
  const nb::tuple items(nb::handle{object});
  bool fits = !items.empty() && items.size() <= extents.size();
  for (std::size_t axis = 0; fits && axis < items.size(); ++axis) {
    fits = read_integer(items[axis].ptr(), *extents[axis]);
  }
  return fits;
}

std::optional<Argument> from_integer(PyObject* object) {
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow == 0) {
    return value;
  }
  const unsigned long long large = PyLong_AsUnsignedLongLong(object);
  if (PyErr_Occurred() == nullptr) {
    return large;
  }
  PyErr_Clear();
  return std::nullopt;
}

/// Python has only doubles, so they are rounded for a float.
std::optional<Argument> from_float(double value, const Parameter& parameter) {
  if (parameter.kind != Parameter::Kind::floating || parameter.size_bytes != sizeof(float)) {
    return value;
  }
  const auto rounded = static_cast<float>(value);
  static_assert(std::numeric_limits<float>::is_iec559, "too large a value becomes infinite");
  return std::isinf(rounded) == std::isinf(value) ? std::optional<Argument>(rounded) : std::nullopt;
}

bool suits(const Element& given, const Parameter& parameter) {
  return !given.is_misread_by(parameter) && (!given.read_only || parameter.read_only);
}

/// Anything but a buffer.
std::optional<Argument> from_value(PyObject* object, const Parameter& parameter) {
  if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    return from_integer(object);
  }
  if (PyFloat_CheckExact(object)) {
    return from_float(PyFloat_AsDouble(object), parameter);
  }
  if (object == Py_None) {
    return Argument(nullptr);
  }
  if (PyBytes_CheckExact(object) && parameter.kind != Parameter::Kind::pointer) {
    return Argument::from_bytes(bytes_of(nb::borrow<nb::bytes>(object)));
  }
  if (const auto* signal = instance_of<Held<Signal>>(object)) {
    return Argument(**signal);
  }
  if (const auto* queue = instance_of<PyQueue>(object)) {
    return Argument(**queue);
  }
  if (const auto* kernel = instance_of<PyKernel>(object)) {
    return Argument(**kernel);
  }
  if (const auto* memory = instance_of<Local>(object)) {
    return local(memory->size_bytes);
  }
  if (const auto* value = instance_of<Indirect>(object)) {
    return indirect(**value);
  }
  return std::nullopt;
}

/// `name` is interned, and `argument` may be null.
nb::object call_method(PyObject* self, PyObject* name, PyObject* argument = nullptr) {
  PyObject* result =
      or_sleep([&] { return PyObject_CallMethodObjArgs(self, name, argument, nullptr); });
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

}  // namespace

bool set_field(Launch& launch, PyObject* name, PyObject* value) {
  enum Field { grid, block, shared_bytes, path, acquire, release, cooperative, offset };
  static const Words<8> fields(
      {"grid", "block", "shared_bytes", "path", "acquire", "release", "cooperative", "offset"});
  static const Words<3> paths({"auto", "resident", "launch"});
  static const Words<3> fences({"none", "device", "system"});
  switch (fields.find(name)) {
    case grid:
      return read_extents(value, {&launch.grid.x, &launch.grid.y, &launch.grid.z});
    case block:
      return read_extents(value, {&launch.block.x, &launch.block.y, &launch.block.z});
    case shared_bytes: {
      std::int64_t bytes = 0;
      const bool fits = read_integer(value, bytes);
      launch.shared_bytes = bytes;
      return fits;
    }
    case path:
      return paths.read(value, launch.path);
    case acquire:
      return fences.read(value, launch.acquire);
    case release:
      return fences.read(value, launch.release);
    case cooperative:
      launch.cooperative = value == Py_True;
      return PyBool_Check(value);
    case offset:
      return read_extents(value, {&launch.offset[0], &launch.offset[1], &launch.offset[2]});
    default:
      return false;
  }
}

bool Call::take(const PyKernel& kernel, std::span<PyObject* const> objects, PyObject* queue) {
  static PyObject* const share_tensor = PyUnicode_InternFromString("_share_tensor");
  const std::vector<Parameter>& parameters = kernel->info().parameters;
  if (objects.size() != parameters.size()) {
    return false;
  }
  arguments.reserve(objects.size());
  buffers.reserve(objects.size());
  for (std::size_t index = 0; index < objects.size(); ++index) {
    const Parameter& parameter = parameters[index];
    const auto* buffer = instance_of<PyBuffer>(objects[index]);
    if (buffer == nullptr) {
      if (const auto argument = from_value(objects[index], parameter)) {
        arguments.push_back(*argument);
        continue;
      }
      if (queue == nullptr || parameter.kind != Parameter::Kind::pointer) {
        return false;
      }
      tensors.push_back(call_method(queue, share_tensor, objects[index]));
      buffer = instance_of<PyBuffer>(tensors.back().ptr());
    }
    if (buffer == nullptr || !suits(buffer->element, parameter)) {
      return false;
    }
    arguments.emplace_back(**buffer);
    buffers.push_back(buffer->users);
  }
  return true;
}

std::optional<NativeStream> Call::busy_stream(PyObject* queue) const {
  static PyObject* const name = PyUnicode_InternFromString("_busy_tensor_stream");
  if (tensors.empty()) {
    return std::nullopt;
  }
  const nb::object stream = call_method(queue, name);
  if (stream.is_none()) {
    return std::nullopt;
  }
  return reinterpret_cast<NativeStream>(nb::cast<std::uintptr_t>(stream));
}

Call Call::of(const PyKernel& kernel, const nb::tuple& objects) {
  std::vector<PyObject*> items;
  for (const nb::handle item : objects) {
    items.push_back(item.ptr());
  }
  Call call;
  if (!call.take(kernel, items)) {
    throw nb::type_error("the arguments were not converted for this kernel");
  }
  return call;
}

}  // namespace ringlane::python
