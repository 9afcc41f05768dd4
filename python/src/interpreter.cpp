#include "interpreter.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace ringlane::python {
namespace {

// Written with the GIL held, or by the one thread of a new child. Relaxed: they guard no data.
std::atomic<bool> has_started{false};
std::atomic<bool> has_forked{false};

thread_local bool runs_host_function = false;
thread_local bool runs_exit = false;
/// How many functions in a row, each submitted by the last during the exit, led to the running one.
thread_local int exit_depth = 0;
/// A longer row is taken for a function that submits itself for ever.
constexpr int kMaxExitDepth = 16;

// The GIL guards these three.
bool is_exiting = false;
std::vector<Task> tasks_before_exit;
std::uint64_t callbacks_added = 0;

// The thread that runs a callback writes these, and the exit reads them. Sequential, so that an
// exit which no longer sees a callback running sees that it has ended.
std::atomic<int> callbacks_running{0};
std::atomic<std::uint64_t> callbacks_ended{0};

/// What ringlane's threads and the interpreter share. Nobody asks for the GIL with `mutex` held.
struct Border {
  std::mutex mutex;
  std::condition_variable left;
  bool closed = false;
  bool has_warned = false;
  int callers = 0;
  std::vector<PyObject*> dropped;
  std::atomic<bool> has_dropped{false};  // Relaxed: a hint, and `mutex` orders the list.
  std::atomic<bool> asked{false};  // The main thread is yet to answer a request to release them.

  void leave() {
    const std::scoped_lock lock(mutex);
    --callers;
    left.notify_all();
  }
};

// Never destroyed: threads of a device that is still open use it until the process ends.
Border& border() {
  static auto* const instance = new Border;
  return *instance;
}

int release_when_asked(void* /*context*/) {
  border().asked.store(false);
  release_dropped();
  return 0;
}

void drop(PyObject* object) {
  if (forked()) {
    return;
  }
  Border& shared = border();
  std::unique_lock lock(shared.mutex);
  if (shared.closed) {
    return;
  }
  shared.dropped.push_back(object);
  shared.has_dropped.store(true, std::memory_order_relaxed);
  if (shared.asked.exchange(true)) {
    return;
  }
  // Asking takes a lock of Python's, so not under ours. As a caller, this thread delays the exit.
  ++shared.callers;
  lock.unlock();
  if (Py_AddPendingCall(release_when_asked, nullptr) != 0) {
    shared.asked.store(false);
  }
  shared.leave();
}

/// While one exists, the interpreter delays its exit.
class Visit {
 public:
  explicit Visit(bool was_late) {
    const std::scoped_lock lock(border().mutex);
    if (was_late || border().closed) {
      if (!was_late && !std::exchange(border().has_warned, true)) {
        std::fputs("ringlane: Python exited before a host task or a callback could start\n",
                   stderr);
      }
      throw Error(ErrorCode::cancelled, "a Python function was not run: Python is exiting");
    }
    ++border().callers;
    runs_host_function = true;
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    runs_host_function = false;
    border().leave();
  }
};

/// Counts a callback from when it is added until it has run, or has been dropped.
class CountedCallback {
 public:
  CountedCallback() { ++callbacks_added; }
  CountedCallback(const CountedCallback&) = delete;
  CountedCallback& operator=(const CountedCallback&) = delete;
  ~CountedCallback() {
    ++callbacks_ended;
    callbacks_running -= has_started_ ? 1 : 0;
  }

  void start() {
    has_started_ = true;
    ++callbacks_running;
  }

 private:
  bool has_started_ = false;
};

bool is_too_deep() { return runs_host_function && exit_depth == kMaxExitDepth; }

/// Whether the exit is not to wait for what this thread submits, such as a daemon thread's tasks.
bool is_late() { return is_exiting && (is_too_deep() || (!runs_host_function && !runs_exit)); }

/// Waits until Python's functions have run, or those that are left never can. Each one may submit
/// more, so the wait starts again when one has ended.
void await_python_functions() {
  while (true) {
    std::erase_if(tasks_before_exit, std::mem_fn(&Task::done));
    const std::vector<Task> tasks = tasks_before_exit;
    const std::uint64_t ended = callbacks_ended.load();
    if (tasks.empty() && ended == callbacks_added) {
      return;
    }
    const Unlocked unlocked;
    const auto has_changed = [&] {
      unlocked.check_signals();
      return callbacks_ended.load() != ended || std::ranges::any_of(tasks, &Task::done);
    };
    if (!Task::wait_before_exit(tasks, has_changed) && callbacks_running.load() == 0 &&
        !has_changed()) {
      return;
    }
  }
}

void refuse_callers() {
  tasks_before_exit.clear();
  const Unlocked unlocked;
  std::unique_lock lock(border().mutex);
  border().closed = true;
  border().left.wait(lock, [] { return border().callers == 0; });
}

/// Kernels outlast the interpreter, since the library runs them as the process exits. Python's own
/// functions have to run now.
void close_border() {
  if (forked()) {
    return;
  }
  release_dropped();
  is_exiting = true;
  runs_exit = true;
  try {
    await_python_functions();
  } catch (...) {
    // After Ctrl-C a running function is still awaited, so let the next one end the process.
    PyOS_setsig(SIGINT, SIG_DFL);
    refuse_callers();
    throw;
  }
  refuse_callers();
}

/// A Python exception on its way through C++.
struct Raised : std::runtime_error {
  explicit Raised(const nb::python_error& error)
      : std::runtime_error(nb::type_name(error.type()).c_str()), exception(share(error.value())) {}

