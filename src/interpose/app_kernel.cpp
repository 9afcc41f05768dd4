#include "interpose/app_kernel.hpp"

#include <algorithm>

#include "interpose/images.hpp"

namespace ringlane::interpose {
namespace {

using cuda::driver;

constexpr u32 kSharedBits = 24;
constexpr u64 kSharedMask = (u64{1} << kSharedBits) - 1;

/// 0 if the extents are far beyond any GPU's limits.
u64 pack_block(const cuda::Extents& extents) {
  constexpr u32 kBits = 12;
  const auto& [x, y, z] = extents.block;
  return (x | y | z) >> kBits != 0 || extents.shared_bytes > kSharedMask
             ? 0
             : (u64{x} << 2 * kBits | y << kBits | z) << kSharedBits | extents.shared_bytes;
}

}  // namespace

std::shared_ptr<AppKernel> AppKernel::describe(CUfunction function, const cuda::Gpu& gpu,
                                               Images& images) {
  if (driver().cuKernelGetLibrary == nullptr) {
    return nullptr;
  }
  const char* symbol = nullptr;
  CUlibrary library = nullptr;
  if (driver().cuFuncGetName(&symbol, function) != CUDA_SUCCESS) {
    auto* const kernel = reinterpret_cast<CUkernel>(function);
    if (driver().cuKernelGetLibrary(&library, kernel) != CUDA_SUCCESS ||
        driver().cuKernelGetFunction(&function, kernel) != CUDA_SUCCESS ||
        driver().cuFuncGetName(&symbol, function) != CUDA_SUCCESS) {
      return nullptr;
    }
  }
  const void* owner = library != nullptr ? library : images.owner_of(function);
  cuda::Kernel::Description description{
      function, nullptr, symbol, {}, 0, images.source_of(owner, gpu.compute_capability)};
  if (driver().cuFuncGetModule(&description.module, function) != CUDA_SUCCESS) {
    return nullptr;
  }
  std::vector<u32> sizes;
  for (std::size_t offset = 0, size = 0;
       driver().cuFuncGetParamInfo(function, sizes.size(), &offset, &size) == CUDA_SUCCESS;) {
    description.offsets.push_back(offset);
    description.argument_bytes = offset + sizes.emplace_back(size);
  }
  return std::make_shared<AppKernel>(std::move(description), std::move(sizes), owner);
}

AppKernel::AppKernel(cuda::Kernel::Description description, std::vector<u32> parameter_sizes,
                     const void* loaded)
    : kernel(std::make_shared<cuda::Kernel>(std::move(description))),
      sizes(std::move(parameter_sizes)),
      owner(loaded) {
  if (!kernel->description.source) {
    kernel->refuse("it was loaded as machine code alone, or belongs to one of NVIDIA's libraries");
  }
}

bool AppKernel::accepts(const cuda::Extents& extents) const {
  // Every GPU since Kepler has these limits.
  constexpr std::array<u32, 3> kMaxGrid{0x7fff'ffff, 0xffff, 0xffff};
  const auto& [x, y, z] = extents.grid;
  const u64 block = pack_block(extents);
  return x - 1 < kMaxGrid[0] && y - 1 < kMaxGrid[1] && z - 1 < kMaxGrid[2] && block > kSharedMask &&
         std::ranges::any_of(accepted_, [&](const std::atomic<u64>& each) {
           const u64 known = each.load(std::memory_order_relaxed);
           return (known ^ block) <= kSharedMask && known >= block;
         });
}

void AppKernel::note_accepted(const cuda::Extents& extents) {
  if (accepts(extents)) {
    return;
  }
  const u64 block = pack_block(extents);
  auto* place = std::ranges::find_if(accepted_, [&](const std::atomic<u64>& each) {
    return (each.load(std::memory_order_relaxed) ^ block) <= kSharedMask;
  });
  (place != accepted_.end() ? *place : accepted_[next_++ % accepted_.size()])
      .store(block, std::memory_order_relaxed);
}

void AppKernel::forget_accepted_blocks(u32 shared_bytes) {
  for (std::atomic<u64>& each : accepted_) {
    if ((each.load(std::memory_order_relaxed) & kSharedMask) >= shared_bytes) {
      each.store(0, std::memory_order_relaxed);
    }
  }
}

}  // namespace ringlane::interpose
