/* A libcuda.so.1 that only tells its version, DRIVER_VERSION, and starts with DRIVER_STATUS. */
#include <stdlib.h>

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("DRIVER_VERSION"));
  return 0;
}

int cuInit(unsigned flags) { return flags == 0 ? atoi(getenv("DRIVER_STATUS")) : 1; }
