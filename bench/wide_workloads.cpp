#include "wide_workloads.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <random>
#include <span>

namespace ringlane::bench {
namespace {

/// What each of these kernels does to a value.
struct Affine {
  std::uint32_t factor = 1;
  std::uint32_t term = 0;

  std::uint32_t operator()(std::uint32_t value) const { return (value * factor) + term; }
  [[nodiscard]] Affine after(const Affine& first) const {
    return {factor * first.factor, (*this)(first.term)};
  }
};

/// The function `next` of the kernels.
const Affine kNextValue{next_value(1) - next_value(0), next_value(0)};

/// Builds the steps of a chain over two buffers, and the host's account of what they do.
class WideChain {
 public:
  WideChain(const Device& device, std::uint32_t max_blocks)
      : initial_(scrambled(std::size_t{max_blocks} * kBlockThreads)),
        buffers_{device.upload(std::span{initial_}), device.upload(std::span{initial_})} {}

  /// `read_back` is what the contender will add to `k`.
  void gather(std::uint32_t variant, std::uint32_t blocks, std::uint32_t read_back = 0) {
    const Affine map = Affine{.term = next_k() + read_back}.after(kNextValue);
    add(fmt::format("gather_{}", variant), blocks, {.map = map, .shift = kBlockThreads + variant});
  }

  void advance_first_block() { add("advance", 1, {.map = kNextValue, .in_place = true}); }

  void compute(std::uint32_t blocks, std::uint32_t rounds) {
    const Affine round{(2 * next_k()) + kNextValue.factor, kNextValue.term};
    Affine map;
    for (std::uint32_t done = 0; done < rounds; ++done) {
      map = round.after(map);
    }
    add("compute", blocks, {.map = map, .shift = kBlockThreads});
    steps_.back().rounds = rounds;
  }

  /// An element of the last step's output.
  [[nodiscard]] std::uint32_t result(std::uint32_t element) const {
    Affine map;
    std::uint32_t buffer = latest_;
    for (auto link = links_.rbegin(); link != links_.rend(); ++link) {
      if (link->out == buffer && element < link->n) {
        map = map.after(link->map);
        element += link->shift;
        while (element >= link->n) {  // Much quicker than a division.
          element -= link->n;
        }
        buffer = link->in_place ? buffer : 1 - buffer;
      }
    }
    return map(initial_[element]);
  }

  [[nodiscard]] Workload finish() const {
    constexpr std::uint32_t kStride = 251;  // Meets every block, each time at another thread.
    Values samples;
    for (std::uint32_t element = 0; element < initial_.size(); element += kStride) {
      samples.push_back(result(element));
    }
    const auto reset = [buffers = buffers_, initial = initial_] {
      buffers[0].upload(std::span{initial});
      buffers[1].upload(std::span{initial});
    };
    const auto check = [samples, out = buffers_[latest_], first = std::make_shared<Values>()] {
      if (!first->empty()) {
        check_contents(out, *first);
        return;
      }
      Values actual(out.size_bytes() / sizeof(std::uint32_t));
      out.download(std::span{actual});
      for (std::size_t index = 0; index < samples.size(); ++index) {
        require(actual[index * kStride] == samples[index],
                fmt::format("wrong result: element {} differs from the host's", index * kStride));
      }
      *first = std::move(actual);
    };
    return {.steps = steps_, .reset = reset, .check = check};
  }

 private:
  /// For i below n: out[i] = map(in[(i + shift) % n]).
  struct Link {
    Affine map;
    std::uint32_t shift = 0;
    bool in_place = false;
    std::uint32_t n = 0;
    std::uint32_t out = 0;
  };

  [[nodiscard]] std::uint32_t next_k() const { return steps_.size(); }

