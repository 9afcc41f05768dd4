#include "cold_start.hpp"

#include <algorithm>
#include <span>

#include "embedded/bench_first_cu.hpp"
#include "measure.hpp"
#include "process.hpp"

namespace ringlane::bench {
namespace {

constexpr const char* kFirstKernel = "first";

Values run_through_ringlane(const std::string& device_id, Values values) {
  const Device device = Device::open(device_id);
  const Kernel kernel = device.compile(embedded::bench_first_cu()).kernel(kFirstKernel);
  const Buffer buffer = device.upload(std::span{values});
  device.make_queue().submit(kernel, {.grid = 1, .block = values.size()}, buffer).wait();
  buffer.download(std::span{values});
  return values;
}

}  // namespace

void run_first_kernel(const FirstKernelOptions& options) {
  Values expected = scrambled(kBlockThreads);
  Values actual;
  if (!options.baseline) {
    actual = run_through_ringlane(options.device, expected);
  } else {
#ifdef RINGLANE_BENCH_CUDA
    actual = run_through_nvrtc(options.device, embedded::bench_first_cu().data(), kFirstKernel,
                               expected);
#endif
  }
  std::ranges::transform(expected, expected.begin(), next_value);
  require(actual == expected, "wrong result from the first kernel");
}

Result cold_start(const Device& device) {
  const auto time_process = [&](bool baseline) {
    std::vector<std::string> command{this_program(), kFirstKernelCommand, device.info().id};
    if (baseline) {
      command.emplace_back("--baseline");
    }
    return run_process(command, {.empty_caches = true}).elapsed_us;
  };
  wait_until_parked(device);
  // Each takes half a second, so there are only two runs, of which the quicker counts.
  Samples ringlane;
  Samples baseline{.name = "cuda-stream"};
  for (int run = 0; run < 2; ++run) {
#ifdef RINGLANE_BENCH_CUDA
    if (device.info().backend == "cuda") {
      baseline.total_us.push_back(time_process(true));
    }
#endif
    ringlane.total_us.push_back(time_process(false));
  }
  return compare(ringlane, {baseline});
}

}  // namespace ringlane::bench
