// The tasks of one call, and the memory that they need besides their operands.
#pragma once

#include <functional>
#include <initializer_list>
#include <list>
#include <mutex>
#include <optional>
#include <ringlane/device.hpp>
#include <vector>

namespace ringlane::linalg::detail {

/// Makes Buffer::download and the like follow a task whose host functions use `buffer`. It adds no
/// order among tasks.
void declare_use(TaskOptions& options, const Buffer& buffer);

struct Workspace {
  Buffer counters;  ///< Of device/tickets.cuh.
  Buffer scratch;
  /// The queue that it serves, or null if a graph has it.
  const QueueOptions* queue = nullptr;
  std::vector<Task> last_tasks;
};

/// Keeps workspaces between calls. Tasks that may run at the same time never get the same one.
class Workspaces {
 public:
  /// The caller has it alone until it gives it back.
  Workspace take(const Queue& queue);
  void give_back(Workspace workspace);

 private:
  std::mutex mutex_;
  std::list<Workspace> kept_;  // The latest comes first.
};

/// Steps that run one after another, and together act as one task. Nothing is submitted before
/// submit(). They are not a graph, which would have to be built for every call.
class Sequence {
 public:
  Sequence(const Device& device, const Queue& queue, Workspaces& workspaces)
      : device_(device), queue_(queue), workspaces_(workspaces) {}

  template <class... Args>
  void launch(const Kernel& kernel, const Launch& launch, const Args&... arguments) {
    steps_.emplace_back([=](const Queue& queue, const TaskOptions* options) {
      return options == nullptr ? queue.submit(kernel, launch, arguments...)
                                : queue.submit(*options, kernel, launch, arguments...);
    });
  }
  void run(Graph graph);
  /// Of whole 32-bit words.
  void clear(const Buffer& buffer);

  /// At least that much of the workspace. All steps share it.
  const Buffer& counters(std::int64_t words);
  const Buffer& scratch(std::size_t size_bytes);

  /// Call it once. The first step gets the waits of `options`, and the last its updates.
  /// `operands` are the caller's buffers that the steps read or write.
  Task submit(const TaskOptions& options = {}, std::initializer_list<const Buffer*> operands = {});

 private:
  Workspace& workspace();

  const Device& device_;
  const Queue& queue_;
  Workspaces& workspaces_;
  std::optional<Workspace> workspace_;
  bool has_graph_ = false;  // Only a graph can hold host functions.
  std::vector<std::function<Task(const Queue&, const TaskOptions*)>> steps_;
};

}  // namespace ringlane::linalg::detail
