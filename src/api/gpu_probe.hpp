// Whether there is a GPU, for when no back end offers one.
#pragma once

namespace ringlane::detail {

/// Whether the machine has an NVIDIA GPU, usable or not, that CUDA_VISIBLE_DEVICES does not hide.
bool has_nvidia_gpu();

}  // namespace ringlane::detail
