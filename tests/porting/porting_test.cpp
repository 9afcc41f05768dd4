// `__global__` functions that nvcc built, beside the CUDA runtime's own calls. They run on a GPU,
// and on the simulated one through stand_in_runtime.cpp.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "forms.hpp"
#include "support/checks.hpp"
#include "unit.hpp"

namespace porting {
namespace {

using namespace ringlane;
using namespace ringlane::test;

constexpr Launch kResident{.path = Path::resident};

template <class... Args>
constexpr bool kIncrementTakes =
    requires(Queue queue, Args... arguments) { queue.submit(increment, {}, arguments...); };

static_assert(kIncrementTakes<int*> && kIncrementTakes<std::nullptr_t>);
static_assert(!kIncrementTakes<const int*> && !kIncrementTakes<float*> && !kIncrementTakes<long>);
static_assert(!kIncrementTakes<int*, int>);

class Porting : public testing::Test {
 protected:
  static constexpr std::size_t kValues = 1 << 14;

  void SetUp() override {
    if (Device::list().front().backend != "cuda") {
      GTEST_SKIP() << "there is no GPU (" << Device::absent_backends().front() << ")";
    }
    alarm(kPatience.count());  // A call that hangs in the driver cannot be timed out.
    ASSERT_EQ(cudaMalloc(reinterpret_cast<void**>(&values), kValues * sizeof(int)), cudaSuccess);
    clear();
    device = Device::open("cuda:0");
    queue = device.make_queue();
  }

  void TearDown() override {
    if (values != nullptr) {
      EXPECT_NO_THROW(queue.wait(kPatience));
      EXPECT_FALSE(HasFailure()) << report_of(device);
      EXPECT_EQ(cudaFree(values), cudaSuccess);
      EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    }
    alarm(0);
  }

  void clear() const { EXPECT_EQ(cudaMemset(values, 0, kValues * sizeof(int)), cudaSuccess); }

  void write(int value) const {
    EXPECT_EQ(cudaMemcpy(values, &value, sizeof value, cudaMemcpyHostToDevice), cudaSuccess);
  }

  /// Only cudaMemcpy itself waits for the queue.
  template <class T = int>
  [[nodiscard]] std::vector<T> read(std::size_t count = 1) const {
    std::vector<T> copy(count);
    EXPECT_EQ(cudaMemcpy(copy.data(), values, count * sizeof(T), cudaMemcpyDeviceToHost),
              cudaSuccess);
    return copy;
  }

