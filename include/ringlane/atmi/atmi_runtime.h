/* The functions of ATMI 0.7's C runtime API, on ringlane's devices. C99 or C++. See docs/atmi.md.
 *
 * Any thread may call them, a CPU task's too, between atmi_init and atmi_finalize. A call that
 * fails prints why on standard error, and returns ATMI_STATUS_ERROR or ATMI_NULL_TASK_HANDLE. */
#ifndef RINGLANE_ATMI_ATMI_RUNTIME_H
#define RINGLANE_ATMI_ATMI_RUNTIME_H

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>

#include "atmi.h"

#ifdef __cplusplus
#define RINGLANE_ATMI_DEFAULT(value) = value
extern "C" {
#else
#define RINGLANE_ATMI_DEFAULT(value)
#endif

/* The runtime. */

/* May be called again. Without a GPU among `types`, the first call that needs one opens it. */
atmi_status_t atmi_init(atmi_devtype_t types);

/* Waits for every task that can still run, and frees all memory, kernels and groups. No other
 * thread may be in a call meanwhile, except those of CPU tasks. */
atmi_status_t atmi_finalize(void);

/* Null on failure. The runtime owns it. */
atmi_machine_t* atmi_machine_get_info(void);

/* Modules: what `ringlane compile` wrote, or source. They go to every GPU, or to that of `place`.
 */

atmi_status_t atmi_module_register(const char** paths, atmi_platform_type_t* types, int count);
atmi_status_t atmi_module_register_to_place(const char** paths, atmi_platform_type_t* types,
                                            int count, atmi_place_t place);
atmi_status_t atmi_module_register_from_memory(void** modules, size_t* sizes,
                                               atmi_platform_type_t* types, int count);
atmi_status_t atmi_module_register_from_memory_to_place(void** modules, size_t* sizes,
                                                        atmi_platform_type_t* types, int count,
                                                        atmi_place_t place);

/* Kernels. Each has one list of arguments, and implementations that all take it. */

typedef struct atmi_kernel_s {
  uint64_t handle;
} atmi_kernel_t;

/* A CPU implementation, cast to this. It takes a pointer to each argument. */
typedef void (*atmi_generic_fp)(void);

atmi_status_t atmi_kernel_create_empty(atmi_kernel_t* kernel, int argument_count,
                                       const size_t* argument_sizes);

/* Then come pairs, whose ids count from 0: ATMI_DEVTYPE_GPU and the name of a kernel in a module,
 * or ATMI_DEVTYPE_CPU and an atmi_generic_fp. */
atmi_status_t atmi_kernel_create(atmi_kernel_t* kernel, int argument_count,
                                 const size_t* argument_sizes, int implementation_count, ...);

atmi_status_t atmi_kernel_add_gpu_impl(atmi_kernel_t kernel, const char* name, unsigned int id);
atmi_status_t atmi_kernel_add_cpu_impl(atmi_kernel_t kernel, atmi_generic_fp function,
                                       unsigned int id);

/* Waits for the tasks that were launched with it, unless a CPU task calls it. */
atmi_status_t atmi_kernel_release(atmi_kernel_t kernel);

/* Tasks. `arguments` points to each argument, and all are copied before the call returns. */

atmi_task_handle_t atmi_task_launch(atmi_lparm_t* parameters, atmi_kernel_t kernel,
                                    void** arguments);

/* A task that atmi_task_activate starts. One that requires others starts once they have ended. */
atmi_task_handle_t atmi_task_create(atmi_lparm_t* parameters, atmi_kernel_t kernel,
                                    void** arguments);
atmi_task_handle_t atmi_task_activate(atmi_task_handle_t task);

/* A handle that others can require or wait for, before its launch is known. */
atmi_task_handle_t atmi_task_template_create(atmi_kernel_t kernel);
atmi_task_handle_t atmi_task_template_activate(atmi_task_handle_t task, atmi_lparm_t* parameters,
                                               void** arguments);

/* Blocks. Fails if the task did, or one that it required. */
atmi_status_t atmi_task_wait(atmi_task_handle_t task);

/* Task groups. In an ordered one, each task starts after the one before has ended. `place` is for
 * the tasks that name none. */

atmi_status_t atmi_taskgroup_create(atmi_taskgroup_handle_t* group,
                                    bool ordered RINGLANE_ATMI_DEFAULT(false),
                                    atmi_place_t place RINGLANE_ATMI_DEFAULT(ATMI_DEFAULT_PLACE));
/* Blocks until the group has no task left, those that its CPU tasks add included. */
atmi_status_t atmi_taskgroup_wait(atmi_taskgroup_handle_t group);
/* Does not block, and the group's tasks go on. */
atmi_status_t atmi_taskgroup_release(atmi_taskgroup_handle_t group);

/* Memory. That of a CPU place is for every device, and that of a GPU for that GPU alone. */

atmi_status_t atmi_malloc(void** pointer, size_t size, atmi_mem_place_t place);
atmi_status_t atmi_free(void* pointer);
/* Either side may also be the program's own memory. This blocks, and is ordered with no task. */
atmi_status_t atmi_memcpy(void* destination, const void* source, size_t size);
atmi_task_handle_t atmi_memcpy_async(atmi_cparm_t* parameters, void* destination,
                                     const void* source, size_t size);

/* For CPU tasks, whose function is called once for each work-item. Each is its own work-group. */

atmi_task_handle_t get_atmi_task_handle(void);
atmi_taskgroup_handle_t get_atmi_taskgroup_handle(void);
unsigned long get_global_id(unsigned int axis);
unsigned long get_global_size(unsigned int axis);
unsigned long get_group_id(unsigned int axis);
unsigned long get_num_groups(unsigned int axis);
unsigned long get_local_id(unsigned int axis);
unsigned long get_local_size(unsigned int axis);

/* Not offered: it always fails. */
typedef unsigned long (*atmi_task_hostcall_handler_t)(void*, uint32_t);
atmi_status_t atmi_register_task_hostcall_handler(atmi_task_hostcall_handler_t handler);

#ifdef __cplusplus
}

/* ATMI 0.5's names for templates, which its example fibonacci still uses. */
inline atmi_task_handle_t atmi_task_create(atmi_kernel_t kernel) {
  return atmi_task_template_create(kernel);
}
inline atmi_task_handle_t atmi_task_activate(atmi_task_handle_t task, atmi_lparm_t* parameters,
                                             void** arguments) {
  return atmi_task_template_activate(task, parameters, arguments);
}
#endif

#undef RINGLANE_ATMI_DEFAULT

#endif
