// Under the compiler's default flags, a kernel gives the same bits on both paths, or is launched.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <ringlane/ringlane.hpp>
#include <vector>

#include "conformance/rounding_kernels.hpp"
#include "support/checks.hpp"

namespace ringlane::test {
namespace {

constexpr unsigned kKernelsInAProgram = 60;
constexpr unsigned kMostThreads = 96;

/// With one NaN for all: the hardware passes on the payload of whichever operand comes first.
template <class T>
std::vector<T> results_of(const Device& device, const Kernel& kernel, const Launch& launch,
                          const Buffer& in, int rounds) {
  std::vector<T> values(std::size_t{kMostThreads} * RoundingKernels::kOutputs);
  const Buffer out = device.upload(std::span{values});
  device.make_queue().submit(kernel, launch, in, out, rounds, T(0.77), T(-1.13)).wait(kPatience);
  out.download(std::span{values});
  std::ranges::replace_if(
      values, [](T value) { return std::isnan(value); }, std::numeric_limits<T>::quiet_NaN());
  return values;
}

/// Returns how many of the kernels were resident.
template <class T>
unsigned compare_paths(const Device& device, std::string_view type, unsigned seed) {
  RoundingKernels generator(seed);
  std::vector<std::string> kernels;
  std::string source(RoundingKernels::kPrelude);
  for (unsigned n = 0; n < kKernelsInAProgram; ++n) {
    source += kernels.emplace_back(generator.next(fmt::format("random_{}", n), type));
  }
  const Program program = device.compile(source, {.name = "rounding.cu"});

  std::mt19937 engine(seed);
  std::vector<T> inputs(RoundingKernels::kInputs + kMostThreads);
  std::ranges::generate(inputs, [&] { return std::uniform_real_distribution<T>(-1, 1)(engine); });
  const Buffer in = device.upload(std::span{inputs});

  unsigned resident = 0;
  for (unsigned n = 0; n < kKernelsInAProgram; ++n) {
    const Kernel kernel = program.kernel(fmt::format("random_{}", n));
    if (kernel.info().path != Path::resident) {
      continue;
    }
    ++resident;
    // Each of these blocks runs another adapted version, and each count another part of a loop.
    for (const auto& [threads, rounds] : {std::pair{kMostThreads, 7}, {50, 1}, {20, 18}}) {
      const auto on = [&, block = threads, count = rounds](Path path) {
        return results_of<T>(device, kernel, {.grid = 1, .block = block, .path = path}, in, count);
      };
      const std::vector<T> launched = on(Path::launch);
      const std::vector<T> adapted = on(Path::resident);
      EXPECT_EQ(std::memcmp(launched.data(), adapted.data(), launched.size() * sizeof(T)), 0)
          << "seed " << seed << ", " << threads << " threads:" << kernels[n];
    }
  }
  return resident;
}

TEST(Rounding, RandomKernelsGiveTheSameBitsOnBothPaths) {
  const std::vector<DeviceInfo> devices = Device::list();
  const auto gpu = std::ranges::find_if(devices, [](const DeviceInfo& info) {
    return info.capabilities.ptx && info.capabilities.resident_kernels;
  });
  if (gpu == devices.end()) {
    GTEST_SKIP() << "needs a CUDA GPU: only there do the two paths run different machine code";
  }
  const Device device = Device::open(gpu->id);
  for (unsigned seed = 0; seed < sized(1, 10); ++seed) {
    EXPECT_GT(compare_paths<float>(device, "float", 2 * seed), kKernelsInAProgram / 3);
    EXPECT_GT(compare_paths<double>(device, "double", (2 * seed) + 1), kKernelsInAProgram / 3);
  }
}

}  // namespace
}  // namespace ringlane::test
