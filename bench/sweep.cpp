#include "sweep.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <optional>
#include <ringlane/error.hpp>
#include <set>
#include <span>
#include <string_view>

#include "baselines.hpp"
#include "embedded/bench_sweep_cu.hpp"
#include "embedded/bench_sweep_fatbin.hpp"
#include "subject.hpp"
#include "sweep_cell.hpp"
#include "wide_workloads.hpp"

namespace ringlane::bench {
namespace {

using Habit = SweepCell::Habit;

constexpr std::uint32_t kMinCellTasks = 1000;
constexpr double kMinCellUs = 50'000;  // Of the baseline.
/// The baselines of so many cells run together, before ringlane's turn. They are then seldom
/// disturbed by its work in the background, and still near it in time.
constexpr std::size_t kCellsPerGroup = 10;

double speed_up(const Part& part) { return part.baseline / part.ringlane; }

std::string line_of(const Part& part) {
  return fmt::format("{} {:>7.2f} {:>7.2f} {:>5.2f}x {}", part.name, part.ringlane, part.baseline,
                     speed_up(part), shares_of(part.paths));
}

/// Measures cells, each from its kernel's first task.
class CellRunner {
 public:
  explicit CellRunner(Suite& suite)
      : suite_(suite),
        device_(suite.device()),
        baselines_(make_cuda_baselines(device_, embedded::bench_sweep_fatbin())),
        host_(scrambled(std::size_t{SweepCell::kMaxBlocks} * SweepCell::kMaxThreads)),
        initial_(device_.upload(std::span{host_})),
        buffers_{device_.allocate(initial_.size_bytes()), device_.allocate(initial_.size_bytes())} {
  }

  /// Prints a line for each cell. Throws if any gave a wrong result.
  std::vector<Part> run(std::vector<SweepCell> cells) {
    const Subject subject(device_, compile(cells));
    suite_.say("cell, blocks x threads, kind, habit, ringlane and cuda-stream in us, ratio, paths");
    std::vector<Part> parts;
    std::vector<std::uint32_t> wrong;
    for (std::span rest{cells}; !rest.empty();) {
      const std::span group = rest.first(std::min(rest.size(), kCellsPerGroup));
      rest = rest.subspan(group.size());
      std::vector<Outcome> references;
      for (SweepCell& cell : group) {
        references.push_back(run_baseline(cell));
      }
      for (std::size_t index = 0; index < group.size(); ++index) {
        const SweepCell& cell = group[index];
        const Paths before = device_.report();
        const Outcome outcome = run_ringlane(subject, cell);
        parts.push_back({.name = cell.describe(),
                         .ringlane = outcome.total_us / cell.tasks,
                         .baseline = references[index].total_us / cell.tasks,
                         .paths = paths_since(before, device_.report())});
        const bool right = outcome.digest == references[index].digest;
        suite_.say(line_of(parts.back()) + (right ? "" : "; WRONG RESULT"));
        if (!right) {
          wrong.push_back(cell.number);
        }
      }
    }
    require(wrong.empty(), fmt::format("wrong result: it differs from CUDA's with --cell {}",
                                       fmt::join(wrong, ",")));
    return parts;
  }

 private:
  struct Outcome {
    double total_us;
    std::size_t digest;  ///< Of the last task's output.
  };

  /// As several programs, in parallel.
  [[nodiscard]] std::vector<Program> compile(const std::vector<SweepCell>& cells) const {
    const std::size_t count = std::min<std::size_t>(cells.size(), 12);
    std::vector<std::string> sources(count, std::string(embedded::bench_sweep_cu()));
    for (std::size_t index = 0; index < cells.size(); ++index) {
      sources[index * count / cells.size()] += cells[index].instances();
    }
    std::vector<std::future<Program>> compiling;
    compiling.reserve(count);
    for (const std::string& source : sources) {
      compiling.push_back(std::async(std::launch::async,
                                     [&] { return compile_kernels(device_, source, "sweep.cu"); }));
    }
    std::vector<Program> programs(count);
    std::ranges::transform(compiling, programs.begin(), &std::future<Program>::get);
    return programs;
  }

  /// Also chooses the cell's rounds and its number of tasks.
  Outcome run_baseline(SweepCell& cell) {
    constexpr std::uint32_t kTrialTasks = 12 * kStepsPerReadBack;
    constexpr double kMargin = 1.15;  // So that a second try is rare.
    const Contender baseline = (cell.habit == Habit::waited      ? baselines_->waiting()
                                : cell.habit == Habit::read_back ? baselines_->reading_back()
                                                                 : baselines_->stream())
                                   .front();
    wait_until_parked(device_);
    cell.tasks = kTrialTasks;
    if (cell.kind.time_us != 0) {
      cell.rounds = rounds_lasting(cell.kind.time_us, cell.steps(buffers_, true).front(),
                                   baselines_->waiting().front());
    }
    const Steps trial = cell.steps(buffers_, true);
    const Runner run_trial = baseline.prepare(trial);
    Outcome outcome{.total_us = std::min(run_trial().total_us, run_trial().total_us), .digest = 0};
    do {
      const double wanted =
          std::max<double>(kMinCellTasks, cell.tasks * kMargin * kMinCellUs / outcome.total_us);
      cell.tasks = kStepsPerReadBack * std::lround(wanted / kStepsPerReadBack);
      outcome = run_once(baseline, cell.steps(buffers_, true));
    } while (outcome.total_us < kMinCellUs);
    return outcome;
  }

