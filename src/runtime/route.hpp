// Checks a launch, and chooses its path.
#pragma once

#include "runtime/resources.hpp"

namespace ringlane::detail {

inline constexpr u32 kWarp = 32;

struct Route {
  Reason reason = Reason::fits;
  bool spread = false;

  [[nodiscard]] bool resident() const { return reason <= Reason::forced_resident; }
  friend bool operator==(const Route&, const Route&) = default;
};

inline u64 volume(const Dim3& dim) { return static_cast<u64>(dim.x * dim.y * dim.z); }

inline u64 shared_bytes_of(const KernelState& kernel, const Launch& launch) {
  return kernel.entry.shared_bytes + launch.shared_bytes;
}

inline u32 entry_of(const KernelState& kernel, const Launch& launch) {
  return volume(launch.block) % kWarp == 0 ? kernel.entry.entry : kernel.entry.ragged_entry;
}

Route check_and_choose_route(const KernelState& kernel, const Launch& launch);

/// Throws Error if the kernel cannot run like this. The answer can change as the executor learns
/// how long the kernel takes.
inline Route choose_route(const KernelState& kernel, const Launch& launch) {
  // For the smallest tasks, the full checks would be a fifth of a submission.
  const Dim3& block = launch.block;
  const bool plain = launch.grid == Dim3{} && block.y == 1 && block.z == 1 && block.x >= 1 &&
                     block.x <= kernel.max_resident_block && launch.shared_bytes == 0 &&
                     launch.path == Path::automatic && !launch.cooperative &&
                     (launch.offset[0] | launch.offset[1] | launch.offset[2]) == 0;
  return plain ? Route{} : check_and_choose_route(kernel, launch);
}

/// Whether adapting the kernel could make this task resident. Throws as choose_route does.
bool would_run_resident(const KernelState& kernel, const Launch& launch);

/// Whether RINGLANE_PATH sends all of a GPU's kernels down the launch path. Throws Error if it is
/// malformed.
bool launches_only();
inline constexpr const char* kLaunchesOnlyReason = "RINGLANE_PATH is set to launch";

std::string explain(const KernelState& kernel, Reason reason);

/// Fills in all of a resident task's packet but the payload.
[[gnu::always_inline]] inline void describe_launch(Packet& packet, const KernelState& kernel,
                                                   const Launch& launch, Route route) {
  static_assert(static_cast<u8>(Fence::device) == abi::kReleaseDevice &&
                static_cast<u8>(Fence::system) == abi::kReleaseSystem);
  const u32 entry = entry_of(kernel, launch);
  const bool flat = (launch.grid.y | launch.grid.z | launch.block.y | launch.block.z) == 1;
  packet.op = Op::kernel;
  packet.flags = static_cast<u8>(launch.release) | (route.spread ? abi::kSpread : 0) |
                 (flat ? abi::kFlat : 0) |
                 (kernel.argument_bytes > abi::kPayloadBytes ? abi::kLargeArguments : 0) |
                 (entry != kernel.entry.entry ? abi::kIdleLanes : 0);
  packet.entry = entry;
  packet.grid_x = launch.grid.x;
  packet.grid_y = launch.grid.y;
  packet.grid_z = launch.grid.z;
  packet.block_x = launch.block.x;
  packet.block_y = launch.block.y;
  packet.block_z = launch.block.z;
  packet.threads = volume(launch.block);
  packet.shared_units =
      (shared_bytes_of(kernel, launch) + abi::kSharedUnitBytes - 1) / abi::kSharedUnitBytes;
  packet.argument_bytes = kernel.argument_bytes;
}

}  // namespace ringlane::detail
