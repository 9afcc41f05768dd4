// Dependencies, task groups, templates and CPU tasks.
#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "atmi/support.hpp"

namespace ringlane::atmi_test {
namespace {

using Tasks = Atmi;
using CpuTasks = Atmi;

void combine_on_cpu(u64** words, const int* to, const int* left, const int* right) {
  (*words)[*to] = ((*words)[*left] * 31) + (*words)[*right] + *to;
}

TEST_F(Tasks, ARandomGraphGivesWhatALoopGives) {
  constexpr int kTasks = 400;
  const atmi_kernel_t combine = gpu_kernel<u64*, int, int, int>("combine");
  OK(atmi_kernel_add_cpu_impl(combine, reinterpret_cast<atmi_generic_fp>(combine_on_cpu), 1));
  const std::array groups{ATMI_DEFAULT_TASKGROUP_HANDLE, group(false), group(true)};
  const std::span<u64> words = shared<u64>(kTasks);
  std::vector<u64> expected(kTasks);
  std::vector<atmi_task_t> infos(kTasks);
  std::vector<Handle> tasks{launch({}, gpu_kernel<>("nothing"))};
  std::vector<Handle> placeholders;
  std::mt19937 random(20);
  for (int to = 1; to < kTasks; ++to) {
    const int left = static_cast<int>(random() % to);
    const int right = std::max(0, to - 1 - static_cast<int>(random() % 4));
    Options options{.place = random() % 4 == 0 ? kCpu : kGpu,
                    .group = groups.at(random() % groups.size()),
                    .after = {tasks[left], tasks[right]},
                    .info = random() % 8 == 0 ? &infos[to] : nullptr};
    if (random() % 50 == 0) {
      options.after.push_back(placeholders.emplace_back(placeholder()));
    }
    tasks.push_back(launch(options, combine, words.data(), to, left, right));
    u64* reference = expected.data();
    combine_on_cpu(&reference, &to, &left, &right);
    if (to % 100 == 99) {
      std::ranges::for_each(std::exchange(placeholders, {}), activate);
    }
  }
  for (const auto each : groups) {
    OK(atmi_taskgroup_wait(each));
  }
  EXPECT_TRUE(std::ranges::equal(words, expected));
}

TEST_F(Tasks, ThreadsShareTheRuntime) {
  const std::span<u64> states = shared<u64>(4 * 8);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&, state = &states[index * 8]] {
      const auto ordered = group(true);
      for (u64 value = 0; value < 100; ++value) {
        launch({.place = value % 7 == 0 ? kCpu : kGpu, .group = ordered}, advance, state, value);
      }
      OK(atmi_taskgroup_wait(ordered));
      EXPECT_EQ(*state, after_steps(100));
    });
  }
}

TEST_F(Tasks, ATaskCanRequireAGroup) {
  u64* state = shared<u64>().data();
  atmi_taskgroup_handle_t first = group(true);
  const Handle gate = placeholder();
  launch({.group = first}, advance, state, u64{0});
  launch({.group = first, .after = {gate}}, advance, state, u64{1});
  ATMI_LPARM(parameters);
  parameters->num_required_groups = 1;
  parameters->required_groups = &first;
  u64 value = 2;
  void* arguments[] = {static_cast<void*>(&state), &value};
  const Handle last = atmi_task_launch(parameters, advance, arguments);
  activate(gate);
  OK(atmi_task_wait(last));
  EXPECT_EQ(*state, after_steps(3));
}

TEST_F(Tasks, CreatedTasksWaitForTheirActivation) {
  for (const bool ordered : {false, true}) {
    u64* state = shared<u64>().data();
    atmi_task_t info{};
    std::vector<Handle> tasks;
    Options options{.group = group(ordered), .info = &info};
    for (u64 value = 0; value < 5; ++value) {
      atmi_lparm_t parameters = options.parameters();
      void* arguments[] = {static_cast<void*>(&state), &value};
      tasks.push_back(atmi_task_create(&parameters, advance, arguments));
      options.after.assign(ordered ? 0 : 1, tasks.back());
      options.info = nullptr;
    }
    OK(atmi_task_wait(launch({}, gpu_kernel<>("nothing"))));
    EXPECT_EQ(info.state, ATMI_INITIALIZED);
    const Handle start = ordered ? tasks.back() : tasks.front();
    EXPECT_EQ(atmi_task_activate(start), start);
    OK(atmi_task_wait(tasks.back()));
    EXPECT_EQ(*state, after_steps(5));
    EXPECT_EQ(info.state, ATMI_COMPLETED);
  }
}

TEST_F(Tasks, ATemplateIsActivatedOnce) {
  const Handle task = placeholder();
  atmi_lparm_t parameters = Options{}.parameters();
  const auto activating = [&] { return atmi_task_template_activate(task, &parameters, nullptr); };
  EXPECT_TRUE(gives_no_task([&] { return atmi_task_activate(task); }, "is a template"));
  activate(task);
  EXPECT_TRUE(gives_no_task(activating, "active already"));
  OK(atmi_task_wait(task));
  EXPECT_TRUE(fails([&] { return atmi_task_wait(task + 1000); }, "is no task"));
}

TEST_F(Tasks, ALongChainBehindATemplateRuns) {
  const atmi_kernel_t nothing = gpu_kernel<>("nothing");
  u64* state = shared<u64>().data();
  const auto ordered = group(true);
  const Handle gate = placeholder();
  launch({.group = ordered, .after = {gate}}, advance, state, u64{1});
  for (int count = 0; count < 10'000; ++count) {  // More than a Queue holds.
    launch({.group = ordered}, nothing);
  }
  launch({.group = ordered}, advance, state, u64{2});
  activate(gate);
  OK(atmi_taskgroup_wait(ordered));
  EXPECT_EQ(*state, 33U);
}

