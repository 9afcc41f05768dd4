// Copies of unit.cu. Their kernels and variables have the same names, and are their own.
#pragma once

#include <cuda_runtime_api.h>

namespace porting {

struct Unit {
  /// Writes the unit's `__constant__` gain and its `__device__` offset.
  cudaError_t (*configure)(int gain, int offset);
  /// How often `scale` has run, by a variable in an unnamed namespace.
  cudaError_t (*count_runs)(int* runs);
  void (*scale)(int* value);   ///< A static kernel: value = gain * value + offset.
  void (*negate)(int* value);  ///< A kernel in an unnamed namespace.
};

Unit archived_unit();
Unit shared_unit();       ///< With a CUDA runtime of its own.
Unit compressed_unit();   ///< Not given to ringlane_add_kernels.
Unit relocatable_unit();  ///< With -rdc.

}  // namespace porting
