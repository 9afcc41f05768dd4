// Stands for a library that uses the CUDA runtime and knows nothing of ringlane.
#pragma once

#include <cuda_runtime_api.h>

namespace other_code {

/// Multiplies `*value` by `factor`, 5 ms after the kernel starts.
cudaError_t multiply_slowly(cudaStream_t stream, int* value, int factor);

/// Spins until `*flag` is not 0, or for half a minute.
cudaError_t await_flag(cudaStream_t stream, int* flag, unsigned blocks);

/// A kernel that nothing else launches, so that the runtime has yet to load it.
cudaError_t launch_unused_kernel(cudaStream_t stream);

}  // namespace other_code
