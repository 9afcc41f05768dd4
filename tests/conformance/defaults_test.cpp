// Ordinary programs under default options: none may hang, lose work, read stale data or grow.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <thread>

#include "embedded/waiting_cu.hpp"
#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

/// Runs `body` in a forked child, which is to exit by itself. Returns its status.
int status_of_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatience.count());
    body();
    std::abort();
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

using Defaults = Conformance;
RINGLANE_TEST_ON(each_device(), Defaults);

TEST_P(Defaults, AForkedChildIsRefusedAndTheParentGoesOn) {
  const Kernel step = kernel("advance");
  const Queue queue = ordered();
  const Buffer state = words();
  const Signal gate = device().make_signal();
  const Task blocked = queue.submit(behind(gate), step, {}, state, 1);
  const std::vector<std::function<void()>> calls{[&] { queue.submit(step, {}, state, 2); },
                                                 [&] { queue.wait(); },
                                                 [&] { blocked.wait(); },
                                                 [&] { gate.set(1); },
                                                 [&] { read_word(state); },
                                                 [&] { words(); }};
  const auto is_refused = [](const auto& call) {
    return static_cast<bool>(throws(call, ErrorCode::unsupported, {"forked"}));
  };
  EXPECT_EQ(status_of_child([&] { _exit(std::ranges::all_of(calls, is_refused) ? 0 : 1); }), 0);
  gate.set(1);
  EXPECT_EQ(read_word(state), 1U);
}

TEST_P(Defaults, ClosingRunsAllThatCanRun) {
  const auto count = std::make_shared<u64>(0);
  {
    const Device own = open();
    const Program tasks = compile_tasks(own);
    const Queue queue = own.make_queue();
    const Buffer counter = own.wrap(count.get(), sizeof(u64), count);
    queue.host([] { std::this_thread::sleep_for(150ms); });
    for (int task = 0; task < 100; ++task) {
      queue.submit(tasks.kernel("count"), {}, counter, 1);
    }
  }
  EXPECT_EQ(*count, 100U);
}

TEST_P(Defaults, FillsAndHostTasksWaitAtTheCapacity) {
  constexpr u64 kCapacity = 64;
  const Buffer word = words();
  for (const bool fills : {true, false}) {
    const Queue queue = device().make_queue({.capacity_tasks = kCapacity});
    const Signal gate = device().make_signal();
    queue.barrier(behind(gate));
    std::atomic<u64> taken = 1;
    std::jthread submitter([&] {
      for (; taken < 4 * kCapacity; ++taken) {
        fills ? queue.fill(word, taken.load()) : queue.host([] {});
      }
    });
    EXPECT_TRUE(eventually([&] { return taken >= kCapacity; }));
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(taken, kCapacity);
    gate.set(1);
    submitter.join();
    queue.wait(kPatience);
  }
  EXPECT_EQ(read_word(word), 4 * kCapacity - 1);
}

TEST_P(Defaults, AHostTaskMayOverfillItsOwnQueue) {
  const Kernel step = kernel("advance");
  const Queue queue = device().make_queue({.capacity_tasks = 64});
  const Buffer state = words();
  queue
      .host([&] {
        for (u64 value = 0; value < 200; ++value) {
          queue.submit(step, {}, state, value);
        }
      })
      .wait(kPatience);
  EXPECT_EQ(read_word(state), after_steps(200));
}

TEST_P(Defaults, AHostTaskThatWaitsForWhatFollowsItFails) {
  const Kernel store = kernel("store");
  const Buffer word = words();
  const Queue queue = ordered();
  const Queue other = ordered();
  const std::array<std::function<void()>, 3> waits{
      [&] { queue.submit(store, {}, word, 1).wait(); },
      [&] { queue.wait(); },
      [&] { other.barrier(after(queue.barrier())).wait(); },
  };
  for (const std::function<void()>& wait : waits) {
    const auto is_refused = [&] {
      EXPECT_TRUE(throws(wait, ErrorCode::timeout, {"(waiter)", "would wait for ever"}));
    };
    queue.host(is_refused, {.label = "waiter"}).wait(kPatience);
    other.wait(kPatience);
  }
  queue.host([&] { other.submit(after(other.host([] {})), store, {}, word, 2).wait(); })
      .wait(kPatience);
  EXPECT_EQ(read_word(word), 2U);
}

