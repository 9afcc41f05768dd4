// Devices and programs. Descriptions leave as dictionaries, for the dataclasses of _info.py.
#include <pthread.h>

#include <future>
#include <thread>

#include "call.hpp"

namespace ringlane::python {
namespace {

using namespace nb::literals;

template <class... Fields>
nb::object dictionary(Fields&&... fields) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<Fields>(fields)...);
}

nb::object describe(const Capabilities& can) {
  return dictionary(
      "ptx"_a = can.ptx, "cooperative_launch"_a = can.cooperative_launch,
      "native_streams"_a = can.native_streams, "device_side_waits"_a = can.device_side_waits,
      "device_side_enqueue"_a = can.device_side_enqueue, "host_memory"_a = can.host_memory,
      "survives_faults"_a = can.survives_faults, "cuda_source"_a = can.cuda_source,
      "opencl_source"_a = can.opencl_source, "resident_kernels"_a = can.resident_kernels,
      "shared_addresses"_a = can.shared_addresses, "float64"_a = can.float64);
}

nb::object describe(const DeviceInfo& info) {
  return dictionary("id"_a = info.id, "backend"_a = info.backend, "name"_a = info.name,
                    "target"_a = info.target, "compute_units"_a = info.compute_units,
                    "max_block"_a = info.max_block, "max_shared_bytes"_a = info.max_shared_bytes,
                    "memory_bytes"_a = info.memory_bytes,
                    "capabilities"_a = describe(info.capabilities));
}

nb::object describe(const Parameter& parameter) {
  // In the order of Parameter::Kind.
  constexpr std::array kKinds{"pointer",   "signed_integer", "unsigned_integer",
                              "integer",   "floating",       "boolean",
                              "aggregate", "unknown",        "local"};
  const std::optional<ElementType>& element = parameter.element;
  return dictionary("name"_a = parameter.name, "type"_a = parameter.type,
                    "kind"_a = kKinds.at(static_cast<std::size_t>(parameter.kind)),
                    "nbytes"_a = parameter.size_bytes,
                    "element"_a = element ? nb::cast(to_string(*element)) : nb::none(),
                    "readonly"_a = parameter.read_only);
}

nb::object describe(const KernelReport& row) {
  return dictionary("kernel"_a = row.kernel, "path"_a = to_string(row.path),
                    "reason"_a = row.reason, "tasks"_a = row.tasks);
}

template <class T>
nb::list describe(const std::vector<T>& all) {
  nb::list list;
  for (const T& each : all) {
    list.append(describe(each));
  }
  return list;
}

nb::object describe_kernel(const PyKernel& kernel) {
  const KernelInfo& info = kernel->info();
  const std::optional<Dim3>& block = info.required_block;
  const auto required =
      block ? std::optional(std::array{block->x, block->y, block->z}) : std::nullopt;
  return dictionary("name"_a = info.name, "symbol"_a = info.symbol,
                    "parameters"_a = describe(info.parameters), "max_block"_a = info.max_block,
                    "preferred_multiple"_a = info.preferred_multiple,
                    "registers"_a = info.registers, "shared_bytes"_a = info.shared_bytes,
                    "spill_bytes"_a = info.spill_bytes, "path"_a = to_string(info.path),
                    "reason"_a = info.reason, "required_block"_a = required);
}

/// Runs `compile` on a thread of its own, so that this one handles Ctrl-C. A compiler cannot be
/// interrupted, so it is then left to finish, and `compile` must own all that it uses.
template <class Compile>
auto compile_interruptibly(Compile compile) {
  constexpr std::chrono::milliseconds kSlice{100};
  refuse_if_forked();
  std::packaged_task task(std::move(compile));
  auto result = task.get_future();
  std::thread([task = std::move(task)]() mutable {
    pthread_setname_np(pthread_self(), "rl:compile");
    task();
  }).detach();
  const auto is_ready = [&] {
    return without_gil([&] { return result.wait_for(kSlice) == std::future_status::ready; });
  };
  try {
    for (bool ready = false; !ready; check_signals()) {
      ready = is_ready();
    }
  } catch (const nb::python_error&) {
    // A terminal's Ctrl-C ends the host's compiler too. Give the thread time to remove its files.
    is_ready();
    without_gil([&] { result = {}; });
    throw;
  }
  return without_gil([&] { return result.get(); });
}

