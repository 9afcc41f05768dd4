// `ringlane demo`: the kernels of examples/kernels on generated input, checked against the host.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <random>

#include "cli/command.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "cli/text.hpp"
#include "cli/timing.hpp"
#include "embedded/dark_frame_cl.hpp"
#include "embedded/dark_frame_cu.hpp"
#include "embedded/saxpy_cl.hpp"
#include "embedded/saxpy_cu.hpp"
#include "io/npy.hpp"

namespace ringlane::cli {
namespace {

constexpr std::uint64_t kTasksEach = 2000;
constexpr std::size_t kVectorSize = 1024;
constexpr std::size_t kFrames = 5;
constexpr std::size_t kFrameSide = 128;
constexpr std::size_t kPixels = kFrameSide * kFrameSide;

/// Multiples of a quarter, so that the results are exact however a compiler fuses operations.
struct Inputs {
  io::Array x = io::Array::zeros(io::kFloat32, {kVectorSize});
  io::Array y = io::Array::zeros(io::kFloat32, {kVectorSize});
  io::Array dark = io::Array::zeros(io::kFloat32, {kFrameSide, kFrameSide});
  io::Array frames =
      io::Array::zeros({io::DType::Kind::unsigned_integer, 2}, {kFrames, kFrameSide, kFrameSide});
};

Inputs generate_inputs() {
  Inputs inputs;
  std::minstd_rand random;
  const auto quarters = [&random] { return 100 + static_cast<float>(random() % 200) / 4; };
  std::ranges::generate(inputs.x.values<float>(), quarters);
  std::ranges::generate(inputs.y.values<float>(), quarters);
  std::ranges::generate(inputs.dark.values<float>(), quarters);
  // Every pixel has its dark level and some noise; one in fifty also caught a photon.
  const std::span frames = inputs.frames.values<std::uint16_t>();
  for (std::size_t at = 0; at < frames.size(); ++at) {
    const auto level = static_cast<std::uint16_t>(inputs.dark.values<float>()[at % kPixels]);
    const auto noise = random() % 16;
    frames[at] = static_cast<std::uint16_t>(level + noise + (random() % 50 == 0 ? 900 : 0));
  }
  return inputs;
}

void save_inputs(const Inputs& inputs, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    refuse("--save-inputs", fmt::format("cannot make '{}': {}", folder.string(), error.message()));
  }
  io::write_npy(folder / "x.npy", inputs.x);
  io::write_npy(folder / "y.npy", inputs.y);
  io::write_npy(folder / "dark.npy", inputs.dark);
  io::write_npy(folder / "frames.npy", inputs.frames);
}

struct CheckedKernel {
  std::string work;
  Timing timing;
  bool correct = false;
};

bool holds(const Buffer& buffer, const std::vector<float>& expected) {
  std::vector<float> found(expected.size());
  buffer.download(std::span{found});
  return found == expected;
}

/// In the language that the device takes.
Kernel compile_example(const Device& device, const std::string& name, std::string_view cuda,
                       std::string_view opencl) {
  const bool takes_cuda = device.capabilities().cuda_source;
  return device.compile(takes_cuda ? cuda : opencl, {.name = name + (takes_cuda ? ".cu" : ".cl")})
      .kernel(name);
}

/// A thread for each item, in blocks of up to 1,024. `items` is a multiple of that.
Launch cover(const Kernel& kernel, std::size_t items) {
  const std::uint32_t block = std::bit_floor(std::clamp(kernel.info().max_block, 1U, 1024U));
  return {.grid = items / block, .block = block};
}

CheckedKernel run_saxpy(const KernelTimer& timer, const Inputs& inputs) {
  constexpr float kScale = 2.5f;
  const Device& device = timer.device();
  const std::span xs = inputs.x.values<float>();
  const std::span ys = inputs.y.values<float>();
  const Buffer x = device.upload(xs);
  const Buffer y = device.upload(ys);
  const Kernel kernel =
      compile_example(device, "saxpy", embedded::saxpy_cu(), embedded::saxpy_cl());
  const Timing timing = timer.time({
      .kernel = kernel,
      .launch = cover(kernel, kVectorSize),
      .arguments = std::array<Argument, 4>{kScale, x, y, kVectorSize},
      .count = kTasksEach,
      .restore = [&] { y.upload(ys); },
  });

  std::vector<float> expected(kVectorSize);
  std::ranges::transform(xs, ys, expected.begin(), [](float a, float b) { return kScale * a + b; });
  return {describe(inputs.x), timing, holds(y, expected)};
}

CheckedKernel run_dark_frame(const KernelTimer& timer, const Inputs& inputs) {
  constexpr float kThreshold = 20;
  const Device& device = timer.device();
  const std::span counts = inputs.frames.values<std::uint16_t>();
  const std::span levels = inputs.dark.values<float>();
  const Buffer frames = device.upload(counts);
  const Buffer dark = device.upload(levels);
  const Buffer corrected = device.allocate(counts.size() * sizeof(float));
  const Kernel kernel =
      compile_example(device, "dark_frame", embedded::dark_frame_cu(), embedded::dark_frame_cl());
  const Timing timing = timer.time({
      .kernel = kernel,
      .launch = cover(kernel, kPixels),
      .arguments = std::array<Argument, 6>{frames, dark, corrected, kThreshold, kPixels, kFrames},
      .count = kTasksEach,
  });

  std::vector<float> expected(counts.size());
  for (std::size_t at = 0; at < counts.size(); ++at) {
    const float signal = static_cast<float>(counts[at]) - levels[at % kPixels];
    expected[at] = signal >= kThreshold ? signal : 0;
  }
  return {describe(inputs.frames), timing, holds(corrected, expected)};
}

class DemoCommand final : public Command {
 public:
  Usage usage() override {
    return {.name = "demo",
            .summary = "Run two kernels on generated input, check them and time them",
            .options = {{"--save-inputs", &folder_, "DIR",
                         "Also write x.npy, y.npy, frames.npy and dark.npy, to try 'run' on"}}};
  }

  Result run(Session& session) override {
    const Inputs inputs = generate_inputs();
    if (!folder_.empty()) {
      save_inputs(inputs, folder_);
    }
    const KernelTimer timer(session, 2 * kTasksEach);
    Result result;
    std::vector<Json> kernels;
    std::vector<Row> rows{{"kernel", "input", "path", "tasks", "p50", "p99", "max", "result"}};
    for (const CheckedKernel& outcome : {run_saxpy(timer, inputs), run_dark_frame(timer, inputs)}) {
      const auto& [report, latency] = outcome.timing;
      rows.push_back({report.kernel, outcome.work, std::string(to_string(report.path)),
                      std::to_string(kTasksEach), format_duration(latency.p50),
                      format_duration(latency.p99), format_duration(latency.max),
                      outcome.correct ? "correct" : "WRONG"});
      kernels.push_back(Json::object({{"name", report.kernel},
                                      {"path", to_string(report.path)},
                                      {"tasks", kTasksEach},
                                      {"latency_us", latency_as_json(latency)},
                                      {"correct", outcome.correct}}));
      if (!outcome.correct) {
        result.failure = fmt::format("kernel '{}' did not give the host's result", report.kernel);
      }
    }
    result.json = Json::object({{"device", timer.device().info().id}, {"kernels", kernels}});
    result.text = fmt::format("Latency from submission to completion on {}\n\n{}",
                              describe(timer.device()), format_table(rows, "lllrrrrl"));
    return result;
  }

 private:
  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> make_demo_command() { return std::make_unique<DemoCommand>(); }

}  // namespace ringlane::cli
