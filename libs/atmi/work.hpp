// What a task runs, as the scheduler sees it.
#pragma once

#include <atmi.h>

#include <functional>
#include <ringlane/queue.hpp>
#include <variant>
#include <vector>

namespace ringlane::atmi {

class Gpu;

using TaskHandle = atmi_task_handle_t;
using GroupHandle = atmi_taskgroup_handle_t;

/// A kernel, or a copy between allocations.
struct DeviceWork {
  Gpu* gpu = nullptr;
  std::function<Task(const Queue&, const std::vector<Task>& after)> submit;
};

/// A CPU task, or a copy to or from the program's own memory. Its parts may run at the same time.
struct HostWork {
  std::size_t parts = 1;
  std::function<void(TaskHandle task, std::size_t part)> run;
};

using Work = std::variant<DeviceWork, HostWork>;

}  // namespace ringlane::atmi