  /// An Error ends the sweep, since the cell's tasks may go on, and spoil the next cells.
  Outcome run_ringlane(const Subject& subject, const SweepCell& cell) {
    const Contender ringlane = cell.habit == Habit::waited      ? subject.waiting()
                               : cell.habit == Habit::read_back ? subject.reading_back()
                                                                : subject.queues(1);
    try {
      return run_once(ringlane, cell.steps(buffers_, false));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cell {}: {}", cell.describe(), error.what()));
    }
  }

  Outcome run_once(const Contender& contender, const Steps& steps) {
    const std::span values = std::span{host_}.first(steps.front().n);
    buffers_[0].copy_from(initial_.view(0, values.size_bytes()));
    buffers_[1].view(0, values.size_bytes()).fill(std::uint32_t{0});
    const Runner run = contender.prepare(steps);
    wait_until_parked(device_);
    const double total_us = run().total_us;
    steps.back().out.download(values);
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return {.total_us = total_us, .digest = std::hash<std::string_view>()(bytes)};
  }

  Suite& suite_;
  Device device_;
  std::unique_ptr<Baselines> baselines_;
  Values host_;  // The first input, and then room for results.
  Buffer initial_;
  std::array<Buffer, 2> buffers_;
};

class SweepCases {
 public:
  SweepCases(Suite& suite, const SweepOptions& options) : suite_(suite), runner_(suite) {
    std::vector<std::uint32_t> numbers = options.chosen;
    if (numbers.empty()) {
      numbers.resize(options.cells);
      std::iota(numbers.begin(), numbers.end(), 0);
    }
    for (const std::uint32_t number : std::set(numbers.begin(), numbers.end())) {
      cells_.push_back(SweepCell::draw(options.seed, number));
    }
    parts_ = runner_.run(cells_);
  }

  [[nodiscard]] Result mean() const {
    std::vector<double> ringlane;
    std::vector<double> baseline;
    for (const Part& part : parts_) {
      ringlane.push_back(part.ringlane);
      baseline.push_back(part.baseline);
    }
    return {.ringlane = geometric_mean(ringlane),
            .baselines = {{"cuda-stream", geometric_mean(baseline)}},
            .facts = {{"seed", cells_.front().seed}, {"cells", cells_.size()}},
            .parts = parts_};
  }

  /// One run is noisy, so the few lowest cells get three more each, and the lowest median counts.
  Result worst() {
    constexpr std::uint32_t kAttempts = 3;
    constexpr std::size_t kShown = 10;
    std::vector<std::size_t> ranking(parts_.size());
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::sort(ranking, {}, [&](std::size_t index) { return speed_up(parts_[index]); });
    ranking.resize(std::min(ranking.size(), kShown));
    suite_.say("the lowest cells:");
    for (const std::size_t index : ranking) {
      say_with_reasons(parts_[index]);
    }

    ranking.resize(std::clamp<std::size_t>(parts_.size() / 50, 1, 3));
    std::vector<SweepCell> again;
    for (const std::size_t index : ranking) {
      for (std::uint32_t attempt = 1; attempt <= kAttempts; ++attempt) {
        again.emplace_back(cells_[index]).attempt = attempt;
      }
    }
    std::vector<Part> parts = runner_.run(again);
    std::vector<Part> medians;
    for (auto first = parts.begin(); first != parts.end(); first += kAttempts) {
      std::ranges::sort(first, first + kAttempts, {}, speed_up);
      medians.push_back(first[kAttempts / 2]);
    }
    const Part lowest = std::ranges::min(medians, {}, speed_up);
    say_with_reasons(lowest);
    return {.ringlane = lowest.ringlane,
            .baselines = {{"cuda-stream", lowest.baseline}},
            .paths = lowest.paths,
            .parts = parts};
  }

 private:
  void say_with_reasons(const Part& part) {
    std::string text = line_of(part);
    for (const KernelReport& row : part.paths) {
      text += fmt::format("\n      {} {}: {}", row.tasks, to_string(row.path), row.reason);
    }
    suite_.say(text);
  }

  Suite& suite_;
  CellRunner runner_;
  std::vector<SweepCell> cells_;
  std::vector<Part> parts_;
};

}  // namespace

void run_sweep(Suite& suite, const SweepOptions& options) {
  std::optional<SweepCases> cases;
  suite.run("sweep-mean", [&] { return cases.emplace(suite, options).mean(); });
  suite.run("sweep-worst", [&] {
    require(!suite.has_failed("sweep-mean"), "the sweep has failed; see sweep-mean");
    return (cases ? *cases : cases.emplace(suite, options)).worst();
  });
}

}  // namespace ringlane::bench
