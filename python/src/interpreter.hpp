// Living with the interpreter: its lock, its signals, its exit, and fork.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <ringlane/error.hpp>
#include <ringlane/task.hpp>
#include <ringlane/time.hpp>

namespace ringlane::python {

namespace nb = nanobind;

/// For calls that take the GIL or run Python code. Python ends a thread that asks for the GIL after
/// the interpreter has gone by unwinding its stack, which C++ frames do not survive. Such a thread
/// sleeps here instead, until the process ends. `call` must not throw.
template <class Call>
auto or_sleep(const Call& call) noexcept {
  try {
    return call();
  } catch (...) {
    while (true) {
      pause();
    }
  }
}

/// From now on, a forked child may not use ringlane.
void note_start();
[[nodiscard]] bool forked();
void refuse_if_forked();

/// Lets other Python threads run. Every call that can block holds one, since what it waits for may
/// be a host task that needs the GIL. Throws Error in a forked child.
class Unlocked {
 public:
  Unlocked() {
    refuse_if_forked();
    thread_ = PyEval_SaveThread();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    or_sleep([&] { PyEval_RestoreThread(thread_); });
  }

  /// Takes the GIL for a moment, to let signal handlers run. Throws what they raise.
  void check_signals() const;

 private:
  PyThreadState* thread_;
};

using WithoutGil = nb::call_guard<Unlocked>;

template <class Call>
auto without_gil(const Call& call) {
  const Unlocked unlocked;
  return call();
}

/// A reference that any thread may drop, under any lock. The object is let go later, by a thread
/// that has the GIL, and never once the interpreter is exiting.
using Shared = std::shared_ptr<PyObject>;
Shared share(nb::handle object);
void release_dropped();

/// `function(arguments...)`, for a thread that has the GIL.
template <class... Objects>
nb::object invoke(nb::handle function, Objects... arguments) {
  PyObject* result = or_sleep(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

/// `function` for ringlane's threads to call. What it raises is raised again by whoever waits.
std::function<void()> host_function(nb::handle function);
/// For a task that may call such a function: the interpreter's exit gives it time to.
void await_at_exit(const Task& task);
/// `function` for Task::on_completion of `task`. The interpreter's exit waits for that too.
std::function<void()> callback_function(nb::handle function, const Task& task);
[[nodiscard]] bool in_host_function();

/// How often a failure has been reported to Python, or Python has cancelled a task. Guarded by the
/// GIL.
inline std::uint64_t failures_reported = 0;

/// Sets Python's error from the C++ exception that is being handled.
void raise_current() noexcept;

/// Seconds, or nothing for no limit.
using Seconds = std::optional<double>;
Timeout to_timeout(Seconds seconds);

/// Lets signal handlers run, and throws what they raise.
void check_signals();

/// `error`, which came of a wait's last slice, as if the wait had been one piece.
Error whole_timeout(const Error& error, double seconds);

/// Calls `wait(timeout)` without the GIL, in slices, so that Ctrl-C is handled. `wait` throws when
/// its time runs out.
template <class Wait>
auto interruptibly(Seconds seconds, const Wait& wait) {
  using Clock = std::chrono::steady_clock;
  constexpr Timeout kSlice = std::chrono::milliseconds(100);
  for (Timeout left = to_timeout(seconds);;) {
    const Timeout slice = std::min(left, kSlice);
    const Clock::time_point start = Clock::now();
    try {
      const Unlocked unlocked;
      return wait(slice);
    } catch (const Error& error) {
      const Timeout spent = Clock::now() - start;
      // A timeout that comes early is not ours: a task has failed with it.
      if (error.code() != ErrorCode::timeout || spent < slice) {
        throw;
      }
      if (slice == left) {
        throw whole_timeout(error, *seconds);
      }
      left = std::max(left - spent, Timeout::zero());
    }
    check_signals();
  }
}

/// Polls `ready` without the GIL, and handles Ctrl-C meanwhile.
void poll_until(const std::function<bool()>& ready);

/// Hooks into exit, fork and nanobind's exceptions.
void attach_to_interpreter();

}  // namespace ringlane::python
