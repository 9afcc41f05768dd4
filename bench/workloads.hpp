// The work that is timed, described once for ringlane and for every baseline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <ringlane/device.hpp>
#include <string>
#include <vector>

namespace ringlane::bench {

inline constexpr std::uint32_t kChainLength = 2048;
inline constexpr std::uint32_t kWavefrontSide = 32;
inline constexpr std::uint32_t kBlockThreads = 256;
/// In the read-back habit, the host reads the first word of every fourth step's output, and adds it
/// to `k` in the next four.
inline constexpr std::uint32_t kStepsPerReadBack = 4;

using Values = std::vector<std::uint32_t>;

/// As in kernels/common.cuh.
inline std::uint32_t next_value(std::uint32_t value) { return (value * 1664525U) + 1013904223U; }

/// The same numbers on every call, with no pattern that a kernel's fault could hide in.
Values scrambled(std::size_t count);

/// Throws unless the buffer starts with these values.
void check_contents(const Buffer& buffer, const Values& expected);

/// One launch of a kernel of kernels/workloads.cu.
struct Step {
  std::string kernel{};
  Launch launch{};
  // The arguments, of which a kernel takes as many as it has parameters.
  Buffer in{};
  Buffer out{};
  std::uint32_t n = 0;
  std::uint32_t k = 0;
  std::uint32_t rounds = 0;
  std::vector<std::uint32_t> after{};  ///< The edges of a graph: indices of earlier steps.

  [[nodiscard]] bool has_arguments() const { return out.size_bytes() != 0; }
};

using Steps = std::vector<Step>;

struct Workload {
  Steps steps{};
  /// If `steps` leave too little to check: launches of the same shape that leave more.
  Steps stand_in{};
  std::function<void()> reset{};
  /// After reset() and one run, throws unless the results are those of a reference on the host.
  std::function<void()> check{};
  std::size_t items = 0;  ///< What a run's time is divided by. With 0, the number of steps.
};

/// Kernels of 64 threads that do nothing, without fences.
Workload null_kernels(const Device& device, std::uint32_t length);

/// Element-wise kernels of blocks of 256 threads, each reading the last one's output.
Workload element_wise_chain(const Device& device, std::uint32_t length, std::uint32_t blocks);

/// One such kernel, for a contender that waits for each. A chain of them stands in.
Workload element_wise_step(const Device& device, std::uint32_t blocks);

/// A chain of a one-block scan with 16 barriers.
Workload scan_chain(const Device& device);

/// 2,000 dependent launches of 30 kernels of 1 to 8 blocks, every tenth on the launch path.
Workload mixed_chain(const Device& device);

/// One kernel that reads 512 MiB and writes 512 MiB.
Workload large_kernel(const Device& device);

/// 32 x 32 one-block kernels, each after its left and upper neighbours.
Workload wavefront(const Device& device);

/// The same, with 2 to 256 blocks in a tenth of the kernels.
Workload uneven_wavefront(const Device& device);

/// The tasks that task `index` of a wavefront, counted by rows, comes after.
std::vector<std::uint32_t> wavefront_neighbours(std::uint32_t index);

}  // namespace ringlane::bench
