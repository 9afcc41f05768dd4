#include <fmt/core.h>

#include <optional>
#include <ringlane/error.hpp>

#include "cli/command.hpp"
#include "cli/kernel_arguments.hpp"
#include "cli/parse.hpp"
#include "cli/session.hpp"
#include "cli/source.hpp"
#include "cli/text.hpp"
#include "cli/timing.hpp"

namespace ringlane::cli {
namespace {

// This many runs take weeks, at a microsecond each.
constexpr std::uint64_t kMaxRepeat = 1'000'000'000'000;

Result summarise(const Device& device, const Runs& runs, const Timing& timing,
                 const std::vector<const ArrayArgument*>& outputs) {
  const auto& [report, latency] = timing;
  std::vector<Row> rows{
      {"device", describe(device)},
      {"kernel", report.kernel},
      {"path", fmt::format("{}: {}", to_string(report.path), report.reason)},
      {"tasks", std::to_string(runs.count)},
      {"latency", runs.count == 1
                      ? format_duration(latency.max) + " (one cold run; --repeat gives percentiles)"
                      : fmt::format("p50 {}, p99 {}, max {}", format_duration(latency.p50),
                                    format_duration(latency.p99), format_duration(latency.max))},
  };
  std::vector<Json> paths;
  for (const ArrayArgument* output : outputs) {
    rows.push_back({"wrote", fmt::format("{} ({})", output->output_path, describe(output->array))});
    paths.emplace_back(output->output_path);
  }
  return {Json::object({{"device", device.info().id},
                        {"kernel", report.kernel},
                        {"path", to_string(report.path)},
                        {"reason", report.reason},
                        {"tasks", runs.count},
                        {"latency_us", latency_as_json(latency)},
                        {"outputs", paths}}),
          format_table(rows)};
}

class RunCommand final : public Command {
 public:
  Usage usage() override {
    return {
        .name = "run",
        .summary = "Run a kernel on .npy files, and time it",
        .options = source_.options_with_file({
            {"--kernel", &kernel_, "NAME",
             "Such as saxpy or 'scale<float>' (default: the only one)"},
            {"--grid", &grid_, "X[,Y,Z]", "Blocks in the grid", true},
            {"--block", &block_, "X[,Y,Z]", "Threads in a block", true},
            {"--offset", &offset_, "X[,Y,Z]", "OpenCL's global offset, in threads (default: 0)"},
            {"--shared", &shared_, "BYTES", "Dynamic shared memory for each block (default: 0)"},
            {"--arg", &argument_texts_, "A", "The next argument; see below"},
            {"--reinterpret", &reinterpret_, "", "Accept arrays of other types than the kernel's"},
            {"--repeat", &repeat_, "N", "Run N times from the same inputs (default: 1)"},
            {"--path", &path_, "PATH", "auto, resident or launch (default: auto)"},
            {"--timeout", &timeout_, "SECONDS",
             fmt::format("For each run; 0 for none (default: {})", kDefaultTimeout.count())},
        }),
        .footer = kArgumentHelp};
  }

  Result run(Session& session) override {
    // All that can be refused without a device or a compiler comes first.
    Runs runs{.launch = {.grid = parse_extents("--grid", grid_),
                         .block = parse_extents("--block", block_),
                         .shared_bytes = parse_unsigned("--shared", shared_),
                         .path = parse_path("--path", path_),
                         .offset = parse_offsets("--offset", offset_)},
              .count = parse_unsigned("--repeat", repeat_, 1, kMaxRepeat),
              .timeout = parse_timeout("--timeout", timeout_),
              .restore = [this] { arguments_->restore(); }};
    arguments_.emplace(argument_texts_);

    session.choose_device_for(source_.path());
    const Device& device = timer_.emplace(session, runs.count).device();
    compiled_ = source_.compile_kernel(device, source_.path(), kernel_, "--kernel ");
    runs.kernel = compiled_;
    const std::vector<Argument> bound = arguments_->bind(device, runs.kernel.info(), reinterpret_);
    runs.arguments = bound;
    const Timing timing = time(runs);
    return summarise(device, runs, timing, arguments_->save());
  }

 private:
  [[nodiscard]] Timing time(const Runs& runs) const {
    try {
      return timer_->time(runs);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::timeout) {
        throw;
      }
      throw Error(error.code(), fmt::format("kernel '{}' did not end within --timeout {}: {}",
                                            runs.kernel.info().name, timeout_, error.what()));
    }
  }

  Source source_;
  std::string kernel_;
  std::string grid_;
  std::string block_;
  std::string offset_ = "0";
  std::string shared_ = "0";
  std::vector<std::string> argument_texts_;
  bool reinterpret_ = false;
  std::string repeat_ = "1";
  std::string path_ = "auto";
  std::string timeout_ = std::to_string(kDefaultTimeout.count());

  // Members, so that a timeout frees nothing on its way out: that could wait for the kernel.
  std::optional<KernelTimer> timer_;
  Kernel compiled_;
  std::optional<KernelArguments> arguments_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace ringlane::cli
