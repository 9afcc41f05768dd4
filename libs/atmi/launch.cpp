// The functions for tasks and task groups: from ATMI's parameters to the scheduler's.
#include <algorithm>
#include <cstring>

#include "atmi/cpu_task.hpp"
#include "atmi/runtime.hpp"
#include "compat/dispatch.hpp"

namespace ringlane::atmi {
namespace {

/// For both atmi_lparm_t and atmi_cparm_t.
template <class Parameters>
Request request_of(const Parameters& parameters, std::uint64_t kernel = 0) {
  return {.group = parameters.group,
          .required =
              array_of(parameters.required, parameters.num_required, "the list of required tasks"),
          .required_groups = array_of(parameters.required_groups, parameters.num_required_groups,
                                      "the list of required groups"),
          .kernel = kernel,
          .info = parameters.task_info,
          .profiled = parameters.profilable != 0,
          .synchronous = parameters.synchronous != 0};
}

Fence fence_of(atmi_task_fence_scope_t scope) {
  switch (scope) {
    case ATMI_FENCE_SCOPE_NONE:
      return Fence::none;
    case ATMI_FENCE_SCOPE_DEVICE:
      return Fence::device;
    case ATMI_FENCE_SCOPE_SYSTEM:
      return Fence::system;
    default:
      refuse("{} is no fence scope; give ATMI_FENCE_SCOPE_NONE, _DEVICE or _SYSTEM", scope);
  }
}

/// The work-group counts only on a GPU, and only along the axes that have more than one work-item.
compat::Grid grid_of(const atmi_lparm_t& parameters, bool on_gpu) {
  compat::Grid grid{.acquire = fence_of(parameters.acquire_scope),
                    .release = fence_of(parameters.release_scope)};
  for (std::size_t axis = 0; axis < grid.items.size(); ++axis) {
    // As in ATMI, y and z may be left at 0.
    const unsigned long items = std::max(parameters.gridDim[axis], axis == 0 ? 0UL : 1UL);
    const unsigned long group = on_gpu && items > 1 ? parameters.groupDim[axis] : 1;
    if (items > UINT32_MAX || group == 0) {
      refuse(
          "a grid cannot have {} work-items in groups of {} along {}; give at most {}, in groups "
          "of 1 or more",
          items, group, "xyz"[axis], UINT32_MAX);
    }
    grid.items[axis] = items;
    grid.group[axis] = std::min(group, items);
  }
  return grid;
}

/// A device that shares addresses takes any pointer, which may also lie inside a struct. If one
/// leads into the program's own memory, that memory has to be pinned.
void pin_program_memory(Runtime& runtime, Gpu& gpu, std::span<const std::byte> arguments) {
  ProgramMemory* own = runtime.program_memory();
  for (; own != nullptr && arguments.size() >= sizeof(void*);
       arguments = arguments.subspan(sizeof(void*))) {
    const void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), arguments.data(), sizeof word);
    if (own->contains(word) && !runtime.allocations.find(word)) {
      own->pin(gpu.device());
      return;
    }
  }
}

/// Any other device takes each pointer as a Buffer.
Buffer buffer_at(Runtime& runtime, Gpu& gpu, const void* address) {
  if (address == nullptr) {
    return {};
  }
  if (const auto part = runtime.allocations.find(address)) {
    return part->buffer;
  }
  const std::span<std::byte> own = runtime.program_memory()->extent_at(address);
  if (own.empty()) {
    refuse("{} cannot use the memory at {}; get it from atmi_malloc", gpu.info().id, address);
  }
  return gpu.device().wrap(own.data(), own.size());
}

DeviceWork make_gpu_task(Runtime& runtime, Gpu& gpu, const compat::KernelPtr& kernel,
                         const compat::Grid& grid, std::span<void* const> arguments) {
  compat::Dispatch dispatch(kernel, grid);
  for (auto argument = arguments.begin(); const Parameter& parameter : kernel->info().parameters) {
    std::memcpy(&dispatch.arguments()[parameter.offset_bytes], *argument++, parameter.size_bytes);
  }
  if (gpu.info().capabilities.shared_addresses) {
    pin_program_memory(runtime, gpu, dispatch.arguments());
  } else {
    std::vector<Buffer> buffers;
    for (const void* address : dispatch.pointers()) {
      buffers.push_back(buffer_at(runtime, gpu, address));
    }
    dispatch.bind(std::move(buffers));
  }
  return {&gpu,
          [dispatch = std::move(dispatch)](const Queue& queue, const std::vector<Task>& after) {
            return dispatch.submit(queue, after);
          }};
}

