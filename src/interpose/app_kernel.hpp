// A kernel that the application has launched.
#pragma once

#include "backends/cuda/kernel.hpp"
#include "base/tally.hpp"
#include "interpose/call.hpp"
#include "runtime/stream.hpp"

namespace ringlane::interpose {

class Images;

/// Why a launch went straight to the driver.
enum class Passed : u8 { unchecked, attributes, large_arguments, clusters, stream, capture, aside };
inline constexpr std::size_t kPassedReasons = 7;

/// Thread-safe.
class AppKernel {
 public:
  /// `function` may be a CUkernel. Null if the driver does not describe it. Needs the context
  /// current.
  static std::shared_ptr<AppKernel> describe(CUfunction function, const cuda::Gpu& gpu,
                                             Images& images);

  AppKernel(cuda::Kernel::Description description, std::vector<u32> parameter_sizes,
            const void* loaded);

  /// Whether the driver is sure to accept such a launch, having accepted one with the same block.
  [[nodiscard]] bool accepts(const cuda::Extents& extents) const;
  void note_accepted(const cuda::Extents& extents);
  void forget_accepted_blocks(u32 shared_bytes);

  const std::shared_ptr<cuda::Kernel> kernel;
  const std::vector<u32> sizes;  ///< Of its parameters.
  const void* const owner;       ///< Its module or library.
  std::array<detail::Tally, detail::kReasons> tasks;
  std::array<detail::Tally, kPassedReasons> passed;

 private:
  // Each holds a block's extents, and the most dynamic shared memory that it has had.
  std::array<std::atomic<u64>, 8> accepted_{};
  std::atomic<u32> next_{0};
};

}  // namespace ringlane::interpose