void bind_programs(nb::module_& module) {
  using Strings = std::vector<std::string>;
  using Table = std::map<std::string, std::string>;
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<std::string, Table, Strings, Table, Strings, Strings>());
  module.def("compile", [](const std::string& source, const std::string& target,
                           const CompileOptions& options) {
    const Binary binary = compile_interruptibly([=] { return compile(source, target, options); });
    return nb::bytes(binary.bytes.data(), binary.bytes.size());
  });

  module.def("misreads", [](int wanted, int given) {
    return Element::of(given, false).is_misread_by({.element = Element::of(wanted, false).type});
  });

  nb::class_<PyKernel>(module, "Kernel")
      .def("__init__", [](PyKernel* self, const PyKernel& other) { new (self) PyKernel(*other); })
      .def("_describe", describe_kernel);

  using PyProgram = Held<Program>;
  nb::class_<PyProgram>(module, "Program")
      .def("kernel", [](const PyProgram& self,
                        std::string_view name) { return PyKernel(self->kernel(name)); })
      .def("kernels",
           [](const PyProgram& self) {
             nb::list kernels;
             for (const Kernel& kernel : self->kernels()) {
               kernels.append(PyKernel(kernel));
             }
             return kernels;
           })
      .def(
          "variable",
          [](const PyProgram& self, std::string_view name) {
            return PyBuffer(self->variable(name));
          },
          WithoutGil())
      .def("log", [](const PyProgram& self) { return self->log(); });
}

void bind_device(nb::module_& module) {
  using PyDevice = Held<Device>;
  using Path = const std::string&;
  nb::class_<PyDevice>(module, "Device")
      .def("__init__",
           [](PyDevice* self, std::string_view id, std::uint32_t workers, bool dedicated,
              bool timestamps, std::size_t trace_capacity) {
             note_start();
             const DeviceOptions options{.workers = workers,
                                         .dedicated = dedicated,
                                         .timestamps = timestamps,
                                         .trace_capacity = trace_capacity};
             new (self) PyDevice(without_gil([&] { return Device::open(id, options); }));
           })
      .def("describe", [](const PyDevice& self) { return describe(self->info()); })
      .def("workers", [](const PyDevice& self) { return self->workers(); })
      .def(
          "allocate",
          [](const PyDevice& self, std::size_t size_bytes, bool on_host) {
            return PyBuffer(self->allocate(size_bytes, on_host ? Memory::host : Memory::device));
          },
          WithoutGil())
      .def("wrap",
           [](const PyDevice& self, std::uintptr_t address, std::size_t size, nb::handle owner) {
             const Shared shared = share(owner);
             const Unlocked unlocked;
             return PyBuffer(self->wrap(reinterpret_cast<void*>(address), size, shared));
           })
      .def("compile",
           [](const PyDevice& self, const std::string& source, const CompileOptions& options) {
             return Held(compile_interruptibly(
                 [=, device = *self] { return device.compile(source, options); }));
           })
      .def("compile_file",
           [](const PyDevice& self, Path path, const CompileOptions& options) {
             return Held(compile_interruptibly(
                 [=, device = *self] { return device.compile_file(path, options); }));
           })
      .def("load",
           [](const PyDevice& self, const nb::bytes& binary) {
             const std::string_view bytes(binary.c_str(), binary.size());
             return Held(without_gil([&] { return self->load(bytes); }));
           })
      .def(
          "make_graph", [](const PyDevice& self) { return PyGraph(self->make_graph()); },
          WithoutGil())
      .def(
          "make_signal",
          [](const PyDevice& self, const std::string& name, std::uint64_t initial, int home) {
            return Held(self->make_signal({name, initial, static_cast<SignalHome>(home)}));
          },
          WithoutGil())
      .def(
          "open_shared_signal",
          [](const PyDevice& self, Path name) { return Held(self->open_shared_signal(name)); },
          WithoutGil())
      .def(
          "watch",
          [](const PyDevice& self, const PyBuffer& word) { return Held(self->watch(*word)); },
          WithoutGil())
      .def("report",
           [](const PyDevice& self) {
             return describe(without_gil([&] { return self->report(); }));
           })
      .def(
          "dump", [](const PyDevice& self) { return self->dump(); }, WithoutGil())
      .def(
          "parked", [](const PyDevice& self) { return self->parked(); }, WithoutGil())
      .def("read_clock",
           [](const PyDevice& self) {
             const ClockReading now = without_gil([&] { return self->read_clock(); });
             return nb::make_tuple(now.device_ns, now.cpu_ns, now.system_ns, now.error_bound_ns,
                                   now.drift_ppm);
           })
      .def("write_trace", [](const PyDevice& self, Path path) {
        const TraceSummary summary = without_gil([&] { return self->write_trace(path); });
        return nb::make_tuple(summary.events, summary.dropped);
      });
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_programs(module);
  bind_device(module);
  module.def("devices", [] {
    note_start();
    return describe(without_gil(Device::list));
  });
  module.def("absent_backends", [] {
    note_start();
    return without_gil(Device::absent_backends);
  });
  module.def("remove_shared_signal", Device::remove_shared_signal);
}

}  // namespace ringlane::python
