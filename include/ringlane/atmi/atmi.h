/* The types and macros of ATMI 0.7's C API, as ringlane offers it. C99 or C++. Programs are
 * compatible in source, and must be compiled with this header. */
#ifndef RINGLANE_ATMI_ATMI_H
#define RINGLANE_ATMI_ATMI_H

#include <stddef.h>

#define ATMI_VERSION 0
#define ATMI_RELEASE 7
#define ATMI_PATCH 0
#define ATMI_VRM (ATMI_VERSION << 16 | ATMI_RELEASE << 8 | ATMI_PATCH)

#define ATMI_FALSE 0
#define ATMI_TRUE 1
typedef char boolean;

/* ATMI calls a field `requires`, which C++20 made a keyword. There the field is `required`. */
#if defined(__cplusplus) && __cplusplus >= 202002L
#define RINGLANE_ATMI_REQUIRES required
#else
#define RINGLANE_ATMI_REQUIRES requires
#endif

/* Every failure is ATMI_STATUS_ERROR, with its cause on standard error. */
typedef enum atmi_status_t {
  ATMI_STATUS_SUCCESS,
  ATMI_STATUS_UNKNOWN,
  ATMI_STATUS_ERROR,
  ATMI_STATUS_KERNELCOUNT_OVERFLOW
} atmi_status_t;

/* AMDGCN stands for any module that the GPU takes. The other two are refused. */
typedef enum {
  BRIG,
  AMDGCN,
  X86,
  AMDGCN_CL = AMDGCN,
  AMDGCN_HIP = AMDGCN,
  AMDGCN_OMP = AMDGCN
} atmi_platform_type_t;

/* Flags. A GPU is a ringlane device, and is integrated if its memory is the host's. */
typedef enum atmi_devtype_s {
  ATMI_DEVTYPE_CPU = 1,
  ATMI_DEVTYPE_iGPU = 2,
  ATMI_DEVTYPE_dGPU = 4,
  ATMI_DEVTYPE_GPU = 6,
  ATMI_DEVTYPE_DSP = 8,
  ATMI_DEVTYPE_ALL = 15
} atmi_devtype_t;

typedef enum atmi_memtype_s {
  ATMI_MEMTYPE_FINE_GRAINED,
  ATMI_MEMTYPE_COARSE_GRAINED,
  ATMI_MEMTYPE_ANY
} atmi_memtype_t;

/* A task goes from INITIALIZED through DISPATCHED to COMPLETED or FAILED. */
typedef enum atmi_state_s {
  ATMI_UNINITIALIZED = -1,
  ATMI_INITIALIZED,
  ATMI_READY,
  ATMI_DISPATCHED,
  ATMI_EXECUTED,
  ATMI_COMPLETED,
  ATMI_FAILED = 9999
} atmi_state_t;

/* An integer rather than an enum, since ATMI's own C++ examples assign numbers to it. */
typedef unsigned int atmi_task_fence_scope_t;
enum { ATMI_FENCE_SCOPE_NONE, ATMI_FENCE_SCOPE_DEVICE, ATMI_FENCE_SCOPE_SYSTEM };

/* No function takes these two. */
typedef enum atmi_scheduler_s { ATMI_SCHED_NONE, ATMI_SCHED_RR } atmi_scheduler_t;
typedef enum atmi_arg_type_s { ATMI_IN, ATMI_OUT, ATMI_IN_OUT } atmi_arg_type_t;

/* Places. The node is always 0, and an id of -1 leaves the choice to the runtime. */

typedef struct atmi_place_s {
  unsigned int node_id;
  atmi_devtype_t type;
  int device_id;
  unsigned long cu_mask; /* Ignored: a task may use every compute unit. */
} atmi_place_t;

#define ATMI_PLACE(node, type, id, mask) {node, type, id, mask}
#define ATMI_PLACE_CPU_MASK(node, id, mask) ATMI_PLACE(node, ATMI_DEVTYPE_CPU, id, mask)
#define ATMI_PLACE_GPU_MASK(node, id, mask) ATMI_PLACE(node, ATMI_DEVTYPE_GPU, id, mask)
#define ATMI_PLACE_CPU(node, id) ATMI_PLACE_CPU_MASK(node, id, ~0UL)
#define ATMI_PLACE_GPU(node, id) ATMI_PLACE_GPU_MASK(node, id, ~0UL)
#define ATMI_PLACE_ANY_CPU(node) ATMI_PLACE_CPU(node, -1)
#define ATMI_PLACE_ANY_GPU(node) ATMI_PLACE_GPU(node, -1)
#define ATMI_PLACE_ANY(node) ATMI_PLACE(node, ATMI_DEVTYPE_ALL, -1, ~0UL)

