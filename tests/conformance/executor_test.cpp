// The executor over time: parking, leases, endurance, and things destroyed while in use.
#include <sys/resource.h>

#include <csignal>
#include <ctime>
#include <memory>
#include <random>
#include <thread>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

using Clock = std::chrono::steady_clock;

std::chrono::microseconds cpu_time_used() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

/// Sends the process a signal every millisecond. System calls that it interrupts are not restarted.
class Ticker {
 public:
  Ticker() {
    struct sigaction action{};
    action.sa_handler = [](int) { ++ticks; };
    sigaction(SIGUSR1, &action, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    timer_create(CLOCK_MONOTONIC, &event, &timer_);
    const itimerspec each_millisecond{{0, 1'000'000}, {0, 1'000'000}};
    timer_settime(timer_, 0, &each_millisecond, nullptr);
  }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() { timer_delete(timer_); }

  static inline std::atomic<int> ticks = 0;  // Only the handler writes it.

 private:
  timer_t timer_{};
};

class Executor : public Conformance {
 protected:
  static bool parks() {
    return eventually([] { return device().parked(); });
  }

  /// Runs ordered tasks, wide and narrow, and unordered ones on a device of the test's own.
  static void expect_to_work(const Device& own) {
    const Program tasks = compile_tasks(own);
    const Queue queue = own.make_queue({.capacity_tasks = 64});
    const Queue loose = own.make_queue({.ordered = false, .capacity_tasks = 64});
    const Buffer state = zeros(own, 96);
    const Buffer total = zeros(own);
    for (u64 value = 0; value < 300; ++value) {
      const Path path = value % 50 == 7 ? Path::launch : resident_on(own);
      const u64 blocks = 1 + value % 3;
      const Task stepped =
          queue.submit(tasks.kernel("advance"), {blocks, 96 / blocks, 0, path}, state, value);
      loose.submit(after(stepped), tasks.kernel("count"), {4, 2, 0, path}, total, 1);
    }
    loose.wait(kPatience);
    EXPECT_EQ(read_words(state), Words(96, after_steps(300)));
    EXPECT_EQ(read_word(total), 300u * 8);
  }
};
RINGLANE_TEST_ON(each_device(), Executor);

TEST_P(Executor, UsesUnderOnePercentOfACoreWhenIdle) {
  const Queue queue = ordered();
  queue.submit(kernel("nothing"), {.path = Path::launch});
  queue.submit(kernel("nothing"), {.path = resident_on(device())});
  queue.host([] {}).wait(kPatience);
  ASSERT_TRUE(parks());
  // Other kernels may still be being adapted at first.
  EXPECT_TRUE(eventually([] {
    const auto before = cpu_time_used();
    std::this_thread::sleep_for(1s);
    return cpu_time_used() - before < 10ms;
  }));
  EXPECT_TRUE(device().parked());
}

TEST_P(Executor, ParksAroundABlockedTaskAndWakesForIt) {
  for (const SignalHome home : {SignalHome::host, SignalHome::device}) {
    const Signal gate = device().make_signal({.home = home});
    const Buffer out = words();
    const Task task = ordered().submit(behind(gate), kernel("store"), {}, out, 1);
    ASSERT_TRUE(parks());
    gate.set(1);
    ASSERT_TRUE(eventually([&] { return task.done(); }));
    EXPECT_EQ(read_word(out), 1u);
  }
}

TEST_P(Executor, LosesNoSubmissionThatRacesWithParking) {
  const Kernel step = kernel("advance");
  const Queue queue = ordered();
  const Buffer state = words();
  const u64 rounds = sized(32, 2000);
  // The pause homes in on the moment of parking: it shrinks after each that was long enough.
  auto pause = 30'000us;
  auto change = 4096us;
  for (u64 round = 0; round < rounds; ++round) {
    const Task task = queue.submit(step, {.path = resident_on(device())}, state, round);
    // Polling, because a wait might wake the executor and so hide a lost wake-up.
    ASSERT_TRUE(eventually([&] { return task.done(); })) << device().dump();
    std::this_thread::sleep_for(pause);
    pause += device().parked() ? -change : change;
    change = std::max(change * 3 / 4, 100us);
  }
  EXPECT_EQ(read_word(state), after_steps(rounds));
}

TEST_P(Executor, LosesNoSubmissionThatRacesWithTheEndOfALease) {
  const Kernel count = kernel("count");
  const Queue in_order = ordered();
  const Queue any_order = unordered();
  const Buffer total = words();
  const u64 rounds = sized(400, 50'000);
  in_threads(2, [&](std::size_t thread) {
    std::mt19937 engine(thread);
    for (u64 round = 0; round < rounds; ++round) {
      std::this_thread::sleep_for(std::chrono::microseconds(engine() % 1100));
      const Launch launch{.grid = round % 2 == 0 ? 1 : 9, .path = resident_on(device())};
      (thread == 0 ? in_order : any_order).submit(count, launch, total, 1).wait(kPatience);
    }
  });
  EXPECT_EQ(read_word(total), 10 * rounds);
}

TEST_P(Executor, FinishesTasksThatOutlastALease) {
  constexpr unsigned kRounds = 300'000;
  const Queue queue = ordered();
  const Buffer state = words(8);
  queue.submit(kernel("churn"), {.grid = 4, .block = 2, .path = resident_on(device())}, state,
               kRounds);
  queue.submit(kernel("churn"), {.block = 8, .path = resident_on(device())}, state, kRounds);
  u64 value = 0;
  for (unsigned round = 0; round < 2 * kRounds; ++round) {
    value = (value ^ value >> 7) * 6364136223846793005 + 1;
  }
  queue.wait(kPatience);
  EXPECT_EQ(read_words(state), Words(8, value));
}

// Teams meet between their blocks only if the task has shared memory, and one team alone runs a
// stretch of one-block tasks. The host waits after bursts of every length, the last of them long.
TEST_P(Executor, KeepsOrderThroughBurstsAndBatchesOfChangingShapes) {
  RINGLANE_REQUIRE(resident_kernels);
  constexpr u64 kThreads = 64;
  constexpr u64 kMaxBlocks = 30;
  const Kernel blend = kernel("blend");
  const Queue queue = ordered();
  const std::array buffers{words(kMaxBlocks * kThreads), words(kMaxBlocks * kThreads)};
  std::array expected{Words(kMaxBlocks * kThreads), Words(kMaxBlocks * kThreads)};
  std::mt19937 random(7);
  u64 blocks = 1;
  u64 next_wait = 1;
  const u64 rounds = sized(6'000, 400'000);
  for (u64 round = 0; round < rounds; ++round) {
    if (random() % 6 == 0) {
      blocks = random() % 2 == 0 ? 1 : 1 + random() % kMaxBlocks;
    }
    const unsigned shared_bytes = round % 40 == 0 ? 256 : 0;
    const u64 n = blocks * kThreads;
    const u64 from = round % 2;
    const Task task = queue.submit(blend, {blocks, kThreads, shared_bytes, Path::resident},
                                   buffers[from], buffers[1 - from], n, round);
    for (u64 i = 0; i < n; ++i) {
      expected[1 - from][i] = expected[1 - from][i] * 31 + expected[from][n - 1 - i] + round;
    }
    if (round == next_wait && round < 2'000) {
      task.wait(kPatience);
      next_wait += 1 + round / 50;
    }
  }
  queue.wait(kPatience);
  EXPECT_EQ(read_words(buffers[0]), expected[0]);
  EXPECT_EQ(read_words(buffers[1]), expected[1]);
}

TEST_P(Executor, NeverParksWhenDedicated) {
  const Device own = open({.workers = 2, .dedicated = true});
  expect_to_work(own);
  std::this_thread::sleep_for(100ms);
  EXPECT_FALSE(own.parked());
}

TEST_P(Executor, WorksWithOneWorkerOrMany) {
  for (const std::uint32_t workers : {1, 5}) {
    const Device own = open({.workers = workers});
    EXPECT_EQ(own.workers(), workers);
    expect_to_work(own);
  }
}

TEST_P(Executor, WorksWhenRereadingPackets) { expect_to_work(open({.reread_packets = true})); }

TEST_P(Executor, IsUndisturbedByATimerSignal) {
  const Ticker ticker;
  const int ticks_before = Ticker::ticks;
  const Device own = open();
  expect_to_work(own);

  // A source that no cache can hold, so that the compiler runs.
  const u64 unique = Clock::now().time_since_epoch().count();
  const Program fresh = own.compile(answer_source(own, std::to_string(unique)));
  const Signal gate = own.make_signal();
  const Buffer out = zeros(own);
  const Task task = own.make_queue().submit(behind(gate), fresh.kernel("answer"), {}, out);
  const auto start = Clock::now();
  EXPECT_TRUE(throws([&] { task.wait(40ms); }, ErrorCode::timeout));
  EXPECT_TRUE(throws([&] { gate.wait(Comparison::equal, 1, 40ms); }, ErrorCode::timeout));
  EXPECT_TRUE(Clock::now() - start >= 80ms) << "a wait was cut short";
  gate.set(1);
  task.wait(kPatience);
  EXPECT_EQ(read_word(out), unique);
  EXPECT_GT(Ticker::ticks, ticks_before);
}

class Endurance : public Conformance {
 protected:
  /// Calls `round` many times, and expects memory to stop growing after the first quarter.
  static void expect_flat_memory(const Queue& queue, u64 rounds, std::int64_t slack_bytes,
                                 const std::function<void(u64)>& round) {
    std::int64_t warm_bytes = 0;
    for (u64 i = 0; i < rounds; ++i) {
      if (i == rounds / 4) {
        warm_bytes = resident_bytes();
      }
      round(i);
    }
    queue.wait(kPatience);
    if (!kSanitized) {
      EXPECT_LT(resident_bytes() - warm_bytes, slack_bytes);
    }
  }
};
RINGLANE_TEST_ON(each_path(), Endurance);

TEST_P(Endurance, MemoryStaysFlatOverManyTasks) {
  const Kernel count = kernel("count");
  const bool resident = GetParam().paths == Paths::resident;
  const u64 tasks = sized_if_resident(resident ? 500'000 : 10'000, 100'000'000);
  for (const bool in_order : {true, false}) {
    const Queue queue = device().make_queue({.ordered = in_order});
    const Buffer total = words();
    expect_flat_memory(queue, tasks, 8 << 20,
                       [&](u64 i) { queue.submit(count, shape(), total, i); });
    EXPECT_EQ(read_word(total), tasks * (tasks - 1) / 2);
  }
}

TEST_P(Endurance, BuffersAreFreedOnceTheirTasksEnd) {
  const Kernel store = kernel("store");
  const Queue queue = ordered();
  // Freeing may lag by some milliseconds: the slack is 64 rounds, and a leak would be 150.
  expect_flat_memory(queue, sized(200, 4000), 32 << 20, [&](u64 i) {
    queue.submit(store, shape(), words(1 << 16, Memory::host), i).wait(kPatience);
    std::this_thread::sleep_for(1ms);
  });
}

using Lifetimes = Conformance;
RINGLANE_TEST_ON(each_path(), Lifetimes);

TEST_P(Lifetimes, ABufferOutlivesItsHandleForItsTasks) {
  const Kernel blend = kernel("blend");
  const Signal gate = device().make_signal();
  const Queue queue = ordered();
  const Buffer out = words(64);
  queue.barrier(behind(gate));
  for (u64 value = 0; value < 20; ++value) {
    // Memory that was freed too early would be handed out here again, and overwritten.
    const Buffer in = words(64, value % 2 == 0 ? Memory::device : Memory::host);
    in.fill(value);
    queue.submit(blend, shape(2, 32), in, out, 64, 0);
  }
  gate.set(1);
  queue.wait(kPatience);
  EXPECT_EQ(read_words(out), Words(64, after_steps(20)));
}

TEST_P(Lifetimes, ProgramsSignalsGraphsAndQueuesMayGoBeforeTheirTasksRun) {
  const Signal gate = device().make_signal();
  const Buffer state = words();
  Task last;
  {
    const Kernel step = compile_tasks(device()).kernel("advance");
    const Signal relay = device().make_signal({.home = SignalHome::device});
    const Queue first = ordered();
    const Queue second = unordered();
    first.submit(behind(gate), step, shape(), state, 1);
    first.submit({.updates = {relay.setting(1)}}, step, shape(), state, 2);
    Graph graph = device().make_graph();
    graph.add(step, shape(), state, 3);
    last = second.submit(graph, behind(relay));
  }
  EXPECT_TRUE(stays_blocked(last));
  gate.set(1);
  last.wait(kPatience);
  EXPECT_EQ(read_word(state), after_steps(4));
}

TEST_P(Lifetimes, WhatCameFromADeviceKeepsItOpen) {
  Device own = open();
  const Kernel store = compile_tasks(own).kernel("store");
  const Buffer out = zeros(own);
  const Queue queue = own.make_queue();
  own = {};
  queue.submit(store, shape(), out, 9).wait(kPatience);
  EXPECT_EQ(read_word(out), 9u);
}

TEST_P(Lifetimes, ClosingADeviceCancelsItsBlockedTasks) {
  std::vector<Task> blocked;
  Task finished;
  const auto ran = std::make_shared<std::atomic<bool>>(false);
  {
    const Device own = open();
    const Kernel nothing = compile_tasks(own).kernel("nothing");
    const Signal never = own.make_signal();
    const Queue queue = own.make_queue();
    const Queue loose = own.make_queue({.ordered = false});
    finished = queue.submit(nothing, shape());
    finished.wait(kPatience);
    Graph graph = own.make_graph();
    graph.add_edge(graph.add_wait(never.at_least(1)), graph.add(nothing, shape()));
    blocked = {queue.submit(behind(never), nothing, shape()), queue.submit(nothing, shape()),
               loose.host([ran] { *ran = true; }, behind(never)), loose.submit(graph)};
    blocked.push_back(unordered().barrier(after(blocked[0])));
    EXPECT_TRUE(stays_blocked(blocked[0]));
  }
  finished.wait(0ns);
  for (const Task& task : blocked) {
    EXPECT_TRUE(fails(task, ErrorCode::cancelled));
  }
  EXPECT_FALSE(*ran);
}

TEST_P(Lifetimes, ClosingABusyDeviceEndsEveryTask) {
  std::vector<Task> tasks(500);
  {
    const Device own = open();
    const Kernel churn = compile_tasks(own).kernel("churn");
    const Queue queue = own.make_queue();
    const Buffer state = zeros(own, 8);
    for (Task& task : tasks) {
      task = queue.submit(churn, shape(2, 4), state, 2000);
    }
  }
  for (const Task& task : tasks) {
    ASSERT_TRUE(task.done());
  }
}

TEST_P(Lifetimes, ABusyDeviceLetsGoOfTheSignalsOfCancelledTasks) {
  const Queue queue = unordered();
  const Signal baton = device().make_signal();
  u64 laps = 1;
  queue.host([] {}, {.waits = {baton.at_least(laps)}});
  std::weak_ptr<u64> watcher;
  {
    const auto word = std::make_shared<u64>(0);
    watcher = word;
    const Signal never = device().watch(device().wrap(word.get(), sizeof(u64), word));
    EXPECT_TRUE(queue.host([] {}, {.waits = {never.at_least(1)}}).cancel());
    EXPECT_TRUE(queue.host([] {}, {.waits = {never.equal(1)}}).cancel());
  }
  // Each task is submitted before the last may end, so the device is never without one.
  EXPECT_TRUE(eventually([&] {
    queue.host([] {}, {.waits = {baton.at_least(++laps)}});
    baton.add(1);
    return watcher.expired();
  }));
  baton.add(1);
}

TEST_P(Lifetimes, AHostTaskMayHoldTheLastHandle) {
  const Signal gate = device().make_signal();
  auto witness = std::make_shared<int>();
  const std::weak_ptr<int> watcher = witness;
  Task task;
  {
    const Device own = open();
    task = own.make_queue().host([own, witness = std::move(witness)] {},
                                 after(ordered().barrier(behind(gate))));
  }
  gate.set(1);
  task.wait(kPatience);
  task = {};
  EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
}

}  // namespace
}  // namespace ringlane::test
