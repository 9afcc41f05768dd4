#include "sweep_cell.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ringlane::bench {
namespace {

constexpr std::array kSweepKinds{
    SweepCell::Kind{.name = "light", .function = "light"},
    SweepCell::Kind{.name = "5-us", .function = "arithmetic", .time_us = 5},
    SweepCell::Kind{.name = "100-us", .function = "arithmetic", .time_us = 100},
    SweepCell::Kind{.name = "barriers", .function = "barriers"},
    SweepCell::Kind{.name = "constant", .function = "constants"},
    // A multiprocessor has 65,536 registers.
    SweepCell::Kind{.name = "registers", .function = "registers", .max_threads = 512},
};
constexpr std::array kSweepHabits{"chained", "waited", "read-back", "alternating"};
constexpr std::array<std::uint32_t, 11> kSweepThreads{16,  32,  64,  96,  128, 192,
                                                      256, 384, 512, 768, 1024};

std::string kernel_name(const SweepCell& cell, const char* function, bool baseline) {
  return baseline ? fmt::format("sweep_{}", function)
                  : fmt::format("{}_{}_{}", function, cell.number, cell.attempt);
}

}  // namespace

SweepCell SweepCell::draw(std::uint32_t seed, std::uint32_t number) {
  // The engine's numbers are the same everywhere, which those of a distribution are not.
  std::seed_seq sequence{seed, number};
  std::mt19937 random(sequence);
  const Kind& kind = kSweepKinds[number % kSweepKinds.size()];
  // Six kinds and four habits repeat after twelve cells, so the next twelve are shifted by one.
  const auto habit = static_cast<Habit>((number + (number / 12)) % kSweepHabits.size());
  const double fraction = static_cast<double>(random()) / std::mt19937::max();
  const auto blocks = static_cast<std::uint32_t>(std::lround(std::pow(kMaxBlocks, fraction)));
  const auto choices =
      std::ranges::upper_bound(kSweepThreads, kind.max_threads) - kSweepThreads.begin();
  return {.seed = seed,
          .number = number,
          .blocks = blocks,
          .threads = kSweepThreads[random() % choices],
          .kind = kind,
          .habit = habit};
}

std::string SweepCell::describe() const {
  return fmt::format("{:>3} {:>4}x{:<4} {:<9} {:<11}", number, blocks, threads, kind.name,
                     kSweepHabits[static_cast<std::size_t>(habit)]);
}

std::string SweepCell::instances() const {
  std::seed_seq sequence{seed, number, attempt};
  const std::uint32_t limit = std::mt19937(sequence)() | (1U << 31U);
  const auto line_for = [&](const char* function) {
    return fmt::format("INSTANCE({}, {}, {}u)\n", kernel_name(*this, function, false), function,
                       limit);
  };
  return line_for(kind.function) + (habit == Habit::alternating ? line_for("touch") : "");
}

Steps SweepCell::steps(const std::array<Buffer, 2>& buffers, bool baseline) const {
  Step main{.kernel = kernel_name(*this, kind.function, baseline),
            .launch = {.grid = blocks, .block = threads},
            .in = buffers[0],
            .out = buffers[1],
            .n = blocks * threads,
            .rounds = rounds};
  Step small{.kernel = kernel_name(*this, "touch", baseline),
             .launch = {.grid = 1, .block = threads},
             .n = threads};
  Steps all;
  all.reserve(tasks);
  for (std::uint32_t index = 0; index < tasks; ++index) {
    if (habit == Habit::alternating && index % 2 == 1) {
      small.in = small.out = main.in;
      all.push_back(small);
    } else {
      all.push_back(main);
      std::swap(main.in, main.out);
    }
    all.back().k = index;
  }
  return all;
}

}  // namespace ringlane::bench