typedef struct atmi_mem_place_s {
  unsigned int node_id;
  atmi_devtype_t dev_type;
  int dev_id;
  int mem_id; /* Ignored: each device has one memory. */
} atmi_mem_place_t;

#define ATMI_MEM_PLACE_NODE(node, type, id, memory) {node, type, id, memory}
#define ATMI_MEM_PLACE(type, id, memory) ATMI_MEM_PLACE_NODE(0, type, id, memory)
#define ATMI_MEM_PLACE_CPU_MEM(node, id, memory) \
  ATMI_MEM_PLACE_NODE(node, ATMI_DEVTYPE_CPU, id, memory)
#define ATMI_MEM_PLACE_GPU_MEM(node, id, memory) \
  ATMI_MEM_PLACE_NODE(node, ATMI_DEVTYPE_GPU, id, memory)
#define ATMI_MEM_PLACE_CPU(node, id) ATMI_MEM_PLACE_CPU_MEM(node, id, -1)
#define ATMI_MEM_PLACE_GPU(node, id) ATMI_MEM_PLACE_GPU_MEM(node, id, -1)
#define ATMI_MEM_PLACE_ANY_CPU(node) ATMI_MEM_PLACE_CPU(node, -1)
#define ATMI_MEM_PLACE_ANY_GPU(node) ATMI_MEM_PLACE_GPU(node, -1)
#define ATMI_MEM_PLACE_ANY(node) ATMI_MEM_PLACE_NODE(node, ATMI_DEVTYPE_ALL, -1, -1)

/* No function takes this. */
typedef struct atmi_data_s {
  void* ptr;
  unsigned int size;
  atmi_mem_place_t place;
} atmi_data_t;

#define ATMI_DATA(name, pointer, size, place) atmi_data_t name = {pointer, size, place};

/* The machine. */

typedef struct atmi_memory_s {
  unsigned long capacity; /* In bytes. */
  atmi_memtype_t type;
} atmi_memory_t;

typedef struct atmi_device_s {
  atmi_devtype_t type;
  unsigned int core_count;
  unsigned int memory_count;
  atmi_memory_t* memories;
} atmi_device_t;

/* Both arrays are indexed by atmi_devtype_t. */
typedef struct atmi_machine_s {
  unsigned int device_count_by_type[ATMI_DEVTYPE_ALL];
  atmi_device_t* devices_by_type[ATMI_DEVTYPE_ALL];
} atmi_machine_t;

/* Tasks. A handle stays valid until atmi_finalize, and needs no release. */

typedef unsigned long atmi_task_handle_t;
typedef unsigned long atmi_taskgroup_handle_t;

#ifdef __cplusplus
extern "C" {
#endif
extern atmi_task_handle_t ATMI_NULL_TASK_HANDLE;
extern atmi_taskgroup_handle_t ATMI_DEFAULT_TASKGROUP_HANDLE; /* 0. That group is unordered. */
extern atmi_place_t ATMI_DEFAULT_PLACE;                       /* The first GPU. */
#ifdef __cplusplus
}
#endif

/* In nanoseconds of CLOCK_MONOTONIC. */
typedef struct atmi_tprofile_s {
  unsigned long dispatch_time;
  unsigned long ready_time;
  unsigned long start_time;
  unsigned long end_time;
} atmi_tprofile_t;

/* The runtime writes it until the task has ended: first the profile, and then the state. */
typedef struct atmi_task_s {
  atmi_state_t state;
  atmi_tprofile_t profile;
} atmi_task_t;

/* How to run a kernel. A launch copies all that it needs of this, the arrays too. */
typedef struct atmi_lparm_s {
  unsigned long gridDim[3];  /* In work-items. */
  unsigned long groupDim[3]; /* A CPU task ignores it. */
  atmi_taskgroup_handle_t group;
  boolean groupable;   /* A hint, which is ignored. */
  boolean synchronous; /* The launch returns once the task has ended. */
  atmi_task_fence_scope_t acquire_scope;
  atmi_task_fence_scope_t release_scope;
  int num_required;
  atmi_task_handle_t* RINGLANE_ATMI_REQUIRES; /* The tasks that must end first. */
  int num_required_groups;
  atmi_taskgroup_handle_t* required_groups; /* So must the tasks that these have by now. */
  boolean profilable;                       /* Fills in the profile of `task_info`. */
  int atmi_id;                              /* Ignored. */
  int kernel_id;                            /* The implementation, or -1 for one that suits. */
  atmi_place_t place;
  atmi_task_t* task_info;               /* May be null. */
  atmi_task_handle_t continuation_task; /* Ignored. */
} atmi_lparm_t;