  int* values = nullptr;
  Device device;
  Queue queue;
};

/// These need machine code, or a real CUDA runtime.
using PortingOnGpu = Porting;

TEST_F(Porting, EveryFormOfKernelRunsOnBothPaths) {
  std::vector<int> expected(kForms);
  std::iota(expected.begin(), expected.end(), 1);
  for (const Path path : {Path::launch, Path::resident}) {
    clear();
    submit_forms(queue, path, values);
    EXPECT_EQ(read(kForms), expected) << to_string(path);
    EXPECT_EQ(tasks_of(device, "", path), kFormTasks) << to_string(path);
  }
}

TEST_F(Porting, ArgumentsAreConvertedAndAligned) {
  for (const Path path : {Path::launch, Path::resident}) {
    clear();
    queue.submit(sum, {.path = path}, 1, 2, 7, Pair{10, 20}, 0.5,
                 reinterpret_cast<double*>(values));
    EXPECT_EQ(read<double>().front(), 34.5) << to_string(path);
  }
}

TEST_F(PortingOnGpu, EachUnitHasItsOwnVariablesOnBothPaths) {
  const std::vector units{archived_unit(), shared_unit(), compressed_unit()};
  int expected = 0;
  int gain = 0;
  for (const Path path : {Path::resident, Path::launch, Path::resident}) {
    std::vector<int> before(units.size());
    for (std::size_t index = 0; index < units.size(); ++index) {
      ASSERT_EQ(units[index].count_runs(&before[index]), cudaSuccess);
      ++gain;
      ASSERT_EQ(units[index].configure(gain, 10 * gain), cudaSuccess);
      expected = -(gain * expected + 10 * gain);
    }
    for (const Unit& unit : units) {
      queue.submit(unit.scale, {.path = path}, values);
      queue.submit(unit.negate, {.path = path}, values);
    }
    EXPECT_EQ(read().front(), expected) << to_string(path);
    for (std::size_t index = 0; index < units.size(); ++index) {
      int after = 0;
      ASSERT_EQ(units[index].count_runs(&after), cudaSuccess);
      EXPECT_EQ(after, before[index] + 1) << to_string(path) << ", unit " << index;
    }
  }
}

TEST_F(PortingOnGpu, RelocatableCodeIsLaunched) {
  const Unit unit = relocatable_unit();
  ASSERT_EQ(unit.configure(2, 3), cudaSuccess);
  queue.submit(unit.scale, {}, values);
  EXPECT_EQ(read().front(), 3);
  EXPECT_TRUE(throws([&] { queue.submit(unit.scale, kResident, values); }, ErrorCode::unsupported,
                     {"relocatable"}));
}

TEST_F(PortingOnGpu, OnlyAGlobalFunctionIsTaken) {
  EXPECT_REFUSED(queue.submit(+[](int* /*out*/) {}, {}, values), "__global__");
  static_cast<void>(cudaGetLastError());
}

TEST_F(Porting, ResidentTasksSeeTheProgramsVariables) {
  const Unit unit = archived_unit();
  write(1);
  for (const int gain : {2, 3}) {
    ASSERT_EQ(unit.configure(gain, 10), cudaSuccess);
    queue.submit(unit.scale, kResident, values);
  }
  EXPECT_EQ(read().front(), 3 * (2 + 10) + 10);
}

TEST_F(Porting, AFunctionsStaticVariableIsOneOnEveryPath) {
  queue.submit(keeps_a_static, {.path = Path::launch}, values);
  const bool is_refused =
      throws([&] { queue.submit(keeps_a_static, kResident, values + 2); }, ErrorCode::unsupported);
  queue.submit(keeps_a_static, {}, values + 1);
  const std::vector<int> calls = read(2);
  EXPECT_EQ(calls[1] - calls[0], is_refused ? 1 : 2);
}

TEST_F(Porting, AKernelThatCannotBeAdaptedIsLaunched) {
  EXPECT_TRUE(
      throws([&] { queue.submit(prints, kResident, values); }, ErrorCode::unsupported, {"printf"}));
  queue.submit(prints, {}, values);
  EXPECT_EQ(read().front(), 1);
  EXPECT_EQ(tasks_of(device, "", Path::launch, "printf"), 1);
}

TEST_F(Porting, BadInputIsRefused) {
  EXPECT_REFUSED(queue.submit(increment, {1, 2048}, values), "increment", "block");
  EXPECT_REFUSED(queue.submit(increment, {-1, 1}, values), "increment", "grid");
  EXPECT_REFUSED(queue.submit(increment, {std::nan(""), 1}, values), "increment", "grid");
  EXPECT_REFUSED(queue.submit(increment, {1, 1, -1}, values), "increment", "shared memory");
  EXPECT_TRUE(throws([&] { Device::open("cpu").make_queue().submit(increment, {}, values); },
                     ErrorCode::unsupported, {"cpu", "CUDA device"}));
}

TEST_F(Porting, AnEmptyGridRunsNothingAndKeepsItsPlace) {
  const Signal passed = device.make_signal();
  const Predicate set{device.allocate(sizeof(u64))};
  const Buffer unordered = device.wrap(values, sizeof(int));  // No task is given it.
  queue.submit(increment_late, {}, values);
  queue.submit(increment, {0, 32}, values);
  queue.submit(increment, {1, 0}, values);
  queue.submit({.updates = {passed.adding(1)}, .only_if = set}, increment, {dim3(4, 0), 1}, values);
  passed.wait(Comparison::equal, 1, kPatience);
  int at_signal = 0;
  unordered.download(std::span{&at_signal, 1});
  EXPECT_EQ(at_signal, 1);
  EXPECT_EQ(read().front(), 1);
}

TEST_F(Porting, OrderHoldsWhileAKernelIsAdapted) {
  constexpr std::size_t kBlock = 64;
  constexpr int kRounds = 6;
  constexpr int kTasks = 50;
  for (int round = 0; round < kRounds; ++round) {
    const Path path = round == kRounds / 2 ? Path::resident : Path::automatic;
    for (int task = 0; task < kTasks; ++task) {
      queue.submit(increment, {task == kTasks / 2 ? kValues / kBlock : 2, kBlock, 0, path}, values);
    }
  }
  EXPECT_EQ(std::ranges::count(read(2 * kBlock), kRounds * kTasks), 2 * kBlock);
  EXPECT_EQ(read(kValues).back(), kRounds);
}

TEST_F(Porting, ThreadsMayRaceToSubmitAFunctionFirst) {
  constexpr std::size_t kThreads = 4;
  in_threads(kThreads, [&](std::size_t thread) {
    const Queue own = device.make_queue();
    own.submit(increment, {}, values + thread);
    own.submit(increment, kResident, values + thread);
  });
  EXPECT_EQ(read(kThreads), std::vector<int>(kThreads, 2));
}

TEST_F(Porting, RecordedTasksRepeat) {
  const Graph graph = queue.record([&] {
    queue.submit(increment, {}, values);
    queue.submit(increment, {0, 1}, values);
    queue.submit(increment, {}, values);
  });
  queue.repeat(graph, {.max_rounds = 3});
  EXPECT_EQ(read().front(), 6);
}

TEST_F(Porting, TheEnvironmentSendsEverythingDownTheLaunchPath) {
  setenv("RINGLANE_PATH", "launch", 1);
  EXPECT_NO_THROW(queue.submit(increment, kResident, values));
  unsetenv("RINGLANE_PATH");
  EXPECT_EQ(read().front(), 1);
  EXPECT_EQ(tasks_of(device, "", Path::launch, "RINGLANE_PATH"), 1);
}

using Reset = Porting;

TEST_F(Reset, WaitsForAnOpenDeviceAndSparesIt) {
  const Buffer count = device.allocate(sizeof(int), Memory::host);
  count.fill(0);
  for (int round = 1; round <= 2; ++round) {
    queue.submit(increment_late, {}, count.host_span<int>().data());
    ASSERT_EQ(cudaDeviceReset(), cudaSuccess);
    EXPECT_EQ(count.host_span<int>().front(), round);
  }
}

class Order : public Porting, public testing::WithParamInterface<Path> {
 protected:
  static constexpr int kRounds = 4;
  static constexpr int kTasks = 3;

