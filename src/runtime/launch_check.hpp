// Refusing a launch that a kernel cannot take.
#pragma once

#include "runtime/resources.hpp"

namespace ringlane::detail {

inline u64 volume(const Dim3& dim) { return static_cast<u64>(dim.x * dim.y * dim.z); }

void check_launch_fully(const KernelState& kernel, const Launch& launch);

/// Throws Error if the kernel cannot run like this.
inline void check_launch(const KernelState& kernel, const Launch& launch) {
  // For the smallest tasks, the full checks would be a fifth of a submission.
  constexpr std::int64_t kMaxBlocks = 0x7fff'ffff;
  const Dim3& grid = launch.grid;
  const Dim3& block = launch.block;
  const LoadedKernel& loaded = *kernel.loaded;
  const bool plain = grid.x >= 1 && grid.x <= kMaxBlocks && grid.y == 1 && grid.z == 1 &&
                     block.x >= 1 && block.x <= loaded.info.max_block && block.y == 1 &&
                     block.z == 1 && launch.shared_bytes == 0 &&
                     (launch.path != Path::resident || kernel.has_run_resident(launch)) &&
                     !launch.cooperative &&
                     (launch.offset[0] | launch.offset[1] | launch.offset[2]) == 0 &&
                     loaded.validator == nullptr && !loaded.info.required_block;
  if (!plain) {
    check_launch_fully(kernel, launch);
  }
}

}  // namespace ringlane::detail