#define WORKITEMS gridDim[0]
#define WORKITEMS2D gridDim[1]
#define WORKITEMS3D gridDim[2]

/* How to run a copy. The fields mean the same. */
typedef struct atmi_cparm_s {
  atmi_taskgroup_handle_t group;
  boolean groupable;
  boolean profilable;
  boolean synchronous;
  int num_required;
  atmi_task_handle_t* RINGLANE_ATMI_REQUIRES;
  int num_required_groups;
  atmi_taskgroup_handle_t* required_groups;
  atmi_task_t* task_info;
} atmi_cparm_t;

/* Each of these declares `name`, which points to default parameters in the same scope. */

#define ATMI_CPARM(name)                                       \
  atmi_cparm_t _##name = {0, 0, 0, 0, 0, NULL, 0, NULL, NULL}; \
  atmi_cparm_t* name = &_##name;

#define RINGLANE_ATMI_LPARM(name, x, y, z, group_x, group_y, group_z, type, id)         \
  atmi_lparm_t _##name = {{(unsigned long)(x), (unsigned long)(y), (unsigned long)(z)}, \
                          {group_x, group_y, group_z},                                  \
                          0,                                                            \
                          0,                                                            \
                          0,                                                            \
                          ATMI_FENCE_SCOPE_SYSTEM,                                      \
                          ATMI_FENCE_SCOPE_SYSTEM,                                      \
                          0,                                                            \
                          NULL,                                                         \
                          0,                                                            \
                          NULL,                                                         \
                          0,                                                            \
                          ATMI_VRM,                                                     \
                          -1,                                                           \
                          ATMI_PLACE(0, type, (int)(id), ~0UL),                         \
                          NULL,                                                         \
                          ~0UL};                                                        \
  atmi_lparm_t* name = &_##name;

#define ATMI_LPARM(name) RINGLANE_ATMI_LPARM(name, 1, 1, 1, 1, 1, 1, ATMI_DEVTYPE_ALL, -1)
#define ATMI_LPARM_1D(name, x) RINGLANE_ATMI_LPARM(name, x, 1, 1, 64, 1, 1, ATMI_DEVTYPE_ALL, -1)
#define ATMI_LPARM_2D(name, x, y) RINGLANE_ATMI_LPARM(name, x, y, 1, 64, 8, 1, ATMI_DEVTYPE_ALL, -1)
#define ATMI_LPARM_3D(name, x, y, z) \
  RINGLANE_ATMI_LPARM(name, x, y, z, 8, 8, 8, ATMI_DEVTYPE_ALL, -1)
#define ATMI_LPARM_GPU_1D(name, id, x) \
  RINGLANE_ATMI_LPARM(name, x, 1, 1, 64, 1, 1, ATMI_DEVTYPE_GPU, id)
#define ATMI_LPARM_CPU_1D(name, id, x) \
  RINGLANE_ATMI_LPARM(name, x, 1, 1, 1, 1, 1, ATMI_DEVTYPE_CPU, id)
#define ATMI_LPARM_CPU(name, id) ATMI_LPARM_CPU_1D(name, id, 1)

/* Makes a launch or a copy wait for the tasks that are listed, through an array in the same scope.
 */
#define ATMI_PARM_SET_NAMED_DEPENDENCIES(parameters, array, ...) \
  atmi_task_handle_t array[] = {__VA_ARGS__};                    \
  (parameters)->RINGLANE_ATMI_REQUIRES = array;                  \
  (parameters)->num_required = (int)(sizeof array / sizeof *array);

#define RINGLANE_ATMI_PASTE(prefix, line) prefix##line
#define RINGLANE_ATMI_ARRAY(line) RINGLANE_ATMI_PASTE(atmi_required_, line)
#define ATMI_PARM_SET_DEPENDENCIES(parameters, ...) \
  ATMI_PARM_SET_NAMED_DEPENDENCIES(parameters, RINGLANE_ATMI_ARRAY(__LINE__), __VA_ARGS__)

#endif
