// The usual ways to run the workloads. A build has those whose libraries it found.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ringlane/device.hpp>
#include <string_view>
#include <vector>

#include "measure.hpp"

namespace ringlane::bench {

/// The baselines for one device, by the job that they do. This class itself has none. It must
/// outlive its contenders.
class Baselines {
 public:
  virtual ~Baselines() = default;

  /// Null kernels, dealt to `count` queues that each keep order.
  virtual Contenders ordered(std::size_t /*count*/) { return {}; }
  /// Null kernels in any order: every arrangement that might be the fastest.
  virtual Contenders unordered() { return {}; }
  /// Any kernels, one after another.
  virtual Contenders stream() { return {}; }
  /// The same, with a wait after each.
  virtual Contenders waiting() { return {}; }
  /// The same, with a word read back to pageable memory: see kStepsPerReadBack.
  virtual Contenders reading_back() { return {}; }
  /// The same on two queues in turn, each kernel after the one before.
  virtual Contenders crossing() { return {}; }
  /// Building a graph and running it once.
  virtual Contenders first_run() { return {}; }
  /// Running a graph that was built beforehand.
  virtual Contenders replay() { return {}; }
  /// The same for a chain, with kernels that were changed to overlap their launches.
  virtual Contenders overlapped_replay() { return {}; }
  /// The barest round trip to the device, or nothing.
  virtual std::function<Runner()> floor() { return {}; }
};

/// For the kernels of kernels/workloads.cu, or for those of another fatbin.
std::unique_ptr<Baselines> make_cuda_baselines(const Device& device);
std::unique_ptr<Baselines> make_cuda_baselines(const Device& device, std::string_view fatbin);

/// Says so on standard error, and has none, if PoCL is not installed.
std::unique_ptr<Baselines> make_pocl_baselines();

/// Bare enqueues on the same kind of OpenCL device.
std::unique_ptr<Baselines> make_opencl_baselines(const DeviceInfo& info);

/// A oneTBB flow graph on `threads` threads that calls `task` for each index of a wavefront.
Runner tbb_wavefront(std::uint32_t threads, const std::function<void(std::uint32_t)>& task);

inline std::unique_ptr<Baselines> make_baselines([[maybe_unused]] const Device& device) {
#ifdef RINGLANE_BENCH_CUDA
  if (device.info().backend == "cuda") {
    return make_cuda_baselines(device);
  }
#endif
#ifdef RINGLANE_BENCH_OPENCL
  if (device.info().backend == "cpu") {
    return make_pocl_baselines();
  }
  if (device.info().backend == "opencl") {
    return make_opencl_baselines(device.info());
  }
#endif
  return std::make_unique<Baselines>();
}

}  // namespace ringlane::bench