/// What the task leaves open, its group's place decides, as far as the kernel allows.
std::pair<const Implementation&, int> choose_place(Runtime& runtime, const KernelDefinition& kernel,
                                                   const atmi_lparm_t& parameters) {
  atmi_place_t place = parameters.place;
  if (place.device_id == -1 && parameters.group != ATMI_DEFAULT_TASKGROUP_HANDLE) {
    const atmi_place_t usual = runtime.scheduler.place_of(parameters.group);
    const auto suits = [&](const Implementation& each) {
      return (each.type() & usual.type & place.type) != 0;
    };
    place = std::ranges::any_of(kernel.implementations, suits) ? usual : place;
  }
  const Implementation& chosen = kernel.choose(parameters.kernel_id, place.type);
  return {chosen, (chosen.type() & place.type) != 0 ? place.device_id : -1};
}

Work make_task(Runtime& runtime, atmi_kernel_t handle, const atmi_lparm_t* given, void** pointers) {
  const atmi_lparm_t& parameters = *not_null(given, "the atmi_lparm_t");
  const KernelTable::Pointer kernel = runtime.kernels.at(handle);
  const auto arguments =
      array_of(pointers, std::ssize(kernel->argument_sizes), "the list of arguments");
  for (const void* argument : arguments) {
    not_null(argument, "the address of an argument");
  }
  const auto [implementation, device_id] = choose_place(runtime, *kernel, parameters);
  if (implementation.type() == ATMI_DEVTYPE_CPU) {
    return make_cpu_task(implementation.cpu_function, kernel->argument_sizes, arguments,
                         grid_of(parameters, false).items, parameters.group);
  }
  Gpu& gpu = runtime.gpu(device_id);
  const compat::KernelPtr loaded = kernel->find_on(gpu, implementation);
  if (!loaded) {
    refuse("no module of {} has a kernel '{}'; register one for that place", gpu.info().id,
           implementation.gpu_name);
  }
  return make_gpu_task(runtime, gpu, loaded, grid_of(parameters, true), arguments);
}

/// The body of a function of the API that gives a task.
template <class Body>
TaskHandle task_from(const char* function, Body body) {
  TaskHandle task = ATMI_NULL_TASK_HANDLE;
  with_runtime(function, [&](Runtime& runtime) { task = body(runtime); });
  return task;
}

}  // namespace

extern "C" {

atmi_task_handle_t atmi_task_launch(atmi_lparm_t* parameters, atmi_kernel_t kernel,
                                    void** arguments) {
  return task_from(__func__, [&](Runtime& runtime) {
    Work work = make_task(runtime, kernel, parameters, arguments);
    return runtime.scheduler.launch(std::move(work), request_of(*parameters, kernel.handle));
  });
}

atmi_task_handle_t atmi_task_create(atmi_lparm_t* parameters, atmi_kernel_t kernel,
                                    void** arguments) {
  return task_from(__func__, [&](Runtime& runtime) {
    Work work = make_task(runtime, kernel, parameters, arguments);
    return runtime.scheduler.create(std::move(work), request_of(*parameters, kernel.handle));
  });
}

atmi_task_handle_t atmi_task_activate(atmi_task_handle_t task) {
  return task_from(__func__, [&](Runtime& runtime) { return runtime.scheduler.activate(task); });
}

atmi_task_handle_t atmi_task_template_create(atmi_kernel_t kernel) {
  return task_from(__func__, [&](Runtime& runtime) {
    return runtime.scheduler.create_template(runtime.kernels.at(kernel)->handle);
  });
}

atmi_task_handle_t atmi_task_template_activate(atmi_task_handle_t task, atmi_lparm_t* parameters,
                                               void** arguments) {
  return task_from(__func__, [&](Runtime& runtime) {
    const atmi_kernel_t kernel{runtime.scheduler.kernel_of_template(task)};
    Work work = make_task(runtime, kernel, parameters, arguments);
    return runtime.scheduler.activate_template(task, std::move(work),
                                               request_of(*parameters, kernel.handle));
  });
}

atmi_task_handle_t atmi_memcpy_async(atmi_cparm_t* parameters, void* destination,
                                     const void* source, size_t size) {
  return task_from(__func__, [&](Runtime& runtime) {
    const Request request = request_of(*not_null(parameters, "the atmi_cparm_t"));
    return runtime.scheduler.launch(runtime.allocations.make_copy(destination, source, size),
                                    request);
  });
}

atmi_status_t atmi_task_wait(atmi_task_handle_t task) {
  return with_runtime(__func__, [&](Runtime& runtime) { runtime.scheduler.wait(task); });
}

atmi_status_t atmi_taskgroup_create(atmi_taskgroup_handle_t* group, bool ordered,
                                    atmi_place_t place) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    GroupHandle& result = *not_null(group, "the place for the handle");
    result = runtime.scheduler.create_group(ordered, place);
  });
}

atmi_status_t atmi_taskgroup_wait(atmi_taskgroup_handle_t group) {
  return with_runtime(__func__, [&](Runtime& runtime) { runtime.scheduler.wait_for_group(group); });
}

atmi_status_t atmi_taskgroup_release(atmi_taskgroup_handle_t group) {
  return with_runtime(__func__, [&](Runtime& runtime) { runtime.scheduler.release_group(group); });
}

}  // extern "C"
}  // namespace ringlane::atmi
