#include "runtime/adoptions.hpp"

#include <fmt/core.h>

#include <bit>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {

std::atomic<const Adoptions::Adoption*>& Adoptions::bucket_of(const void* address) {
  constexpr u64 kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  return buckets_[(std::bit_cast<u64>(address) * kGoldenRatio >> 32U) % buckets_.size()];
}

const Adoptions::Adoption* Adoptions::find(const void* address) {
  const Adoption* adoption = bucket_of(address).load(std::memory_order_acquire);
  while (adoption != nullptr && adoption->address != address) {
    adoption = adoption->next;
  }
  // Another library may have been loaded at the same address.
  return adoption != nullptr && !adoption->module->is_unloaded() ? adoption : nullptr;
}

const Kernel& Adoptions::kernel_for(const GlobalFunction& function) {
  if (const Adoption* known = find(function.address)) [[likely]] {
    return known->kernel;
  }
  const std::scoped_lock lock(mutex_);
  if (const Adoption* known = find(function.address)) {
    return known->kernel;
  }
  std::unique_ptr<Module> module = device_.backend->adopt(function);
  if (!module) {
    throw Error(ErrorCode::unsupported,
                fmt::format("{} cannot run a __global__ function that nvcc built; open a CUDA "
                            "device, or compile the kernel's source with Device::compile",
                            device_.info.id));
  }
  const std::shared_ptr<ProgramState> program = make_program(device_, std::move(module));
  std::atomic<const Adoption*>& bucket = bucket_of(function.address);
  Adoption& adoption = adoptions_.emplace_back(Adoption{
      function.address, bucket.load(std::memory_order_relaxed), program->module.get(), {}});
  Access::pointer(adoption.kernel) = program->kernels.front().share();  // The device can close.
  bucket.store(&adoption, std::memory_order_release);
  return adoption.kernel;
}

}  // namespace ringlane::detail
