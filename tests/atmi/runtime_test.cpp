// The runtime, its machine, modules, kernels and memory.
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "atmi/support.hpp"

namespace ringlane::atmi_test {
namespace {

using Runtime = Atmi;
using Kernels = Atmi;
using Copies = Atmi;

TEST_F(Runtime, TheMachineHasTheCpuAndTheDevice) {
  const atmi_machine_t& machine = *atmi_machine_get_info();
  EXPECT_EQ(machine.device_count_by_type[ATMI_DEVTYPE_CPU], 1U);
  EXPECT_EQ(machine.device_count_by_type[ATMI_DEVTYPE_GPU],
            machine.device_count_by_type[ATMI_DEVTYPE_iGPU] +
                machine.device_count_by_type[ATMI_DEVTYPE_dGPU]);
  const atmi_device_t& gpu = machine.devices_by_type[ATMI_DEVTYPE_GPU][0];
  EXPECT_EQ(gpu.type, device_info().id == "cpu" ? ATMI_DEVTYPE_iGPU : ATMI_DEVTYPE_dGPU);
  EXPECT_EQ(gpu.core_count, device_info().compute_units);
  EXPECT_EQ(gpu.memories[0].capacity, device_info().memory_bytes);
}

TEST_F(Runtime, WhatIsNotOfferedReturnsAnError) {
  EXPECT_TRUE(fails([] { return atmi_register_task_hostcall_handler(nullptr); }, "not offered"));
  EXPECT_TRUE(fails([] { return register_module(module_source(), BRIG); }, "give AMDGCN"));
}

TEST_F(Runtime, FinalizingRunsAllThatCanRun) {
  std::vector<u64> states(2);
  u64* state = shared<u64>().data();
  const auto ordered = group(true);
  for (u64 value = 0; value < 100; ++value) {
    launch({.place = value % 10 == 0 ? kCpu : kGpu, .group = ordered}, advance, state, value);
  }
  ATMI_CPARM(copy);
  copy->group = ordered;
  atmi_memcpy_async(copy, states.data(), state, sizeof(u64));
  OK(atmi_taskgroup_release(ordered));
  launch({.place = kCpu, .after = {placeholder()}}, advance, &states[1], u64{1});
  finalize();
  EXPECT_EQ(states, (std::vector<u64>{after_steps(100), 0}));
  EXPECT_TRUE(fails(atmi_finalize, "call atmi_init"));
}

TEST_F(Kernels, AModuleMayBeAFileOfSource) {
  const std::string source = device_info().capabilities.cuda_source
                                 ? "\xEF\xBB\xBF__global__ void seven(int* x) { *x = 7; }\r\n"
                                 : "\xEF\xBB\xBFkernel void seven(global int* x) { *x = 7; }\r\n";
  const int file = memfd_create("module", 0);
  ASSERT_EQ(write(file, source.data(), source.size()), std::ssize(source));
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  const char* paths[] = {path.c_str(), "absent.hsaco"};
  atmi_platform_type_t types[] = {AMDGCN, AMDGCN};
  EXPECT_TRUE(fails([&] { return atmi_module_register_to_place(paths, types, 2, kGpu); },
                    "'absent.hsaco': No such file"));
  close(file);
  int* x = shared<int>().data();
  OK(atmi_task_wait(launch({}, gpu_kernel<int*>("seven"), x)));
  EXPECT_EQ(*x, 7);
  EXPECT_TRUE(
      fails([] { return register_module(module_image().substr(0, 100)); }, "does not load"));
}

TEST_F(Kernels, BadDefinitionsAreRefused) {
  const std::size_t sizes[] = {8, 4, 5000};
  atmi_kernel_t kernel{};
  const auto create = [&](int count, const char* name) {
    return [&kernel, &sizes, count, name] {
      return atmi_kernel_create(&kernel, count, sizes, 1, ATMI_DEVTYPE_GPU, name);
    };
  };
  EXPECT_TRUE(fails(create(0, "absent"), "no module has a kernel 'absent'"));
  EXPECT_TRUE(
      fails(create(2, "advance"), "of (8, 8) bytes, but the kernel was created with (8, 4)"));
  EXPECT_TRUE(fails(create(3, "advance"), "at most 4096"));
  EXPECT_TRUE(fails(create(-1, "advance"), "cannot have -1"));
  EXPECT_TRUE(fails([&] { return atmi_kernel_add_gpu_impl(advance, "advance", 1); }, "already"));
}

TEST_F(Kernels, ThePlaceOrTheIdChoosesTheImplementation) {
  const atmi_kernel_t kernel = gpu_kernel<u64*, u64>("advance");
  const auto mark = +[](u64** state, const u64* /*value*/) { **state = 1000; };
  OK(atmi_kernel_add_cpu_impl(kernel, reinterpret_cast<atmi_generic_fp>(mark), 42));
  atmi_taskgroup_handle_t on_cpu = 0;
  OK(atmi_taskgroup_create(&on_cpu, false, kCpu));
  const auto result_of = [&](const Options& options, int id) {
    u64* state = shared<u64>().data();
    u64 value = 5;
    void* arguments[] = {static_cast<void*>(&state), &value};
    atmi_lparm_t parameters = options.parameters();
    parameters.kernel_id = id;
    parameters.synchronous = ATMI_TRUE;
    EXPECT_NE(atmi_task_launch(&parameters, kernel, arguments), ATMI_NULL_TASK_HANDLE);
    return *state;
  };
  constexpr atmi_place_t kAny = ATMI_PLACE_ANY(0);
  EXPECT_EQ(result_of({.place = kGpu}, -1), 5U);
  EXPECT_EQ(result_of({.place = kCpu}, -1), 1000U);
  EXPECT_EQ(result_of({.place = kAny}, -1), 5U);
  EXPECT_EQ(result_of({.place = kAny}, 42), 1000U);
  EXPECT_EQ(result_of({.place = kAny, .group = on_cpu}, -1), 1000U);
  EXPECT_TRUE(gives_no_task([] { return launch({.place = kCpu}, gpu_kernel<>("nothing")); },
                            "no implementation"));
}

TEST_F(Kernels, ReleasingOneWaitsForItsTasks) {
  u64* state = shared<u64>().data();
  const auto ordered = group(true);
  for (u64 value = 0; value < 50; ++value) {
    launch({.place = value % 2 == 0 ? kCpu : kGpu, .group = ordered}, advance, state, value);
  }
  OK(atmi_kernel_release(advance));
  EXPECT_EQ(*state, after_steps(50));
  EXPECT_TRUE(gives_no_task([&] { return launch({}, advance, state, u64{}); }, "released"));
}

TEST_F(Copies, GoBetweenEveryKindOfMemory) {
  constexpr std::size_t kCount = 1000;
  constexpr std::size_t kBytes = kCount * sizeof(int);
  std::vector<int> numbers(kCount);
  std::iota(numbers.begin(), numbers.end(), 1);
  for (const bool blocking : {true, false}) {
    std::vector<int> middle(kCount);
    std::vector<int> result(kCount);
    const auto on_gpu = [&] {
      return static_cast<int*>(allocate(2 * kBytes, ATMI_DEVTYPE_GPU)) + 7;
    };
    int* const route[] = {numbers.data(), on_gpu(),      on_gpu(),     shared<int>(kCount).data(),
                          on_gpu(),       middle.data(), result.data()};
    Handle last = 0;
    for (std::size_t hop = 1; hop < std::size(route); ++hop) {
      ATMI_CPARM(parameters);
      ATMI_PARM_SET_DEPENDENCIES(parameters, last);
      parameters->num_required = hop > 1 ? 1 : 0;
      if (blocking) {
        OK(atmi_memcpy(route[hop], route[hop - 1], kBytes));
      } else {
        last = atmi_memcpy_async(parameters, route[hop], route[hop - 1], kBytes);
      }
    }
    EXPECT_TRUE(blocking || atmi_task_wait(last) == ATMI_STATUS_SUCCESS);
    EXPECT_EQ(result, numbers);
  }
}

TEST_F(Copies, BadMemoryIsRefused) {
  auto* small = static_cast<char*>(allocate(16, ATMI_DEVTYPE_GPU));
  char own[32]{};
  void* pointer = nullptr;
  EXPECT_TRUE(fails([&] { return atmi_memcpy(own, small + 1, 16); }, "ends after 15"));
  EXPECT_TRUE(fails([&] { return atmi_memcpy(nullptr, own, 1); }, "is null"));
  EXPECT_TRUE(fails([&] { return atmi_free(own); }, "did not come from atmi_malloc"));
  EXPECT_TRUE(
      fails([&] { return atmi_malloc(&pointer, 1, ATMI_MEM_PLACE_GPU(0, 99)); }, "no GPU 99"));
}

}  // namespace
}  // namespace ringlane::atmi_test
