// Threads that communicate without barriers on the CPU, and the toolkit's headers there.
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "compile/files.hpp"
#include "compile/host/workspace.hpp"
#include "host_support.hpp"

namespace ringlane::host_test {
namespace {

const Compiled& lockstep() {
  static const Compiled compiled(
      detail::read_file(RINGLANE_SOURCE_DIR "/tests/unit/host_kernels/lockstep.cu", 1 << 20));
  return compiled;
}

const cpu::Kernel& code_of(std::string_view name) {
  return *static_cast<const cpu::Kernel*>(lockstep().kernel(name).handle);
}

TEST(HostLockstep, WarpSynchronousScansGiveTheGpusResult) {
  std::vector<int> expected(256);
  for (int thread = 0; thread < 256; ++thread) {
    expected[thread] = (thread % 32) + 1;
  }
  for (const char* kernel :
       {"by_alias", "by_cast", "by_pointers", "guarded", "selected", "two_sweeps", "by_calls",
        "by_one_lane", "in_a_lambda", "in_a_constexpr_function", "in_a_local_class",
        "in_a_statement_expression", "stores_after_calls"}) {
    EXPECT_EQ(lockstep().outputs(kernel, 256), expected) << kernel;
  }
}

TEST(HostLockstep, LanesWaitForALongLoopUnlessItPolls) {
  std::vector<int> expected(32);
  std::iota(expected.begin(), expected.end(), 1);
  for (const char* kernel : {"after_a_long_loop", "after_many_reads", "after_an_earlier_poll",
                             "after_a_counting_poll"}) {
    EXPECT_EQ(lockstep().outputs(kernel, 32), expected) << kernel;
  }
}

TEST(HostLockstep, LaterLanesOvertakeAWaitThatNeverRepeatsItself) {
  EXPECT_EQ(lockstep().outputs("holds_a_semaphore", 2), (std::vector{-1, 1}));
}

TEST(HostLockstep, ConstantExpressionsSurviveTheMarksInCpp17) {
  const Compiled compiled(R"(constexpr auto twice = [](int x) { return 2 * x; };
                             __global__ void k(volatile int* out) {
                               static_assert(twice(1) == 2);
                               *out = twice(*out);
                             })",
                          {.compiler_options = {"-std=c++17"}});
  EXPECT_EQ(compiled.outputs("k", 1), std::vector{-2});
}

TEST(HostWaiting, EachKernelSaysWhetherItMayWait) {
  for (const char* kernel : {"meet_by_atomics", "meet_by_goto", "awaits_signal"}) {
    EXPECT_TRUE(cpu::may_wait(code_of(kernel))) << kernel;
  }
  for (const char* kernel : {"counts", "saxpy"}) {
    EXPECT_FALSE(cpu::may_wait(code_of(kernel))) << kernel;
  }
}

TEST(HostWaiting, BlocksOnThreadsOfTheirOwnAllMeet) {
  constexpr std::uint32_t kBlocks = 256;
  for (const char* kernel : {"meet_by_atomics", "meet_by_goto"}) {
    int count = 0;
    alignas(16) int* const argument = &count;
    const cpu::Kernel& code = code_of(kernel);
    {
      std::vector<std::jthread> threads;
      threads.reserve(kBlocks);
      for (std::uint32_t block = 0; block < kBlocks; ++block) {
        threads.emplace_back([&, block] {
          EXPECT_EQ(cpu::run_blocks(
                        code, {{kBlocks, 1, 1}, {2, 1, 1}, 0, static_cast<const void*>(&argument)},
                        block, block + 1),
                    std::nullopt);
        });
      }
    }
    EXPECT_EQ(count, kBlocks);
  }
}

TEST(HostHeaders, CuComplexWorks) {
  EXPECT_EQ(lockstep().outputs("complex_numbers", 5), (std::vector{-5, -10, 1, 2, 5}));
}

TEST(HostHeaders, AToolkitHeaderThatCannotWorkGivesOneError) {
  const host::Workspace toolkit;
  toolkit.write("cuda_runtime_api.h", "");
  toolkit.write("cuda_novelty.h", "// NVIDIA\n#include \"crt/inner.h\"\n");
  toolkit.write("crt/inner.h", "// NVIDIA\nunknown first;\nunknown second;\n");
  const std::string message = error_of(ErrorCode::compile_failed, [&] {
    host::compile("#include <cuda_novelty.h>", {.include_directories = {toolkit.path("")}});
  });
  EXPECT_TRUE(contains(message, "header <cuda_novelty.h> declares; use a CUDA device"));
  EXPECT_FALSE(contains(message, "\n"));
}

}  // namespace
}  // namespace ringlane::host_test
