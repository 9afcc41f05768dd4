#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <ringlane/buffer.hpp>
#include <ringlane/signal.hpp>
#include <ringlane/standard.hpp>
#include <ringlane/time.hpp>
#include <string>
#include <vector>

namespace ringlane {

namespace detail {
class Timeline;
}  // namespace detail

/// A cudaStream_t or CUstream of the device's primary context.
using NativeStream = void*;

/// Something that was submitted. Cheap to copy, safe to share between threads, and free to drop:
/// the work goes on. A default-constructed Task has already succeeded.
class Task {
 public:
  Task() = default;

  /// Spins briefly, then sleeps, until the task ends. Throws what made it fail: a host function's
  /// own exception, or Error. After a timeout the task goes on, and can be awaited again.
  void wait(Timeout timeout = kForever) const;

  /// Whether the task has ended, well or badly. Never blocks; wait() then gives the outcome. It may
  /// become true some microseconds after the task's writes and signals can be seen.
  [[nodiscard]] bool done() const;

  /// Makes the task, and all that depends on it, fail as cancelled. Returns false, and changes
  /// nothing, if it has started. On a GPU, it has once nothing but the GPU holds it back.
  bool cancel() const;  // NOLINT(modernize-use-nodiscard): cancelling in case is a fair use.

  /// Calls `callback` on the device's host pool once the task has ended, with what made it fail or
  /// with null. An exception from the callback is dropped.
  void on_completion(std::function<void(std::exception_ptr)> callback) const;

  /// Makes later work in the user's CUDA stream wait until this task has ended, as an event does.
  /// If host functions must run before the task, it waits for them, for up to a second.
  void hold_stream(NativeStream stream) const;

  /// Waits for the task. Throws Error unless its queue takes timestamps and its times are still
  /// among the last DeviceOptions::trace_capacity.
  [[nodiscard]] TaskTimes times() const;

  /// For an interpreter, whose host functions must run before the process exits and its devices
  /// close. Calls `is_over` about once a millisecond, and returns true once that does. Returns
  /// false after two seconds in which only signals and waiting kernels held back `tasks`, and all
  /// that their devices had been given so far. After two seconds it also ends endless graphs, as
  /// closing a device does.
  [[nodiscard]] static bool wait_before_exit(const std::vector<Task>& tasks,
                                             const std::function<bool()>& is_over);

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::Timeline> timeline_;
  std::uint64_t value_ = 0;
};

/// A test of the 8 aligned bytes at the start of `word`.
struct Predicate {
  Buffer word{};
  Comparison comparison = Comparison::not_equal;
  std::uint64_t value = 0;
};

/// What a task waits for, besides its turn in an ordered queue, and what it does on success.
struct TaskOptions {
  std::string label{};        ///< For traces, errors and dumps.
  std::vector<Task> after{};  ///< On any queue or device. If one fails, so does this task.
  std::vector<Condition> waits{};
  Timeout wait_timeout = kForever;  ///< From submission. Unmet `waits` then fail the task.
  std::vector<Update> updates{};
  std::vector<Buffer> reads{};  ///< Dataflow, like reads() and writes() on a kernel's arguments.
  std::vector<Buffer> writes{};
  /// For a kernel: tested as the task starts. If it does not hold, the task succeeds without
  /// running.
  std::optional<Predicate> only_if{};
};

}  // namespace ringlane