  /// Adds kTasks, slowly.
  static void add_late(const Queue& to, int* value) {
    for (int task = 0; task < kTasks; ++task) {
      to.submit(increment_late, {.path = GetParam()}, value);
    }
  }

  /// Has `stream` wait for such tasks of a non-blocking queue, and then calls `next`.
  void hold_and(const std::function<void(cudaStream_t stream)>& next) const {
    const Queue free = device.make_queue({.non_blocking = true});
    cudaStream_t stream = nullptr;
    ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
    for (int round = 1; round <= kRounds; ++round) {
      free.after_stream(nullptr);
      add_late(free, values);
      free.host([] {});
      free.submit(increment, {kValues / 256, 256}, values).hold_stream(stream);
      next(stream);
      EXPECT_EQ(read().front(), round * (kTasks + 1));
    }
    EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  }
};

TEST_P(Order, CopiesStandBetweenTasks) {
  for (int round = 0; round < kRounds; ++round) {
    add_late(queue, values);
    write(100 * round);
    add_late(queue, values);
    EXPECT_EQ(read().front(), 100 * round + kTasks);
  }
}

TEST_P(Order, FillsStandBetweenTasks) {
  for (int round = 0; round < kRounds; ++round) {
    add_late(queue, values);
    clear();
    add_late(queue, values);
    queue.wait(kPatience);
    EXPECT_EQ(read().front(), kTasks);
  }
}

TEST_P(Order, SynchronisingTheDeviceWaitsForEveryQueue) {
  const Queue free = device.make_queue({.non_blocking = true});
  for (const Queue* each : {&std::as_const(queue), &free}) {
    const Buffer count = device.allocate(sizeof(int), Memory::host);
    count.fill(0);
    add_late(*each, count.host_span<int>().data());
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(count.host_span<int>().front(), kTasks);
  }
}

TEST_P(Order, CopiesWaitForTasksThatTheHostStillHolds) {
  for (int round = 1; round <= kRounds; ++round) {
    queue.host([] { std::this_thread::sleep_for(2ms); });
    add_late(queue, values);
    EXPECT_EQ(read().front(), round * kTasks);
  }
}

TEST_P(Order, ATaskEndsThoughLaterWorkOfTheDefaultStreamWaits) {
  const Signal gate = device.make_signal();
  const Task early = queue.submit(increment, {.path = GetParam()}, values);
  queue.host([] {}, {.waits = {gate.at_least(1)}});
  EXPECT_EQ(cudaMemset(values + 1, 0, sizeof(int)), cudaSuccess);
  early.wait(kPatience);
  gate.add(1);
  EXPECT_EQ(read().front(), 1);
}

TEST_P(Order, AHostTaskFollowsTheDefaultStream) {
  const Queue waiting = device.make_queue({.non_blocking = true});
  const Queue setting = device.make_queue({.non_blocking = true});
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  setting.submit(increment, {}, values + 2).wait(kPatience);
  waiting.submit(copy_when_set, {.path = GetParam()}, values, values + 1).hold_stream(nullptr);
  EXPECT_EQ(cudaMemset(values + 2, 0, sizeof(int)), cudaSuccess);
  const Task task = queue.host([] {});
  EXPECT_THROW(task.wait(20ms), Error);
  setting.submit(increment, {}, values);
  task.wait(kPatience);
}

TEST_P(Order, ANonBlockingQueueLetsACopyPass) {
  const Queue free = device.make_queue({.non_blocking = true});
  free.after_stream(nullptr);
  const Task waiter = free.submit(copy_when_set, {.path = GetParam()}, values, values + 1);
  write(7);
  waiter.wait(kPatience);
  EXPECT_EQ(read(2).back(), 7);
}

TEST_P(Order, AStreamIsHeldBesideAPageableCopy) {
  hold_and([&](cudaStream_t stream) {
    std::vector<int> copy(kValues);
    EXPECT_EQ(
        cudaMemcpyAsync(copy.data(), values, kValues * sizeof(int), cudaMemcpyDeviceToHost, stream),
        cudaSuccess);
    EXPECT_EQ(copy, read(kValues));
  });
}

TEST_P(Order, AStreamIsHeldBesideAFree) {
  hold_and([](cudaStream_t /*stream*/) {
    void* scratch = nullptr;
    EXPECT_EQ(cudaMalloc(&scratch, 4 << 20), cudaSuccess);
    EXPECT_EQ(cudaFree(scratch), cudaSuccess);
  });
}

TEST_P(Order, AStreamIsHeldBesideAFirstLaunch) {
  hold_and([&](cudaStream_t stream) {
    launch_copy(values, values + 1, stream);
    const std::vector<int> both = read(2);
    EXPECT_EQ(both[1], both[0]);
  });
}

INSTANTIATE_TEST_SUITE_P(Porting, Order, testing::Values(Path::automatic, Path::resident),
                         [](const auto& each) { return std::string(to_string(each.param)); });

}  // namespace
}  // namespace porting
