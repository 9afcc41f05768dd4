#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ringlane/argument.hpp>
#include <ringlane/buffer.hpp>
#include <ringlane/graph.hpp>
#include <ringlane/launch.hpp>
#include <ringlane/program.hpp>
#include <ringlane/standard.hpp>
#include <ringlane/task.hpp>
#include <ringlane/time.hpp>
#include <span>
#include <string>
#include <vector>

namespace ringlane {

namespace detail {
class DeviceOwner;
class QueueState;
struct GlobalFunction;
// These two are defined in <ringlane/cuda.hpp>.
template <class Function>
struct Signature;
template <class... Args>
struct Instances;
template <class Function, class... Args>
concept Launchable = Signature<Function>::template kTakes<Args...>;
template <class... Args>
using NearInstance = typename Instances<Args...>::Near;
}  // namespace detail

/// Which waiting task starts first when the device is full. On a GPU, it is the stream's priority.
enum class Priority : std::uint8_t { high, normal, low };

struct QueueOptions {
  std::string name{};  ///< For errors, dumps and traces.
  /// Whether each task starts after the one before has ended, and fails if that one failed.
  bool ordered = true;
  Priority priority = Priority::normal;
  /// How many tasks may be unfinished before submitting waits: a power of two from 64 to 1,048,576.
  std::size_t capacity_tasks = 4096;
  bool timestamps = false;  ///< For Task::times and Device::write_trace.
  /// While the queue lives, its executor stays, so that a task after a long pause starts as soon as
  /// any. It costs a CPU a core. On a GPU it holds up to a quarter of the multiprocessors, and
  /// other code's cudaFree and cudaDeviceSynchronize wait for a lease of 3 ms to end.
  bool keep_warm = false;
  /// In a program built with ringlane_add_kernels, a queue orders with the program's own CUDA calls
  /// as a stream from cudaStreamCreate does. With this, as one with cudaStreamNonBlocking does.
  bool non_blocking = false;
};

/// Where tasks are submitted, from any number of threads. Submitting copies the arguments and
/// returns before the task runs; it blocks only while the queue is full. Bad input throws Error and
/// submits nothing. Destroying a Queue does not block, and its tasks go on.
///
/// After a failure in an ordered queue, every later task fails with the same cause, until a wait on
/// the queue or on one of those tasks has thrown it. Tasks submitted after that run again.
class Queue {
 public:
  Queue() = default;
  Queue(Queue&& other) noexcept;
  Queue& operator=(Queue&& other) noexcept;
  ~Queue();