  Shared exception;
};

void raise_error(const Error& error) {
  // In the order of ErrorCode.
  constexpr std::array kNames{"InvalidArgument", "CompileError", "Unsupported",
                              "OutOfMemory",     "Timeout",      "TaskFailed",
                              "Cancelled",       "DeviceLost",   "Error"};
  const char* name = kNames.at(static_cast<std::size_t>(error.code()));
  const nb::object type = nb::module_::import_("ringlane._errors").attr(name);
  const std::string_view text = error.what();  // A compiler's log may be in any encoding.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
  PyErr_SetObject(type.ptr(), message.ptr());
}

/// Passes on the exceptions that are not ringlane's.
void translate(const std::exception_ptr& exception, void* /*context*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    failures_reported += error.code() != ErrorCode::invalid_argument ? 1 : 0;
    raise_error(error);
  } catch (const Raised& raised) {
    ++failures_reported;
    const nb::handle value = raised.exception.get();
    PyErr_SetObject(value.type().ptr(), value.ptr());
  }
}

}  // namespace

void note_start() {
  refuse_if_forked();
  has_started.store(true, std::memory_order_relaxed);
}

bool forked() { return has_forked.load(std::memory_order_relaxed); }

void refuse_if_forked() {
  if (forked()) [[unlikely]] {
    throw Error(ErrorCode::unsupported,
                "ringlane was in use before this process was forked, and its threads do not "
                "survive a fork; use multiprocessing's \"spawn\" method, or fork first");
  }
}

Shared share(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

void release_dropped() {
  Border& shared = border();
  if (!shared.has_dropped.load(std::memory_order_relaxed) || forked()) {
    return;
  }
  std::unique_lock lock(shared.mutex);
  const std::vector<PyObject*> objects = std::exchange(shared.dropped, {});
  shared.has_dropped.store(false, std::memory_order_relaxed);
  lock.unlock();
  for (PyObject* object : objects) {
    or_sleep([&] { Py_DecRef(object); });
  }
}

std::function<void()> host_function(nb::handle function) {
  if (PyCallable_Check(function.ptr()) == 0) {
    throw nb::type_error("a host task needs a function that takes no arguments");
  }
  if (is_too_deep()) {
    std::fputs("ringlane: Python exits without a function that keeps submitting another\n", stderr);
  }
  const int depth = is_exiting ? exit_depth + 1 : 0;
  return [function = share(function), was_late = is_late(), depth] {
    const Visit visit(was_late);
    exit_depth = depth;
    const PyGILState_STATE before = or_sleep(PyGILState_Ensure);
    std::optional<Raised> raised;
    try {
      invoke(function.get());
    } catch (const nb::python_error& error) {
      raised.emplace(error);
    }
    or_sleep([&] { PyGILState_Release(before); });
    if (raised) {
      throw std::move(*raised);
    }
  };
}

void await_at_exit(const Task& task) {
  if (is_late()) {
    return;
  }
  // Pruning only when the vector is about to grow keeps the cost for each task constant.
  if (tasks_before_exit.size() == tasks_before_exit.capacity()) {
    std::erase_if(tasks_before_exit, std::mem_fn(&Task::done));
    tasks_before_exit.reserve(2 * tasks_before_exit.size());
  }
  tasks_before_exit.push_back(task);
}

std::function<void()> callback_function(nb::handle function, const Task& task) {
  if (is_late()) {
    return host_function(function);
  }
  if (!task.done()) {  // It throws for a task that can have no callback, which must not be listed.
    await_at_exit(task);
  }
  return [call = host_function(function), counted = std::make_shared<CountedCallback>()] {
    counted->start();
    call();
  };
}

bool in_host_function() { return runs_host_function; }

void raise_current() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

Timeout to_timeout(Seconds seconds) {
  constexpr double kAsGoodAsForever = 1e9;
  if (!seconds || *seconds >= kAsGoodAsForever) {
    return kForever;
  }
  if (std::isnan(*seconds)) {
    throw Error(ErrorCode::invalid_argument, "a timeout cannot be NaN; give seconds, or None");
  }
  return std::chrono::ceil<Timeout>(std::chrono::duration<double>(std::max(*seconds, 0.0)));
}

void check_signals() {
  release_dropped();
  if (PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
}

void Unlocked::check_signals() const {
  or_sleep([&] { PyEval_RestoreThread(thread_); });
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> afterwards(
      thread_, [](PyThreadState*) { PyEval_SaveThread(); });
  python::check_signals();
}

Error whole_timeout(const Error& error, double seconds) {
  std::string message = error.what();
  constexpr std::string_view kBefore = "timed out after ";
  const std::size_t end = message.find(" waiting for ");
  if (message.starts_with(kBefore) && end != std::string::npos) {
    message.replace(kBefore.size(), end - kBefore.size(),
                    nb::str("{:g} s").format(seconds).c_str());
  }
  return {error.code(), message};
}

void poll_until(const std::function<bool()>& ready) {
  // Yielding for about a millisecond keeps a busy queue fed. Then there is time to sleep.
  constexpr int kYields = 2000;
  constexpr int kPollsPerCheck = 256;
  constexpr std::chrono::microseconds kNap{100};
  for (std::int64_t polls = 0;; check_signals()) {
    const Unlocked unlocked;
    do {
      if (ready()) {
        return;
      }
      polls < kYields ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
    } while (++polls % kPollsPerCheck != 0);
  }
}

void attach_to_interpreter() {
  pthread_atfork(nullptr, nullptr, [] { has_forked.store(has_started.load()); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(close_border));
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // What unfinished tasks use is left alone at exit.
}

}  // namespace ringlane::python
