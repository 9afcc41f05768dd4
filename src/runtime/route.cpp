#include "runtime/route.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/device_state.hpp"

namespace ringlane {

std::string_view to_string(Path path) {
  constexpr std::array<std::string_view, 3> kNames{"auto", "resident", "launch"};
  return kNames.at(static_cast<std::size_t>(path));
}

namespace detail {
namespace {

// CUDA's limits, which every back end shares, except that OpenCL devices have their own blocks.
constexpr Dim3 kMaxGrid{0x7fff'ffff, 0xffff, 0xffff};
constexpr Dim3 kMaxBlock{1024, 1024, 64};

/// A grid that takes the executor more rounds than this is quicker on the whole GPU.
constexpr u64 kMaxRounds = 4;
/// A round longer than this gains more from other workers than calling them costs.
constexpr u64 kHeavyRoundNs = 5'000;
/// A task longer than this gains more from the whole GPU than a launch costs.
constexpr u64 kLongTaskNs = 20'000;
/// A kernel that was found slow is tried again this often, as only the executor can time it.
constexpr u64 kRetryTasks = 256;

bool within(const Dim3& dim, const Dim3& limit) {
  return dim.x >= 1 && dim.y >= 1 && dim.z >= 1 && dim.x <= limit.x && dim.y <= limit.y &&
         dim.z <= limit.z;
}

[[noreturn]] void refuse(const KernelState& kernel, const std::string& why,
                         ErrorCode code = ErrorCode::invalid_argument) {
  throw Error(code, fmt::format("kernel '{}': {}", kernel.info().name, why));
}

[[noreturn]] void refuse_extents(const KernelState& kernel, const char* what, const Dim3& dim,
                                 const Dim3& limit) {
  refuse(kernel,
         fmt::format("a {} of {} x {} x {} is impossible; use from 1 x 1 x 1 to {} x {} x {}", what,
                     dim.x, dim.y, dim.z, limit.x, limit.y, limit.z));
}

void check(const KernelState& kernel, const Launch& launch) {
  const KernelInfo& info = kernel.info();
  const DeviceInfo& device = kernel.program->device().info;
  if (!within(launch.grid, kMaxGrid)) {
    refuse_extents(kernel, "grid", launch.grid, kMaxGrid);
  }
  const Vetter* vetter = kernel.loaded->vetter;
  const Dim3 max_block =
      vetter != nullptr ? Dim3{device.max_block, device.max_block, device.max_block} : kMaxBlock;
  if (!within(launch.block, max_block)) {
    refuse_extents(kernel, "block", launch.block, max_block);
  }
  if (volume(launch.block) > info.max_block) {
    refuse(kernel, fmt::format("a block of {} threads is too large; use at most {}",
                               volume(launch.block), info.max_block));
  }
  const std::size_t room =
      device.max_shared_bytes -
      std::min<std::size_t>(device.max_shared_bytes, info.shared_bytes.value_or(0));
  if (launch.shared_bytes > room) {
    refuse(kernel, fmt::format("{} bytes of dynamic shared memory are too many; {} has room for {}",
                               launch.shared_bytes, device.id, room));
  }
  if (launch.cooperative && !device.capabilities.cooperative_launch) {
    refuse(kernel,
           fmt::format(
               "{} has no cooperative launches (capability cooperative_launch); use a CUDA device",
               device.id),
           ErrorCode::unsupported);
  }
  if (vetter != nullptr) {
    vetter->vet(launch);
  } else if ((launch.offset[0] | launch.offset[1] | launch.offset[2]) != 0) {
    refuse(kernel,
           fmt::format("{} has no global offset (capability opencl_source); pass it as an argument",
                       device.id),
           ErrorCode::unsupported);
  }
}

/// Why the task cannot run resident, or Reason::fits.
Reason obstacle(const KernelState& kernel, const Launch& launch, const ExecutorShape& shape) {
  if (!kernel.loaded->resident) {
    return Reason::not_resident;
  }
  if (launch.cooperative) {
    return Reason::cooperative;
  }
  if (shared_bytes_of(kernel, launch) > shape.shared_bytes) {
    return Reason::large_shared;
  }
  const bool countable = shape.warps == 0 || volume(launch.grid) <= static_cast<u64>(kMaxGrid.x);
  return countable ? Reason::fits : Reason::large_grid;
}

/// For a task of several blocks on a GPU.
Route weigh(const KernelState& kernel, const Launch& launch, const ExecutorShape& shape) {
  const u64 blocks = volume(launch.grid);
  const u64 warps = (volume(launch.block) + kWarp - 1) / kWarp;
  const u64 shared_bytes = std::max<u64>(1, shared_bytes_of(kernel, launch));
  const u64 teams = std::max<u64>(
      1, std::min({shape.warps / warps, u64{shape.blocks}, shape.shared_bytes / shared_bytes}));
  const u64 gang = std::max(1U, shape.workers - 1);  // A lookout stays behind.
  const u64 rounds = (blocks + gang * teams - 1) / (gang * teams);
  const u64 round_ns = kernel.program->device().resident.round_ns(entry_of(kernel, launch));
  const bool spread = blocks * warps * kWarp > abi::kSpreadThreads || blocks > 3 * teams ||
                      round_ns > kHeavyRoundNs;
  if (launch.path == Path::resident) {
    return {Reason::forced_resident, spread};
  }
  if (rounds > kMaxRounds) {
    return {Reason::large_grid};
  }
  if (blocks > gang && rounds * round_ns > kLongTaskNs) {
    const u64 tasks = kernel.tasks(Reason::runs_long).count() + kernel.tasks(Reason::fits).count();
    if (tasks % kRetryTasks != 0) {
      return {Reason::runs_long};
    }
  }
  return {Reason::fits, spread};
}

}  // namespace

Route check_and_choose_route(const KernelState& kernel, const Launch& launch) {
  check(kernel, launch);
  if (launch.path == Path::launch) {
    return {Reason::forced_launch};
  }
  const ExecutorShape& shape = kernel.program->device().shape;
  if (const Reason reason = obstacle(kernel, launch, shape); reason != Reason::fits) {
    if (launch.path == Path::resident && !launches_only()) {
      refuse(kernel,
             fmt::format("it cannot run resident: {}; leave the path automatic",
                         explain(kernel, reason)),
             ErrorCode::unsupported);
    }
    return {reason};
  }
  if (shape.warps != 0 && volume(launch.grid) > 1) {
    return weigh(kernel, launch, shape);
  }
  return {launch.path == Path::resident ? Reason::forced_resident : Reason::fits};
}

bool would_run_resident(const KernelState& kernel, const Launch& launch) {
  check(kernel, launch);
  return launch.path != Path::launch && !launch.cooperative &&
         weigh(kernel, launch, kernel.program->device().shape).resident();
}

bool launches_only() {
  const char* value = std::getenv("RINGLANE_PATH");
  const std::string_view path = value != nullptr ? value : "";
  if (!path.empty() && path != to_string(Path::automatic) && path != to_string(Path::launch)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("RINGLANE_PATH is '{}'; set it to launch or auto", path));
  }
  return path == to_string(Path::launch);
}

std::string explain(const KernelState& kernel, Reason reason) {
  switch (reason) {
    case Reason::fits:
      return "it fits the resident executor";
    case Reason::forced_resident:
      return "the resident path was asked for";
    case Reason::forced_launch:
      return "the launch path was asked for";
    case Reason::not_resident:
      return kernel.info().reason;
    case Reason::cooperative:
      return "a cooperative launch needs all its blocks to run together";
    case Reason::large_grid:
      return "the grid is too large for the executor's multiprocessors";
    case Reason::large_shared:
      return "a block needs more shared memory than a worker has";
    case Reason::runs_long:
      return "it runs long enough to be quicker on the whole GPU";
  }
  return {};
}

}  // namespace detail
}  // namespace ringlane