  template <KernelArgument... Args>
  Task submit(const Kernel& kernel, const Launch& launch, const Args&... arguments) const {
    return submit(kernel, launch, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
  template <KernelArgument... Args>
  Task submit(const TaskOptions& options, const Kernel& kernel, const Launch& launch,
              const Args&... arguments) const {
    return submit(options, kernel, launch,
                  std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
  Task submit(const Kernel& kernel, const Launch& launch, Arguments arguments) const;
  Task submit(const TaskOptions& options, const Kernel& kernel, const Launch& launch,
              Arguments arguments) const;

  /// With <ringlane/cuda.hpp>, runs a `__global__` function that nvcc built. The arguments are
  /// converted as in a launch, but none may be left to its default. Among overloads or a template's
  /// instances, it takes the one whose parameters are exactly their types. With an empty grid or
  /// block, the task succeeds without running.
  ///
  /// A function's first task loads it, and so waits for running kernels, as its first launch would.
  /// Its tasks are launched until it has been adapted, for which only Path::resident waits.
  /// Throws Error (unsupported) unless this is a CUDA device.
  template <class... Args, class Function = void (*)(Args...)>
    requires detail::Launchable<Function, Args...>
  [[gnu::visibility("hidden")]] Task submit(Function kernel, const Launch& launch,
                                            Args... arguments) const {
    return detail::Signature<Function>::convert(*this, nullptr, kernel, launch, arguments...);
  }
  template <class... Args, class Function = void (*)(Args...)>
    requires detail::Launchable<Function, Args...>
  [[gnu::visibility("hidden")]] Task submit(const TaskOptions& options, Function kernel,
                                            const Launch& launch, Args... arguments) const {
    return detail::Signature<Function>::convert(*this, &options, kernel, launch, arguments...);
  }

  /// The same, for arguments that only the parameter gives a type: `NULL`, `0` and braces.
  template <class... Parameters>
    requires detail::Launchable<void (*)(Parameters...), Parameters...>
  [[gnu::visibility("hidden")]] Task submit(void (*kernel)(Parameters...), const Launch& launch,
                                            std::type_identity_t<Parameters>... arguments) const {
    return detail::Signature<decltype(kernel)>::submit(*this, nullptr, kernel, launch,
                                                       arguments...);
  }
  template <class... Parameters>
    requires detail::Launchable<void (*)(Parameters...), Parameters...>
  [[gnu::visibility("hidden")]] Task submit(const TaskOptions& options,
                                            void (*kernel)(Parameters...), const Launch& launch,
                                            std::type_identity_t<Parameters>... arguments) const {
    return detail::Signature<decltype(kernel)>::submit(*this, &options, kernel, launch,
                                                       arguments...);
  }

  /// The same, for a template whose parameters add `const` to a pointer, or take an `int` as a
  /// `size_t` or the reverse. If this finds no instance, or two, name it: `kernel<float>`.
  template <class... Args>
  [[gnu::visibility("hidden")]] Task submit(detail::NearInstance<Args...> kernel,
                                            const Launch& launch, Args... arguments) const {
    return kernel.submit(*this, nullptr, launch, arguments...);
  }
  template <class... Args>
  [[gnu::visibility("hidden")]] Task submit(const TaskOptions& options,
                                            detail::NearInstance<Args...> kernel,
                                            const Launch& launch, Args... arguments) const {
    return kernel.submit(*this, &options, launch, arguments...);
  }

  /// Runs a graph of this device once, as one task.
  Task submit(const Graph& graph, const TaskOptions& options = {}) const;
  /// Runs it round after round, on the device, as one task.
  Task repeat(const Graph& graph, const Repeat& repeat, const TaskOptions& options = {}) const;

  /// Copies all of `source` to the start of `destination`. Either may be on another device.
  Task copy(const Buffer& destination, const Buffer& source, const TaskOptions& options = {}) const;

  template <Plain Value>
  Task fill(const Buffer& destination, const Value& value, const TaskOptions& options = {}) const {
    return fill_bytes(destination, std::as_bytes(std::span{&value, 1}), options);
  }

  /// Runs any callable on the device's host pool. What it throws reaches whoever waits.
  template <std::invocable Callable>
  Task host(Callable function, const TaskOptions& options = {}) const {
    return host_function([held = std::make_shared<Callable>(std::move(function))] { (*held)(); },
                         options);
  }

  /// When the task's turn comes, calls `enqueue` with a CUDA stream, for cuBLAS and the like. The
  /// task ends when what was enqueued there has. `enqueue` must not block or call ringlane.
  Task native(std::function<void(NativeStream)> enqueue, const TaskOptions& options = {}) const;

  /// A task that does nothing, once all that `options` names has ended or holds.
  Task barrier(const TaskOptions& options = {}) const;

  /// A task that ends once any one of `tasks` has succeeded, and fails once all have failed.
  Task barrier_any(const std::vector<Task>& tasks, const TaskOptions& options = {}) const;

  /// A task that ends when the work now in the user's CUDA stream has. Does not block.
  Task after_stream(NativeStream stream, const TaskOptions& options = {}) const;

  /// Stands for all that was submitted so far, for other tasks to wait for.
  [[nodiscard]] Task so_far() const;

  /// Waits for all that was submitted so far. Throws the first failure that no wait has thrown yet,
  /// or Error on a timeout.
  void wait(Timeout timeout = kForever) const;

  /// Waits while the queue is full, as a submission does, and after five seconds says why on
  /// standard error. It calls `meanwhile` about once a millisecond, which may throw to end the
  /// wait. This is for a caller that must stay interruptible; another thread may take the room.
  void wait_for_room(const std::function<void()>& meanwhile) const;

  /// Whether all that was submitted so far has ended. Never blocks.
  [[nodiscard]] bool idle() const;

  /// Calls `submissions`. What it submits to this queue does not run but becomes a graph, with
  /// edges for the queue's order, for `after` and for dataflow. No other thread may submit
  /// meanwhile.
  [[nodiscard]] Graph record(const std::function<void()>& submissions) const;

  /// Whether record() is running.
  [[nodiscard]] bool recording() const;

  [[nodiscard]] const QueueOptions& options() const;

 private:
  friend struct detail::Access;
  template <class Function>
  friend struct detail::Signature;

  const Kernel& kernel_for(const detail::GlobalFunction& function) const;
  Task skip_kernel(const TaskOptions* options) const;
  Task fill_bytes(const Buffer& destination, std::span<const std::byte> pattern,
                  const TaskOptions& options) const;
  Task host_function(std::function<void()> function, const TaskOptions& options) const;

  std::shared_ptr<detail::DeviceOwner> device_;
  std::shared_ptr<detail::QueueState> state_;
};

}  // namespace ringlane