  void add(std::string kernel, std::uint32_t blocks, Link link) {
    link.n = blocks * kBlockThreads;
    link.out = link.in_place ? latest_ : 1 - latest_;
    Step step{.kernel = std::move(kernel),
              .launch = {.grid = blocks, .block = kBlockThreads},
              .in = buffers_[latest_],
              .out = buffers_[link.out],
              .n = link.n,
              .k = next_k()};
    if (!steps_.empty()) {
      step.after = {next_k() - 1};
    }
    steps_.push_back(std::move(step));
    links_.push_back(link);
    latest_ = link.out;
  }

  Values initial_;
  std::array<Buffer, 2> buffers_;
  std::uint32_t latest_ = 0;
  Steps steps_;
  std::vector<Link> links_;
};

}  // namespace

Workload neighbour_chain(const Device& device, std::uint32_t blocks) {
  WideChain chain(device, blocks);
  for (std::uint32_t index = 0; index < kChainLength; ++index) {
    chain.gather(0, blocks);
  }
  return chain.finish();
}

Workload varied_chain(const Device& device) {
  constexpr std::uint32_t kLength = 4000;
  constexpr std::uint32_t kVariants = 7;
  constexpr std::uint32_t kMaxBlocks = 1024;
  WideChain chain(device, kMaxBlocks);
  std::mt19937 random;
  for (std::uint32_t index = 0; index < kLength; ++index) {
    const std::uint32_t variant = random() % kVariants;
    chain.gather(variant, 1 + (random() % kMaxBlocks));
  }
  return chain.finish();
}

Workload alternating_chain(const Device& device) {
  constexpr std::uint32_t kPairs = 512;
  constexpr std::uint32_t kBlocks = 4096;
  WideChain chain(device, kBlocks);
  for (std::uint32_t pair = 0; pair < kPairs; ++pair) {
    chain.advance_first_block();
    chain.gather(1, kBlocks);
  }
  return chain.finish();
}

Workload read_back_chain(const Device& device) {
  constexpr std::uint32_t kLength = 256 * kStepsPerReadBack;
  constexpr std::uint32_t kBlocks = 128;
  WideChain chain(device, kBlocks);
  std::uint32_t word = 0;
  for (std::uint32_t index = 0; index < kLength; ++index) {
    chain.gather(2, kBlocks, word);
    if ((index + 1) % kStepsPerReadBack == 0) {
      word = chain.result(0);
    }
  }
  return chain.finish();
}

Workload large_compute(const Device& device, const Contender& yardstick) {
  constexpr std::uint32_t kLargeKernels = 3;
  constexpr std::uint32_t kSmallKernels = 4;
  constexpr std::uint32_t kBlocksPerUnit = 8;  // 2,048 threads: all that a multiprocessor holds.
  const std::uint32_t blocks = kBlocksPerUnit * device.info().compute_units;

  WideChain trial(device, blocks);
  trial.compute(blocks, 0);
  const std::uint32_t rounds = rounds_lasting(1000, trial.finish().steps.front(), yardstick);

  WideChain chain(device, blocks);
  for (std::uint32_t large = 0; large <= kLargeKernels; ++large) {
    for (std::uint32_t small = 0; small < kSmallKernels; ++small) {
      chain.advance_first_block();
    }
    if (large < kLargeKernels) {
      chain.compute(blocks, rounds);
    }
  }
  Workload workload = chain.finish();
  workload.items = kLargeKernels;
  return workload;
}

std::uint32_t rounds_lasting(double time_us, Step step, const Contender& yardstick) {
  constexpr double kLongEnoughUs = 400;  // For the cost of a launch not to matter.
  constexpr std::uint32_t kMaxRounds = 1U << 24;
  for (step.rounds = 256;; step.rounds *= 4) {
    const Steps steps{step};
    const Runner run = yardstick.prepare(steps);
    const double taken_us = std::min({run().total_us, run().total_us, run().total_us});
    if (taken_us >= kLongEnoughUs || step.rounds >= kMaxRounds) {
      return std::lround(std::clamp<double>(step.rounds * time_us / taken_us, 1, kMaxRounds));
    }
  }
}

}  // namespace ringlane::bench
