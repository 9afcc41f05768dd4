#include "workloads.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <span>
#include <utility>

#include "harness.hpp"

namespace ringlane::bench {
namespace {

void link_in_order(Steps& steps) {
  for (std::uint32_t index = 1; index < steps.size(); ++index) {
    steps[index].after = {index - 1};
  }
}

/// What step `index` of a chain does, on the host.
using Reference = std::function<void(std::uint32_t index, const Values& in, Values& out)>;

/// Makes `steps` pass `n` elements back and forth between two buffers.
Workload chain(const Device& device, Steps steps, std::uint32_t n, const Reference& reference) {
  const Values initial = scrambled(n);
  const std::array buffers{device.upload(std::span{initial}), device.upload(std::span{initial})};
  std::array expected{initial, initial};
  for (std::uint32_t index = 0; index < steps.size(); ++index) {
    const std::uint32_t from = index % 2;
    steps[index].in = buffers[from];
    steps[index].out = buffers[1 - from];
    steps[index].n = n;
    reference(index, expected[from], expected[1 - from]);
  }
  link_in_order(steps);

  const auto reset = [=] {
    buffers[0].upload(std::span{initial});
    buffers[1].upload(std::span{initial});
  };
  const auto check = [=] {
    check_contents(buffers[0], expected[0]);
    check_contents(buffers[1], expected[1]);
  };
  return {.steps = std::move(steps), .reset = reset, .check = check};
}

/// `blocks` has the grid of each kernel, by rows.
Workload wavefront_of(const Device& device, const Values& blocks) {
  constexpr std::uint32_t kPitch = kWavefrontSide + 1;  // The first row and column are the input.
  const std::size_t spare_blocks = std::reduce(blocks.begin(), blocks.end()) - blocks.size();
  const Values initial = scrambled(((std::size_t{kPitch} * kPitch) + spare_blocks) * kBlockThreads);
  const Buffer tiles = device.upload(std::span{initial});
  Values expected = initial;
  Steps steps;
  std::uint32_t spare = kPitch * kPitch * kBlockThreads;
  for (std::uint32_t index = 0; index < blocks.size(); ++index) {
    const std::uint32_t row = index / kWavefrontSide;
    const std::uint32_t column = index % kWavefrontSide;
    const std::uint32_t tile = ((row + 1) * kPitch) + column + 1;
    const std::uint32_t last_block = blocks[index] - 1;
    steps.push_back({.kernel = "cell",
                     .launch = {.grid = blocks[index], .block = kBlockThreads},
                     .in = tiles,
                     .out = tiles,
                     .n = tile,
                     .k = spare,
                     .after = wavefront_neighbours(index)});
    for (std::uint32_t thread = 0; thread < kBlockThreads; ++thread) {
      const std::uint32_t i = (tile * kBlockThreads) + thread;
      const std::uint32_t value =
          next_value(expected[i - kBlockThreads]) ^ expected[i - (kPitch * kBlockThreads)];
      expected[i] = value + last_block;
      for (std::uint32_t block = 0; block < last_block; ++block) {
        expected[spare + (block * kBlockThreads) + thread] = value + block;
      }
    }
    spare += last_block * kBlockThreads;
  }
  return {.steps = std::move(steps),
          .reset = [=] { tiles.upload(std::span{initial}); },
          .check = [=] { check_contents(tiles, expected); }};
}

}  // namespace

Values scrambled(std::size_t count) {
  Values values(count);
  std::uint32_t value = 1;
  std::ranges::generate(values, [&] { return value = next_value(value); });
  return values;
}

void check_contents(const Buffer& buffer, const Values& expected) {
  Values actual(expected.size());
  buffer.download(std::span{actual});
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  require(got == actual.end(),
          fmt::format("wrong result: element {} of {} differs from the reference",
                      got - actual.begin(), actual.size()));
}

Workload null_kernels(const Device& device, std::uint32_t length) {
  constexpr std::uint32_t kThreads = 64;
  const Buffer counter = device.allocate(sizeof(std::uint32_t));
  const Step nothing{
      .kernel = "nothing",
      .launch = {.grid = 1, .block = kThreads, .acquire = Fence::none, .release = Fence::none}};
  const Step count{.kernel = "count",
                   .launch = {.grid = 1, .block = kThreads},
                   .in = counter,
                   .out = counter,
                   .n = 1};
  Workload workload{.steps = Steps(length, nothing),
                    .stand_in = Steps(length, count),
                    .reset = [=] { counter.fill(std::uint32_t{0}); },
                    .check = [=] { check_contents(counter, {length}); }};
  link_in_order(workload.steps);
  link_in_order(workload.stand_in);
  return workload;
}

Workload element_wise_chain(const Device& device, std::uint32_t length, std::uint32_t blocks) {
  const Step step{.kernel = "advance", .launch = {.grid = blocks, .block = kBlockThreads}};
  return chain(device, Steps(length, step), blocks * kBlockThreads,
               [](std::uint32_t /*index*/, const Values& in, Values& out) {
                 std::ranges::transform(in, out.begin(),
                                        [](auto value) { return next_value(value); });
               });
}

Workload element_wise_step(const Device& device, std::uint32_t blocks) {
  constexpr std::uint32_t kCheckedSteps = 128;
  Workload workload = element_wise_chain(device, kCheckedSteps, blocks);
  workload.stand_in = workload.steps;
  workload.steps.resize(1);
  return workload;
}

Workload scan_chain(const Device& device) {
  const Step step{.kernel = "scan", .launch = {.grid = 1, .block = kBlockThreads}};
  return chain(device, Steps(kChainLength, step), kBlockThreads,
               [](std::uint32_t /*index*/, const Values& in, Values& out) {
                 std::inclusive_scan(in.begin(), in.end(), out.begin());
               });
}

Workload mixed_chain(const Device& device) {
  constexpr std::uint32_t kLength = 2000;
  constexpr std::uint32_t kVariants = 30;
  constexpr std::uint32_t kMaxBlocks = 8;
  constexpr std::uint32_t kLaunchEvery = 10;
  const auto blocks_of = [](std::uint32_t variant) { return 1 + (variant % kMaxBlocks); };

  Steps steps;
  for (std::uint32_t index = 0; index < kLength; ++index) {
    const std::uint32_t variant = index % kVariants;
    const Path path = (index + 1) % kLaunchEvery == 0 ? Path::launch : Path::automatic;
    steps.push_back({.kernel = fmt::format("mix_{:02}", variant),
                     .launch = {.grid = blocks_of(variant), .block = kBlockThreads, .path = path}});
  }
  const auto reference = [&](std::uint32_t index, const Values& in, Values& out) {
    const std::uint32_t variant = index % kVariants;
    // A shuffle and a reversal both take the value of the thread whose index differs by a mask.
    const std::uint32_t mask = std::array{0U, variant, kBlockThreads - 1}[variant % 3];
    for (std::uint32_t i = 0; i < blocks_of(variant) * kBlockThreads; ++i) {
      out[i] = (out[i] * ((2 * variant) + 3)) +
               next_value(in[((i ^ mask) + (67 * variant)) % in.size()]);
    }
  };
  return chain(device, std::move(steps), kMaxBlocks * kBlockThreads, reference);
}

Workload large_kernel(const Device& device) {
  constexpr std::size_t kBufferBytes = std::size_t{512} << 20;
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20;  // What the host checks at a time.
  constexpr std::uint32_t kThreads = kBufferBytes / (4 * sizeof(std::uint32_t));
  constexpr std::uint32_t kInput = 12345;
  const Buffer in = device.allocate(kBufferBytes);
  const Buffer out = device.allocate(kBufferBytes);
  in.fill(kInput);

  const Buffer piece = device.allocate(kPieceBytes, Memory::host);
  const auto check = [=] {
    const std::span values = piece.host_span<std::uint32_t>();
    for (std::size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) {
      piece.copy_from(out.view(offset, kPieceBytes));
      require(std::ranges::count(values, next_value(kInput)) == std::ssize(values),
              fmt::format("wrong result in the 8 MiB from byte {}", offset));
    }
  };
  const Step step{.kernel = "advance_wide",
                  .launch = {.grid = kThreads / kBlockThreads, .block = kBlockThreads},
                  .in = in,
                  .out = out,
                  .n = kThreads};
  return {.steps = {step}, .reset = [=] { out.fill(std::uint32_t{0}); }, .check = check};
}

Workload wavefront(const Device& device) {
  return wavefront_of(device, Values(std::size_t{kWavefrontSide} * kWavefrontSide, 1));
}

Workload uneven_wavefront(const Device& device) {
  constexpr std::uint32_t kMaxBlocks = 256;
  Values blocks(std::size_t{kWavefrontSide} * kWavefrontSide, 1);
  std::mt19937 random;
  for (std::size_t first = 0; first + 10 <= blocks.size(); first += 10) {
    const std::size_t index = first + (random() % 10);
    blocks[index] = 2 + (random() % (kMaxBlocks - 1));
  }
  return wavefront_of(device, blocks);
}

std::vector<std::uint32_t> wavefront_neighbours(std::uint32_t index) {
  std::vector<std::uint32_t> neighbours;
  if (index % kWavefrontSide != 0) {
    neighbours.push_back(index - 1);
  }
  if (index >= kWavefrontSide) {
    neighbours.push_back(index - kWavefrontSide);
  }
  return neighbours;
}

}  // namespace ringlane::bench
