#include "runtime/launch_check.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

// CUDA's limits, which every back end shares, except that OpenCL devices have their own blocks.
constexpr Dim3 kMaxGrid{0x7fff'ffff, 0xffff, 0xffff};
constexpr Dim3 kMaxBlock{1024, 1024, 64};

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

}  // namespace

void check_launch_fully(const KernelState& kernel, const Launch& launch) {
  const KernelInfo& info = kernel.info();
  const DeviceInfo& device = kernel.program->device().info;
  if (!within(launch.grid, kMaxGrid)) {
    refuse_extents(kernel, "grid", launch.grid, kMaxGrid);
  }
  const Validator* validator = kernel.loaded->validator;
  const Dim3 max_block =
      validator != nullptr ? Dim3{device.max_block, device.max_block, device.max_block} : kMaxBlock;
  if (!within(launch.block, max_block)) {
    refuse_extents(kernel, "block", launch.block, max_block);
  }
  if (volume(launch.block) > info.max_block) {
    refuse(kernel, fmt::format("a block of {} threads is too large; use at most {}",
                               volume(launch.block), info.max_block));
  }
  if (const auto& required = info.required_block; required && launch.block != *required) {
    refuse(kernel,
           fmt::format("it was compiled for a block of {} x {} x {}, not {} x {} x {}", required->x,
                       required->y, required->z, launch.block.x, launch.block.y, launch.block.z));
  }
  const std::size_t room =
      device.max_shared_bytes -
      std::min<std::size_t>(device.max_shared_bytes, info.shared_bytes.value_or(0));
  if (launch.shared_bytes > room) {
    refuse(kernel, fmt::format("{} bytes of dynamic shared memory are too many; {} has room for {}",
                               std::size_t{launch.shared_bytes}, device.id, room));
  }
  if (launch.cooperative && !device.capabilities.cooperative_launch) {
    refuse(kernel,
           fmt::format(
               "{} has no cooperative launches (capability cooperative_launch); use a CUDA device",
               device.id),
           ErrorCode::unsupported);
  }
  if (validator != nullptr) {
    validator->validate(launch);
  } else if ((launch.offset[0] | launch.offset[1] | launch.offset[2]) != 0) {
    refuse(kernel,
           fmt::format("{} has no global offset (capability opencl_source); pass it as an argument",
                       device.id),
           ErrorCode::unsupported);
  }
  if (launch.cooperative || launch.path == Path::resident) {
    if (const auto obstacle = kernel.program->device().backend->prepare(*kernel.loaded, launch)) {
      if (launch.path != Path::resident) {
        refuse(kernel, *obstacle);
      }
      refuse(kernel, fmt::format("it cannot run resident: {}; leave the path automatic", *obstacle),
             ErrorCode::unsupported);
    }
  }
}

}  // namespace ringlane::detail
