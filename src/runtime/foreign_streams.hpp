// Making the user's own CUDA streams wait for tasks.
#pragma once

#include <ringlane/task.hpp>

#include "runtime/timeline.hpp"

namespace ringlane::detail {

class QueueState;

/// Makes later work in the stream wait until the task has ended.
void hold_stream(const Timepoint& task, NativeStream stream);

// A blocking queue orders with the legacy default stream as its home stream does. But CUDA does not
// see the tasks that the host holds or runs, or that are in another stream.

/// A queue's count of such tasks, and how many of them the default stream has been made to wait
/// for.
struct UnseenTasks {
  std::atomic<u64> count{0};
  std::atomic<u64> shown{0};
  std::atomic<bool> is_listed{false};
};

bool is_seen_by_default_stream(const Timepoint& task);
void note_unseen_task(QueueState& queue);

/// Makes later work in each default stream wait for all such tasks. Returns whether that took any
/// commands. A call that would then block must not do so inside the driver, where it could keep the
/// tasks from being launched; `awaited_device` names the device whose tasks are to be awaited here.
bool show_unseen_tasks(std::string_view awaited_device);

}  // namespace ringlane::detail
