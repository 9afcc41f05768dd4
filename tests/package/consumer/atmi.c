/* A program for ATMI's API, in C99 or C++: a kernel on the GPU, and then a function on the CPU. */
#include <atmi_runtime.h>
#include <stdio.h>

static char source[] = "__global__ void twice(int* x) { *x *= 2; }";

static void print(int** x) { printf("%d\n", **x); }

int main(void) {
  void* module = source;
  size_t size = sizeof source;
  atmi_platform_type_t type = AMDGCN;
  const size_t argument_sizes[] = {sizeof(int*)};
  atmi_kernel_t kernel;
  const atmi_mem_place_t host = ATMI_MEM_PLACE_CPU(0, 0);
  void* x = NULL;
  if (atmi_init(ATMI_DEVTYPE_ALL) || atmi_module_register_from_memory(&module, &size, &type, 1) ||
      atmi_kernel_create(&kernel, 1, argument_sizes, 2, ATMI_DEVTYPE_GPU, "twice", ATMI_DEVTYPE_CPU,
                         (atmi_generic_fp)print) ||
      atmi_malloc(&x, sizeof(int), host)) {
    return 1;
  }
  *(int*)x = 21;

  void* arguments[] = {&x};
  ATMI_LPARM_GPU_1D(on_gpu, 0, 1);
  ATMI_LPARM_CPU(on_cpu, 0);
  ATMI_PARM_SET_DEPENDENCIES(on_cpu, atmi_task_launch(on_gpu, kernel, arguments));
  return atmi_task_wait(atmi_task_launch(on_cpu, kernel, arguments)) || atmi_finalize();
}
