#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "cli/command.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

constexpr std::uint64_t kMaxSamples = 100'000;
// The readings are spread over this long, so that drift has time to show.
constexpr std::chrono::nanoseconds kSpan = std::chrono::seconds{1};

class ClockCommand final : public Command {
 public:
  Usage usage() override {
    return {.name = "clock",
            .summary = "Read the device's, the CPU's and the system's counters together",
            .options = {{"--samples", &samples_, "N",
                         "How many readings to take, over a second (default: 5)"}}};
  }

  Result run(Session& session) override {
    const std::uint64_t count = parse_unsigned("--samples", samples_, 1, kMaxSamples);
    const Device& device = session.device();
    std::vector<Json> samples;
    std::vector<Row> rows{{"sample", "device (ns)", "cpu (ns)", "system (ns)"}};
    ClockReading reading;
    std::uint64_t error_bound_ns = 0;
    Progress progress("samples", count);
    auto due = std::chrono::steady_clock::now();
    for (std::uint64_t sample = 0; sample < count; ++sample) {
      std::this_thread::sleep_until(due);
      due += kSpan / static_cast<std::int64_t>(count);
      reading = device.read_clock();
      error_bound_ns = std::max(error_bound_ns, reading.error_bound_ns);
      samples.push_back(Json::object({{"device_ns", reading.device_ns},
                                      {"cpu_ns", reading.cpu_ns},
                                      {"system_ns", reading.system_ns}}));
      rows.push_back({std::to_string(sample), std::to_string(reading.device_ns),
                      std::to_string(reading.cpu_ns), std::to_string(reading.system_ns)});
      progress.update(sample + 1);
    }
    rows.push_back({"steps/s", std::to_string(reading.device_hz), std::to_string(reading.cpu_hz),
                    std::to_string(reading.system_hz)});
    const std::vector<Row> summary{
        {"device", describe(device)},
        {"error bound", fmt::format("{} ns", error_bound_ns)},
        {"drift", fmt::format("{:+.3f} ppm", reading.drift_ppm)},
    };
    return {Json::object({{"device", device.info().id},
                          {"samples", samples},
                          {"device_hz", reading.device_hz},
                          {"cpu_hz", reading.cpu_hz},
                          {"system_hz", reading.system_hz},
                          {"error_bound_ns", error_bound_ns},
                          {"drift_ppm", reading.drift_ppm}}),
            format_table(rows, "rrrr") + '\n' + format_table(summary)};
  }

 private:
  std::string samples_ = "5";
};

}  // namespace

std::unique_ptr<Command> make_clock_command() { return std::make_unique<ClockCommand>(); }

}  // namespace ringlane::cli