TEST(FullQueue, ASubmitterSaysWhyItWaits) {
  const Device device = Device::open("cpu");
  const Queue queue = device.make_queue({.name = "narrow", .capacity_tasks = 64});
  const Signal gate = device.make_signal();
  Scratch scratch;
  const int standard_error = dup(STDERR_FILENO);
  const int log = creat(scratch.path("log").c_str(), S_IRUSR | S_IWUSR);
  dup2(log, STDERR_FILENO);
  std::jthread submitter([&] {
    for (int task = 0; task < 100; ++task) {
      queue.barrier(behind(gate));
    }
  });
  eventually([&] { return scratch.read("log").ends_with('\n'); });
  gate.set(1);
  submitter.join();
  dup2(standard_error, STDERR_FILENO);
  close(standard_error);
  close(log);
  EXPECT_TRUE(mentions(scratch.read("log"), {"queue 'narrow'", "it awaits", "capacity_tasks"}));
}

// It is far more than the queue's capacity, and only the submitter can start it.
TEST_P(Defaults, AChainMayHaveASignalForEachTask) {
  const Queue queue = device().make_queue({.ordered = false, .capacity_tasks = 64});
  const Signal first = device().make_signal();
  const u64 tasks = sized(4000, 400'000);
  u64 ran = 0;
  Signal last = first;
  for (u64 task = 0; task < tasks; ++task) {
    const Signal next = device().make_signal();
    queue.host([&ran, task] { ran += ran == task ? 1 : 0; },
               {.waits = {last.at_least(1)}, .updates = {next.adding(1)}});
    last = next;
  }
  first.set(1);
  queue.wait(kPatience);
  EXPECT_EQ(ran, tasks);
}

TEST_P(Defaults, AWaitingTaskKeepsNoUnrelatedBuffer) {
  const Signal stop = device().make_signal();
  const Task waiter = ordered().submit(behind(stop), kernel("store"), {}, words(), 1);
  std::weak_ptr<u64> watcher;
  {
    const auto word = std::make_shared<u64>(0);
    watcher = word;
    const Buffer buffer = device().wrap(word.get(), sizeof(u64), word);
    ordered().submit(kernel("store"), {}, buffer, 7).wait(kPatience);
    EXPECT_EQ(buffer.host_span<u64>()[0], 7U);  // From now on, any new task may know its address.
  }
  EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
  stop.set(1);
  waiter.wait(kPatience);
}

TEST_P(Defaults, TransfersFollowTheBuffersTasks) {
  const Queue queue = ordered();
  for (const Memory memory : {Memory::device, Memory::host}) {
    const Buffer word = words(1, memory);
    const Buffer other = words(1, memory);
    const auto store_late = [&](u64 value) {
      queue.host([] { std::this_thread::sleep_for(2ms); });
      queue.submit(kernel("store"), {}, word, value);
    };
    const auto final_value = [&] {
      queue.wait(kPatience);
      return read_word(word);
    };
    store_late(1);
    EXPECT_EQ(read_word(word), 1U);
    store_late(2);
    word.upload(std::span<const u64>(Words{3}));
    EXPECT_EQ(final_value(), 3U);
    store_late(4);
    word.fill(u64{5});
    EXPECT_EQ(final_value(), 5U);
    store_late(6);
    other.copy_from(word);
    store_late(7);
    word.copy_from(other);
    EXPECT_EQ(final_value(), 6U);
  }
}

TEST_P(Defaults, TransfersOfAVariableFollowItsProgramsTasks) {
  RINGLANE_REQUIRE(cuda_source);
  const Program program = device().compile(R"(
    __constant__ unsigned long long digit;
    __device__ unsigned long long number;
    __global__ void append() { number = number * 10 + digit; })");
  const Kernel append = program.kernel("append");
  Graph graph = device().make_graph();
  graph.add(append, {});
  const Queue queue = ordered();
  for (u64 digit = 1; digit <= 6; ++digit) {
    program.variable("digit").upload(std::span<const u64>(&digit, 1));
    if (digit % 3 != 0) {
      queue.host([] { std::this_thread::sleep_for(2ms); });
    }
    digit % 2 == 0 ? queue.submit(append, {}) : queue.submit(graph);
  }
  EXPECT_EQ(read_word(program.variable("number")), 123456U);

  // Each call gives another Buffer, of the same memory.
  queue.host([] { std::this_thread::sleep_for(2ms); });
  queue.fill(program.variable("number"), u64{7});
  EXPECT_EQ(read_word(program.variable("number")), 7U);
}

TEST_P(Defaults, TransfersFollowKernelsThatHaveOnlyTheAddress) {
  RINGLANE_REQUIRE(shared_addresses);
  const Queue queue = ordered();
  const Buffer busy = words(1);
  const Buffer word = words(1);
  const auto store_late = [&](u64 value) {
    queue.submit(kernel("churn"), {}, busy, 100'000);
    queue.submit(kernel("store"), {}, static_cast<u64*>(word.data()), value);
  };
  for (u64 value = 1; value <= 10; ++value) {
    store_late(value);
    ASSERT_EQ(read_word(word), value);
    store_late(value);
    word.fill(u64{0});
    queue.wait(kPatience);
    ASSERT_EQ(read_word(word), 0U);
  }

  Graph graph = device().make_graph();
  const Node node = graph.add(kernel("store"), {}, static_cast<u64*>(word.data()), 5);
  for (const u64 value : {5, 6}) {
    queue.host([] { std::this_thread::sleep_for(2ms); });
    queue.submit(graph);
    EXPECT_EQ(read_word(word), value);
    graph.set_arguments(node, static_cast<u64*>(word.data()), 6);
  }

  // A task with options counts too, and one that has another buffer's address does not.
  const Signal gate = device().make_signal();
  queue.host([] { std::this_thread::sleep_for(2ms); });
  queue.submit({.label = "late"}, kernel("store"), {}, static_cast<u64*>(word.data()), 7);
  queue.submit({.waits = {gate.at_least(1)}}, kernel("store"), {}, static_cast<u64*>(busy.data()),
               1);
  EXPECT_EQ(read_word(word), 7U);
  gate.add(1);
  EXPECT_EQ(read_word(busy), 1U);
}

TEST_P(Defaults, TransfersFollowAHostTaskThatDeclaresTheBuffer) {
  const Queue queue = ordered();
  const Buffer word = words(1, Memory::host);
  const auto count_late = [&] {
    queue.host(
        [&count = word.host_span<u64>()[0]] {
          std::this_thread::sleep_for(5ms);
          ++count;
        },
        {.writes = {word}});
  };
  count_late();
  EXPECT_EQ(read_word(word), 1U);
  const Graph inner = queue.record(count_late);
  queue.submit(inner);
  EXPECT_EQ(read_word(word), 2U);
  queue.submit(queue.record([&] { queue.submit(inner); }));
  EXPECT_EQ(read_word(word), 3U);
}

// The kernel may end before its submitter returns, or while the waiter is being submitted.
TEST_P(Defaults, NoWaitingTaskMissesAKernelsChange) {
  RINGLANE_REQUIRE(device_side_waits);
  const Kernel add = api_kernel("add_from_each_thread");
  const Queue writer = ordered();
  const Queue reader = ordered();
  for (const SignalHome home : {SignalHome::host, SignalHome::device}) {
    const Signal signal = device().make_signal({.home = home});
    for (u64 round = 1; round <= sized(2000, 200'000); ++round) {
      const TaskOptions options{.waits = {signal.at_least(round)}};
      const Task early = round % 2 == 0 ? reader.barrier(options) : Task{};
      writer.submit(add, {}, signal, 1);
      (round % 2 == 0 ? early : reader.barrier(options)).wait(kPatience);
    }
  }
}

TEST_P(Defaults, ARequiredBlockIsEnforcedOnEveryPath) {
  RINGLANE_REQUIRE(ptx);
  const Kernel fixed = device()
                           .compile(
                               ".version 7.0\n.target sm_75\n.address_size 64\n"
                               ".visible .entry fixed() .reqntid 64, 1, 1 { ret; }\n")
                           .kernel("fixed");
  const Queue queue = ordered();
  for (const Path path : {Path::automatic, Path::resident, Path::launch}) {
    EXPECT_REFUSED(queue.submit(fixed, {.block = 32, .path = path}), "64 x 1 x 1");
    queue.submit(fixed, {.block = 64, .path = path}).wait(kPatience);
  }
}

class WaitingKernels : public Conformance {
 protected:
  void SetUp() override { RINGLANE_REQUIRE(cuda_source); }

  /// Already adapted, so that it could run resident.
  static Kernel waiting_kernel(std::string_view name) {
    const Program& kernels = program(embedded::waiting_cu());
    device().make_graph().add(kernels.kernel("raise_round"), {.path = Path::resident}, nullptr, 0);
    return kernels.kernel(name);
  }
};
RINGLANE_TEST_ON(each_device(), WaitingKernels);

TEST_P(WaitingKernels, AGridBarrierHoldsEveryTime) {
  const Kernel meet = waiting_kernel("meet");
  const Queue queue = ordered();
  const Buffer gave_up = words();
  const auto meet_often = [&](u64 blocks, u64 threads, u64 rounds) {
    const Buffer arrivals = words();
    for (u64 round = 1; round <= rounds; ++round) {
      queue.submit(meet, {blocks, threads}, arrivals, round, gave_up).wait(kPatience);
    }
    EXPECT_EQ(read_word(arrivals), blocks * rounds);
    EXPECT_EQ(read_word(gave_up), 0U) << blocks << " blocks";
  };
  meet_often(2, 32, sized(100, 1000));
  meet_often(4, 32, sized(16, 100));
  // On the CPU, each block that waits takes a thread.
  const u64 on_host = kSanitized ? 16 : 256;
  meet_often(device().capabilities().host_memory ? on_host : device().info().compute_units, 1, 1);
}

TEST_P(WaitingKernels, ConsumersDoNotStarveTheirProducer) {
  constexpr std::size_t kConsumers = 16;
  const Kernel consume = waiting_kernel("await_round");
  const Kernel produce = waiting_kernel("raise_round");
  const Buffer gave_up = words();
  for (const bool in_order : {true, false}) {
    const Buffer flag = words();
    std::vector<Queue> queues(in_order ? kConsumers + 1 : 1);
    for (Queue& queue : queues) {
      queue = device().make_queue({.ordered = in_order});
    }
    for (u64 round = 1; round <= (device().capabilities().host_memory ? 2 : sized(24, 100));
         ++round) {
      for (std::size_t consumer = 0; consumer < kConsumers; ++consumer) {
        queues[consumer % queues.size()].submit(consume, {1, 32}, flag, round, gave_up);
      }
      queues.back().submit(produce, {1, 32}, flag, round);
      for (const Queue& queue : queues) {
        queue.wait(kPatience);
      }
    }
    EXPECT_EQ(read_word(gave_up), 0U) << (in_order ? "ordered" : "unordered");
  }
}

// In all, it takes longer than closing waits for a kernel that is stuck.
TEST_P(WaitingKernels, ClosingWaitsWhileTheirBlocksEnd) {
  RINGLANE_REQUIRE(host_memory);
  const auto ended = std::make_shared<u64>(0);
  {
    const Device own = open({.workers = 4});
    own.make_queue().submit(own.compile(embedded::waiting_cu()).kernel("stagger"), {.grid = 4},
                            own.wrap(ended.get(), sizeof(u64), ended), Timeout(600ms).count(),
                            zeros(own));
  }
  EXPECT_EQ(*ended, 4U);
}

/// Cases that start threads in a child, or limit its memory.
class ChildProcess : public testing::Test {
 protected:
  // The child runs this program anew.
  ChildProcess() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  void SetUp() override {
    if (kSanitized) {
      GTEST_SKIP() << "sanitizers allow a child neither threads nor a limit on its memory";
    }
  }
};

[[noreturn]] void exit_with_a_task_queued() {
  const Queue queue = Device::open("cpu").make_queue();
  queue.host([] { std::this_thread::sleep_for(20ms); });
  queue.host([] { _exit(0); });
  std::exit(1);
}

TEST_F(ChildProcess, ExitRunsAllThatCanRunEvenAfterAFork) {
  const auto fork_first = [] {
    const Device parents = Device::open("cpu");
    _exit(status_of_child(exit_with_a_task_queued) == 0 ? 0 : 1);
  };
  EXPECT_EXIT(exit_with_a_task_queued(), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(fork_first(), testing::ExitedWithCode(0), "");
}

/// Calls `grow` until it throws, with little memory left. Exits with 0 if that was an Error.
[[noreturn]] void exhaust_memory(const std::function<void()>& grow) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * getpagesize() + (16 << 20), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
  try {
    while (true) {
      grow();
    }
  } catch (const Error& error) {
    _exit(error.code() == ErrorCode::out_of_memory ? 0 : 1);
  }
}

TEST_F(ChildProcess, RunningOutOfHostMemoryIsAnError) {
  const auto build = [] {
    Graph graph = Device::open("cpu").make_graph();
    exhaust_memory([&] { graph.add_host([] {}); });
  };
  const auto submit = [] {
    const Device device = Device::open("cpu");
    const Queue queue = device.make_queue({.capacity_tasks = 1 << 20});
    const Buffer word = zeros(device);
    queue.barrier(behind(device.make_signal()));
    exhaust_memory([&] { queue.fill(word, u64{0}); });
  };
  EXPECT_EXIT(build(), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(submit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace ringlane::test