TEST_F(Tasks, AProfileIsThereOnceALaterTaskHasEnded) {
  std::array<atmi_task_t, 4> infos{};
  u64* state = shared<u64>().data();
  const auto ordered = group(true);
  for (u64 value = 0; value < infos.size(); ++value) {
    launch({.place = value == 2 ? kCpu : kGpu, .group = ordered, .info = &infos[value]}, advance,
           state, value);
  }
  OK(atmi_task_wait(launch({.group = ordered}, gpu_kernel<>("nothing"))));
  unsigned long last_start = 1;
  for (const auto& [status, times] : infos) {
    EXPECT_EQ(status, ATMI_COMPLETED);
    EXPECT_TRUE(std::ranges::is_sorted(std::array{last_start, times.dispatch_time, times.ready_time,
                                                  times.start_time, times.end_time}));
    last_start = times.dispatch_time;
  }
}

TEST_F(CpuTasks, TheFunctionRunsOnceForEachWorkItem) {
  struct alignas(16) Seen {
    std::atomic<int> visits[3][5][7];
    std::atomic<Handle> task;
    std::atomic<atmi_taskgroup_handle_t> group;
  } seen{};
  const auto visit = +[](const char* step, Seen** out) {
    (*out)->visits[get_global_id(2)][get_group_id(1)][get_global_id(0)] += *step;
    (*out)->task = get_atmi_task_handle();
    (*out)->group = get_atmi_taskgroup_handle();
    EXPECT_EQ(
        (std::array{get_global_size(0), get_num_groups(1), get_local_size(2), get_local_id(0)}),
        (std::array{7UL, 5UL, 1UL, 0UL}));
  };
  ATMI_LPARM_3D(parameters, 7, 5, 3);
  parameters->group = group(false);
  char step = 1;
  Seen* pointer = &seen;
  void* arguments[] = {&step, static_cast<void*>(&pointer)};
  const Handle task = atmi_task_launch(parameters, cpu_kernel(visit), arguments);
  OK(atmi_task_wait(task));
  for (int i = 0; i < 105; ++i) {
    EXPECT_EQ(seen.visits[i / 35][i / 7 % 5][i % 7], 1) << i;
  }
  EXPECT_EQ(seen.task, task);
  EXPECT_EQ(seen.group, parameters->group);
  EXPECT_EQ(get_atmi_task_handle(), ATMI_NULL_TASK_HANDLE);
}

void count_leaves(const atmi_kernel_t* self, const int* depth, std::atomic<int>** leaves) {
  if (*depth == 0) {
    ++**leaves;
    return;
  }
  for (int child = 0; child < 2; ++child) {
    launch({.place = kCpu, .group = get_atmi_taskgroup_handle()}, *self, *self, *depth - 1,
           *leaves);
  }
}

TEST_F(CpuTasks, TheyLaunchMoreThanAQueueHolds) {
  const atmi_kernel_t kernel = cpu_kernel(count_leaves);
  const auto own = group(false);
  std::atomic<int> leaves = 0;
  launch({.place = kCpu, .group = own}, kernel, kernel, 13, &leaves);
  OK(atmi_taskgroup_wait(own));
  EXPECT_EQ(leaves, 1 << 13);
}

void nest(const atmi_kernel_t* self, const int* depth, int** reached) {
  ++**reached;
  if (*depth != 0) {
    OK(atmi_task_wait(launch({.place = kCpu}, *self, *self, *depth - 1, *reached)));
  }
}

TEST_F(CpuTasks, OneCanWaitForAnotherButNotForItself) {
  const atmi_kernel_t kernel = cpu_kernel(nest);
  int reached = 0;
  OK(atmi_task_wait(launch({.place = kCpu}, kernel, kernel, 20, &reached)));
  EXPECT_EQ(reached, 21);

  const auto selfish = +[] {
    EXPECT_TRUE(fails([] { return atmi_task_wait(get_atmi_task_handle()); }, "for itself"));
    EXPECT_TRUE(fails([] { return atmi_taskgroup_wait(get_atmi_taskgroup_handle()); }, "its own"));
    EXPECT_TRUE(fails(atmi_finalize, "cannot end the runtime"));
  };
  OK(atmi_task_wait(launch({.place = kCpu}, cpu_kernel(selfish))));
}

TEST_F(CpuTasks, AFailureReachesDependantsUntilTheGroupHasBeenAwaited) {
  u64* state = shared<u64>().data();
  const auto ordered = group(true);
  atmi_task_t info{};
  launch({.place = kCpu, .group = ordered},
         cpu_kernel(+[] { throw std::runtime_error("broken"); }));
  const Handle skipped = launch({.group = ordered, .info = &info}, advance, state, u64{5});
  EXPECT_TRUE(fails([&] { return atmi_task_wait(skipped); }, "broken"));
  EXPECT_EQ(info.state, ATMI_FAILED);
  EXPECT_TRUE(fails([&] { return atmi_taskgroup_wait(ordered); }, "broken"));
  launch({.group = ordered}, advance, state, u64{1});
  OK(atmi_taskgroup_wait(ordered));
  EXPECT_EQ(*state, 1U);
}

}  // namespace
}  // namespace ringlane::atmi_test
