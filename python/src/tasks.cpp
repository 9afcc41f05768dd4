// Tasks, signals, and the options that tie them together.
#include "call.hpp"

namespace ringlane::python {
namespace {

using namespace nb::literals;

nb::object helper(const char* name) { return nb::module_::import_("ringlane._tasks").attr(name); }

void bind_task(nb::module_& module) {
  nb::class_<PyTask>(module, "Task",
                     "Something that was submitted. It is free to drop, and can be awaited.")
      .def(
          "wait",
          [](const PyTask& self, Seconds timeout) {
            interruptibly(timeout, [&](Timeout slice) { self.task.wait(slice); });
            release_dropped();
          },
          "timeout"_a = nb::none(),
          "Waits until the task has ended, and raises what made it fail. After `timeout` seconds "
          "it raises Timeout, and the task goes on.")
      .def(
          "done",
          [](const PyTask& self) {
            refuse_if_forked();
            return self.task.done();
          },
          "Whether the task has ended, well or badly. Never blocks.")
      .def(
          "cancel",
          [](const PyTask& self) {
            ++failures_reported;
            return without_gil([&] { return self.task.cancel(); });
          },
          "Makes the task and its dependants fail with Cancelled. False if it has started.")
      .def(
          "add_done_callback",
          [](nb::pointer_and_handle<PyTask> self, nb::handle function) {
            auto call =
                callback_function(invoke(helper("callback"), function, self.h), self.p->task);
            const Unlocked unlocked;
            self.p->task.on_completion([call = std::move(call)](const auto&) { call(); });
          },
          "function"_a, "Calls `function(task)` on another thread, once the task has ended.")
      .def(
          "hold_stream",
          [](const PyTask& self, nb::handle stream) {
            const auto handle = nb::cast<std::uintptr_t>(invoke(helper("stream_handle"), stream));
            const Unlocked unlocked;
            self.task.hold_stream(reinterpret_cast<NativeStream>(handle));
          },
          "stream"_a, "Makes later work in a CUDA stream wait for this task, as an event does.")
      .def(
          "times",
          [](const PyTask& self) {
            const TaskTimes times = interruptibly({}, [&](Timeout slice) {
              self.task.wait(slice);
              return self.task.times();
            });
            return invoke(helper("TaskTimes"), nb::int_(times.submitted_ns),
                          nb::int_(times.ready_ns), nb::int_(times.started_ns),
                          nb::int_(times.ended_ns));
          },
          "Waits for the task, and gives its times. Its queue must take timestamps.")
      .def("__await__",
           [](nb::pointer_and_handle<PyTask> self) { return invoke(helper("awaiting"), self.h); });
}

void bind_signal(nb::module_& module) {
  using PySignal = Held<Signal>;
  nb::class_<Held<Condition>>(module, "Condition").doc() =
      "A test of a signal, for tasks to wait on.";
  nb::class_<Held<Update>>(module, "Update").doc() = "A change of a signal, for tasks to make.";
  nb::class_<PySignal>(module, "Signal")
      .def("__init__", [](PySignal* self, const PySignal& other) { new (self) PySignal(*other); })
      .def(
          "_value", [](const PySignal& self) { return self->value(); }, WithoutGil())
      .def(
          "_set", [](const PySignal& self, std::uint64_t value) { self->set(value); }, WithoutGil())
      .def(
          "_add", [](const PySignal& self, std::int64_t amount) { self->add(amount); },
          WithoutGil())
      .def("_condition",
           [](const PySignal& self, int comparison, std::uint64_t value) {
             return Held(Condition{*self, static_cast<Comparison>(comparison), value});
           })
      .def("_setting",
           [](const PySignal& self, std::uint64_t value) { return Held(self->setting(value)); })
      .def("_adding",
           [](const PySignal& self, std::int64_t amount) { return Held(self->adding(amount)); });
  module.def(
      "wait_until",
      [](const Held<Condition>& condition, Seconds timeout) {
        return interruptibly(timeout, [&](Timeout slice) {
          return condition->signal.wait(condition->comparison, condition->value, slice);
        });
      },
      "condition"_a, "timeout"_a.none());
}

/// The ringlane values inside a list of Python objects.
template <class Object, class Value>
void unwrap(const nb::list& objects, std::vector<Value>& values) {
  for (const nb::handle object : objects) {
    const auto& held = nb::cast<const Object&>(object);
    if constexpr (std::same_as<Object, PyTask>) {
      values.push_back(held.task);
    } else {
      values.push_back(*held);
    }
  }
}

void bind_options(nb::module_& module) {
  nb::class_<TaskOptions>(module, "Options")
      .def(
          "__init__",
          [](TaskOptions* self, std::string label, const nb::list& after, const nb::list& waits,
             Seconds wait_timeout, const nb::list& updates, const nb::list& reads,
             const nb::list& writes) {
            TaskOptions options{.label = std::move(label),
                                .wait_timeout = to_timeout(wait_timeout)};
            unwrap<PyTask>(after, options.after);
            unwrap<Held<Condition>>(waits, options.waits);
            unwrap<Held<Update>>(updates, options.updates);
            unwrap<PyBuffer>(reads, options.reads);
            unwrap<PyBuffer>(writes, options.writes);
            new (self) TaskOptions(std::move(options));
          },
          "label"_a, "after"_a, "waits"_a, "wait_timeout"_a.none(), "updates"_a, "reads"_a,
          "writes"_a)
      .def("set_predicate",
           [](TaskOptions& self, const PyBuffer& word, int comparison, std::uint64_t value) {
             self.only_if = Predicate{*word, static_cast<Comparison>(comparison), value};
           });
  nb::class_<Launch>(module, "Launch")
      .def(nb::init<>())
      .def(
          "set",
          [](Launch& self, nb::handle name, nb::handle value) {
            return set_field(self, name.ptr(), value.ptr());
          },
          "name"_a, "value"_a.none());
  nb::class_<Local>(module, "Local", "For a `__local` pointer of OpenCL C: bytes for each block.")
      .def(nb::init<std::size_t>(), "nbytes"_a);
  nb::class_<Indirect>(module, "Indirect")
      .def("__init__", [](Indirect* self, const PyBuffer& value) { new (self) Indirect(*value); });
}

}  // namespace

void bind_tasks(nb::module_& module) {
  bind_task(module);
  bind_signal(module);
  bind_options(module);
}

}  // namespace ringlane::python
