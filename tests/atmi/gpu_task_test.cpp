// Kernels on the device: their grids, and the memory that they can use.
#include <algorithm>
#include <array>
#include <numeric>

#include "atmi/support.hpp"

namespace ringlane::atmi_test {
namespace {

using GpuTasks = Atmi;

std::array<int, 64> global_numbers{};

void expect_scaled(std::span<const int> in, std::span<const int> out, int factor) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    ASSERT_EQ(out[i], i < in.size() ? factor * in[i] : 0) << i;
  }
}

/// Fills `in`, and checks that the kernel writes just as much of `out`.
void check_scale(std::span<int> in, std::span<int> out) {
  std::iota(in.begin(), in.end(), 1);
  std::ranges::fill(out, 0);
  const atmi_kernel_t scale = gpu_kernel<int*, char, int*>("scale");
  OK(atmi_task_wait(launch({.items = in.size()}, scale, in.data(), char{3}, out.data())));
  expect_scaled(in, out, 3);
}

TEST_F(GpuTasks, AGridIsCountedInWorkItems) {
  for (const std::string& module : {std::string(module_source()), module_image()}) {
    OK(register_module(module));
    for (const std::size_t items : {5, 100, 6400}) {
      check_scale(shared<int>(items), shared<int>(items + 64));
    }
  }
}

TEST_F(GpuTasks, AnEmptyGridEndsAndRunsNothing) {
  u64* state = shared<u64>().data();
  for (const atmi_place_t& place : {kGpu, kCpu}) {
    OK(atmi_task_wait(launch({.place = place, .items = 0}, advance, state, u64{1})));
  }
  EXPECT_EQ(*state, 0U);
}

TEST_F(GpuTasks, AKernelUsesTheProgramsOwnMemory) {
  std::array<int, 64> on_stack{};
  std::vector<int> small(64);
  check_scale(on_stack, global_numbers);
  check_scale(global_numbers, small);
  check_scale(small, on_stack);
  // Blocks that malloc would otherwise map and unmap, and so the heap grows.
  for (const std::size_t items : {1U << 16U, 1U << 20U, 1U << 16U}) {
    std::vector<int> in(items);
    std::vector<int> out(items + 64);
    check_scale(in, out);
  }
}

TEST_F(GpuTasks, AKernelFollowsPointersInTheProgramsOwnMemory) {
  if (!device_info().capabilities.shared_addresses) {
    GTEST_SKIP() << "needs Capabilities::shared_addresses";
  }
  static constexpr u64 kConstant = 99;
  const auto result = std::make_unique<u64>();
  const struct {
    const u64* from;
    u64* to;
  } pointers{&kConstant, result.get()};
  OK(atmi_task_wait(launch({}, gpu_kernel<void*>("follow"), &pointers)));
  EXPECT_EQ(*result, kConstant);
}

TEST_F(GpuTasks, EveryFenceScopeKeepsAnOrderedGroupsOrder) {
  auto* state = static_cast<u64*>(allocate(sizeof(u64), ATMI_DEVTYPE_GPU));
  u64 result = 0;
  OK(atmi_memcpy(state, &result, sizeof result));
  ATMI_LPARM(parameters);
  parameters->group = group(true);
  for (u64 value = 0; value < 300; ++value) {
    parameters->acquire_scope = parameters->release_scope = value % 3;  // The last is the system.
    void* arguments[] = {static_cast<void*>(&state), &value};
    atmi_task_launch(parameters, advance, arguments);
  }
  OK(atmi_taskgroup_wait(parameters->group));
  OK(atmi_memcpy(&result, state, sizeof result));
  EXPECT_EQ(result, after_steps(300));
}

TEST_F(GpuTasks, ABadLaunchGivesNoTaskAndLaterOnesRun) {
  const atmi_kernel_t nothing = gpu_kernel<>("nothing");
  const auto ordered = group(true);
  const auto with = [&](void (*change)(atmi_lparm_t&)) {
    return [=] {
      atmi_lparm_t parameters = Options{.group = ordered}.parameters();
      change(parameters);
      return atmi_task_launch(&parameters, nothing, nullptr);
    };
  };
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.gridDim[0] = 2, bad.groupDim[0] = 0; }),
                            "groups of 0"));
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.gridDim[1] = 1UL << 32U; }), "along y"));
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.gridDim[0] = bad.groupDim[0] = 1U << 20U; }),
                            "nothing"));
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.release_scope = 3; }), "no fence scope"));
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.group = 12345; }), "no task group"));
  EXPECT_TRUE(gives_no_task(with([](auto& bad) { bad.num_required = 1; }), "is null"));
  EXPECT_TRUE(gives_no_task([&] { return launch({.after = {ATMI_NULL_TASK_HANDLE}}, nothing); },
                            "had failed"));
  EXPECT_TRUE(
      gives_no_task([&] { return atmi_task_launch(nullptr, nothing, nullptr); }, "is null"));
  OK(atmi_task_wait(launch({.group = ordered}, nothing)));
  OK(atmi_taskgroup_wait(ordered));
}

TEST_F(GpuTasks, ATrapIsReportedHoweverManyTasksCameSince) {
  if (!device_info().capabilities.survives_faults) {
    GTEST_SKIP() << "needs Capabilities::survives_faults";
  }
  const auto own = group(false);
  const Handle trap = launch({.group = own}, gpu_kernel<>("fail"));
  const atmi_kernel_t nothing = gpu_kernel<>("nothing");
  const Handle good = launch({}, nothing);
  for (int count = 0; count < 20'000; ++count) {
    launch({}, nothing);
  }
  OK(atmi_taskgroup_wait(ATMI_DEFAULT_TASKGROUP_HANDLE));
  OK(atmi_task_wait(good));
  EXPECT_TRUE(fails([&] { return atmi_taskgroup_wait(own); }, "fail"));
  EXPECT_TRUE(fails([&] { return atmi_task_wait(trap); }, "fail"));
  EXPECT_TRUE(fails(
      [&] { return atmi_task_wait(launch({.group = own, .after = {trap}}, nothing)); }, "fail"));
}

}  // namespace
}  // namespace ringlane::atmi_test
