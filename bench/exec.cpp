// ringlane-bench exec: the programs of exec/, alone and under `ringlane exec`.
#include "exec.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
#include <ringlane/error.hpp>

#include "embedded/bench_eager_py.hpp"
#include "measure.hpp"
#include "process.hpp"

namespace ringlane::bench {
namespace {

using Words = std::vector<std::string>;

/// A program cannot see when ringlane has settled, so it is told how long to warm up.
constexpr const char* kWarmUpAloneMs = "200";
constexpr const char* kWarmUpUnderExecMs = "800";

/// Each program prints a JSON object as its last line.
nlohmann::ordered_json answer_of(const Process& process) {
  const std::string& text = process.output;
  const std::size_t line = text.starts_with('{') ? 0 : text.rfind("\n{");
  require(line != std::string::npos, "the program printed no result");
  return nlohmann::ordered_json::parse(text.substr(line));
}

/// Of two objects with a time and a digest.
Part compare_answers(const std::string& name, const nlohmann::ordered_json& alone,
                     const nlohmann::ordered_json& under_exec) {
  require(alone.at("digest") == under_exec.at("digest"),
          fmt::format("wrong result: {} gives another under ringlane exec than alone", name));
  return {.name = name, .ringlane = under_exec.at("us"), .baseline = alone.at("us")};
}

class ExecCases {
 public:
  ExecCases(const DeviceInfo& device, ExecOptions options)
      : options_(std::move(options)), gpu_(device.id.substr(device.id.find(':') + 1)) {
    if (options_.ringlane.empty()) {
      options_.ringlane = this_program().replace_filename("ringlane");
    }
    if (!options_.reports.empty()) {
      std::filesystem::create_directories(options_.reports);
    }
  }

  Result habit(const std::string& name, const std::string& habit, const Words& flags = {}) {
    if (!alone_.contains(habit)) {
      alone_[habit] = answer_of(run_process({habits_, habit, gpu_, kWarmUpAloneMs}));
    }
    const Process process =
        run_process(under_exec(name, flags, {habits_, habit, gpu_, kWarmUpUnderExecMs}));
    const Part part = compare_answers(name, alone_[habit], answer_of(process));
    return {.ringlane = part.ringlane, .baselines = {{"alone", part.baseline}}};
  }

  [[nodiscard]] Result short_process() const {
    constexpr int kRuns = 7;
    const Words command{habits_, "short", gpu_, "0"};
    Samples ringlane;
    Samples baseline{.name = "alone"};
    for (int run = 0; run < kRuns; ++run) {
      const Process alone = run_process(command, {.empty_caches = true});
      const Process process =
          run_process(under_exec("short-process", {}, command), {.empty_caches = true});
      compare_answers("the short process", answer_of(alone), answer_of(process));
      baseline.total_us.push_back(alone.elapsed_us);
      ringlane.total_us.push_back(process.elapsed_us);
    }
    return compare(ringlane, {baseline});
  }

  [[nodiscard]] Result torch_mean() const {
    const ProcessOptions patient{.timeout = std::chrono::seconds(50)};
    const Words command{options_.python, "-c", std::string(embedded::bench_eager_py()), gpu_,
                        habits_};
    std::future<Process> beside = std::async(std::launch::async, [&] {
      return run_process(under_exec("torch-mean", {}, command), patient);
    });
    const auto alone = answer_of(run_process(command, patient));
    if (alone.contains("absent")) {
      throw Skipped(fmt::format("{}; see --python", alone.value("absent", "")));
    }
    const auto answer = answer_of(beside.get());

    Result result;
    std::vector<double> ringlane;
    std::vector<double> baseline;
    for (const auto& [name, figures] : alone.items()) {
      const Part& part = result.parts.emplace_back(compare_answers(name, figures, answer.at(name)));
      result.facts.emplace_back(name + "_ratio", part.baseline / part.ringlane);
      ringlane.push_back(part.ringlane);
      baseline.push_back(part.baseline);
    }
    result.ringlane = geometric_mean(ringlane);
    result.baselines = {{"alone", geometric_mean(baseline)}};
    return result;
  }

 private:
  [[nodiscard]] Words under_exec(const std::string& name, const Words& flags,
                                 const Words& command) const {
    Words words{options_.ringlane, "exec"};
    words.insert(words.end(), flags.begin(), flags.end());
    if (!options_.reports.empty()) {
      words.insert(words.end(), {"--report", std::filesystem::path(options_.reports) / name});
    }
    words.emplace_back("--");
    words.insert(words.end(), command.begin(), command.end());
    return words;
  }

  ExecOptions options_;
  std::string gpu_;
  std::string habits_ = this_program().replace_filename("ringlane-bench-habits");
  std::map<std::string, nlohmann::ordered_json> alone_;
};

}  // namespace

void run_exec(Suite& suite, const ExecOptions& options) {
  const DeviceInfo& device = suite.device().info();
  if (device.backend != "cuda") {
    throw Error(ErrorCode::unsupported,
                fmt::format("exec times CUDA programs, which {} cannot run; choose a CUDA device "
                            "with --device",
                            device.id));
  }
  ExecCases cases(device, options);
  for (const char* name : {"chain", "varied", "wait-each", "read-each-4", "halo"}) {
    suite.run(name, [&] { return cases.habit(name, name); });
  }
  suite.run("wait-each-deferred",
            [&] { return cases.habit("wait-each-deferred", "wait-each", {"--defer-waits"}); });
  suite.run("large", [&] { return cases.habit("large", "large"); });
  suite.run("short-process", [&] { return cases.short_process(); });
  suite.run("torch-mean", [&] { return cases.torch_mean(); });
}

}  // namespace ringlane::bench
