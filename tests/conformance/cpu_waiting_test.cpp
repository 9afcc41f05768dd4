// The CPU's blocks keep their workers, so it must find out which of them wait and which only work.
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <thread>

#include "embedded/cpu_waiting_cu.hpp"
#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

constexpr std::array kCpuBarriers{"meet_by_declaration", "meet_by_call", "meet_with_a_counter",
                                  "meet_without_repeats"};

TEST(CpuWaiting, BlocksMeetHoweverTheyPoll) {
  constexpr u64 kBlocks = 6;
  for (const std::uint32_t workers : {1U, 2U}) {
    const Device device = Device::open("cpu", {.workers = workers});
    const Program program = device.compile(embedded::cpu_waiting_cu());
    const Queue queue = device.make_queue();
    for (const char* name : kCpuBarriers) {
      SCOPED_TRACE(name);
      // The first runs wait for nothing, so the kernel has been brief when it comes to wait.
      for (const u64 count : {u64{0}, u64{0}, u64{0}, kBlocks}) {
        queue.submit(program.kernel(name), {.grid = kBlocks}, zeros(device, 2), count)
            .wait(kPatience);
      }
    }
  }
}

TEST(CpuWaiting, KernelsMeetHoweverTheyPoll) {
  constexpr u64 kKernels = 5;
  const Device device = Device::open("cpu", {.workers = 2});
  const Program program = device.compile(embedded::cpu_waiting_cu());
  const Queue queue = device.make_queue({.ordered = false});
  for (const char* name : kCpuBarriers) {
    SCOPED_TRACE(name);
    const Buffer words = zeros(device, 2);
    for (u64 kernel = 0; kernel < kKernels; ++kernel) {
      queue.submit(program.kernel(name), {}, words, kKernels);
    }
    queue.wait(kPatience);
  }
}

// Each takes longer than closing waits for a kernel that is stuck.
TEST(CpuWaiting, ClosingWaitsForLongKernelsAndTheTasksBehindThem) {
  std::vector<std::jthread> threads;
  for (const char* name : {"count_for", "poll_and_then_work", "work_for"}) {
    threads.emplace_back([name] {
      const auto words = std::make_shared<std::array<u64, 3>>();
      {
        const Device device = Device::open("cpu");
        const Program program = device.compile(embedded::cpu_waiting_cu());
        const Buffer buffer = device.wrap(words->data(), sizeof *words, words);
        const Queue queue = device.make_queue();
        queue.submit(program.kernel(name), {}, buffer, Timeout(2300ms).count());
        queue.submit(program.kernel("meet_by_call"), {}, buffer, 1);
      }
      EXPECT_EQ(words->front(), 1U) << name;
    });
  }
}

TEST(CpuWaiting, ExitLeavesAKernelThatOnlyPolls) {
  if (kSanitized) {
    GTEST_SKIP() << "sanitizers allow a child no threads";
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_during = [](const char* name, const Launch& launch) {
    const Device device = Device::open("cpu");
    const Kernel kernel = device.compile(embedded::cpu_waiting_cu()).kernel(name);
    device.make_queue().submit(kernel, launch, zeros(device, 2), 4);
    alarm(kPatience.count());
    std::exit(0);
  };
  EXPECT_EXIT(exit_during("meet_by_declaration", {.grid = 3}), testing::ExitedWithCode(0),
              "does not end");
  EXPECT_EXIT(exit_during("serve_until", {.block = 256}), testing::ExitedWithCode(0),
              "does not end");
}

}  // namespace
}  // namespace ringlane::test
