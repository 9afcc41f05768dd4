// Signals, and the tasks that running kernels submit.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <thread>

#include "embedded/device_api_cu.hpp"
#include "support/child.hpp"
#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

constexpr std::array kHomes{SignalHome::host, SignalHome::device};
constexpr u64 kHuge = u64{1} << 63;

/// A comparison with 10, a value that fails it, and one that meets it.
struct Crossing {
  Comparison comparison;
  u64 unmet;
  u64 met;
};
constexpr std::array<Crossing, 5> kCrossings{{{Comparison::at_least, 9, 10},
                                              {Comparison::at_least, 0, kHuge},
                                              {Comparison::equal, 11, 10},
                                              {Comparison::not_equal, 10, 3},
                                              {Comparison::less, kHuge, 9}}};

class SignalFixture : public Conformance {
 protected:
  /// Calls `test` with a new signal of each home.
  static void in_each_home(const std::function<void(const Signal&)>& test) {
    for (const SignalHome home : kHomes) {
      SCOPED_TRACE(home == SignalHome::host ? "at home on the host" : "at home on the device");
      test(device().make_signal({.name = "level", .home = home}));
    }
  }
};

using HostSignals = SignalFixture;
RINGLANE_TEST_ON(each_device(), HostSignals);

TEST_P(HostSignals, AreSetAndAddedTo) {
  for (const SignalHome home : kHomes) {
    const Signal signal = device().make_signal({.initial = 7, .home = home});
    EXPECT_EQ(signal.value(), 7u);
    signal.add(-8);
    EXPECT_EQ(signal.value(), ~u64{0});
    signal.set(kHuge);
    signal.add(2);
    EXPECT_EQ(signal.value(), kHuge + 2);
  }
}

TEST_P(HostSignals, WakeTheHostOnEachComparison) {
  in_each_home([](const Signal& signal) {
    for (const Crossing& crossing : kCrossings) {
      signal.set(crossing.unmet);
      const std::jthread setter([&] {
        std::this_thread::sleep_for(2ms);
        signal.set(crossing.met);
      });
      EXPECT_EQ(signal.wait(crossing.comparison, 10, kPatience), crossing.met);
    }
  });
}

TEST_P(HostSignals, ATimeoutSaysWhatWasAwaitedAndSeen) {
  in_each_home([](const Signal& signal) {
    signal.set(4242);
    EXPECT_TRUE(throws([&] { signal.wait(Comparison::at_least, 7777, 2ms); }, ErrorCode::timeout,
                       {"level", "7777", "4242"}));
    EXPECT_EQ(signal.wait(Comparison::less, 7777, 0ns), 4242u);
  });
}

TEST_P(HostSignals, WakeEveryWaiter) {
  in_each_home([](const Signal& signal) {
    in_threads(6, [&](std::size_t thread) {
      signal.add(1);
      EXPECT_EQ(signal.wait(Comparison::at_least, 6, kPatience), 6u) << thread;
    });
  });
}

TEST_P(HostSignals, SharedOnesArePrivateToTheUserAndLastUntilRemoved) {
  const std::string name = "conformance-" + std::to_string(getpid());
  device().open_shared_signal(name).set(5);
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm")) {
    if (entry.path().string().ends_with(name)) {
      ++files;
      EXPECT_EQ(static_cast<int>(entry.status().permissions()), 0600);
    }
  }
  EXPECT_EQ(files, 1);
  EXPECT_EQ(device().open_shared_signal(name).value(), 5u);
  Device::remove_shared_signal(name);
  EXPECT_EQ(device().open_shared_signal(name).value(), 0u);
  Device::remove_shared_signal(name);
  EXPECT_REFUSED(device().open_shared_signal(""));
  EXPECT_REFUSED(device().open_shared_signal("in/a/folder"));
}

TEST_P(HostSignals, OnlyAWholeAlignedWordCanBeWatched) {
  const Buffer buffer = words(2, Memory::host);
  EXPECT_REFUSED(device().watch(buffer.view(0, 4)));
  EXPECT_REFUSED(device().watch(buffer.view(4, 8)));
}

using TaskSignals = SignalFixture;
RINGLANE_TEST_ON(each_path(), TaskSignals);

TEST_P(TaskSignals, HoldATaskOnEachComparison) {
  in_each_home([&](const Signal& signal) {
    const Queue queue = ordered();
    const Buffer total = words();
    const std::array conditions{signal.at_least(10), signal.at_least(10), signal.equal(10),
                                signal.not_equal(10), signal.less(10)};
    for (std::size_t i = 0; i < conditions.size(); ++i) {
      signal.set(kCrossings[i].unmet);
      const Task task =
          queue.submit({.waits = {conditions[i]}}, kernel("count"), shape(), total, 1);
      EXPECT_TRUE(stays_blocked(task)) << i;
      signal.set(kCrossings[i].met);
      task.wait(kPatience);
    }
    EXPECT_EQ(read_word(total), conditions.size());
  });
}

TEST_P(TaskSignals, ATaskWaitsForAllOfItsConditions) {
  std::vector<Signal> signals;
  TaskOptions options;
  for (int i = 0; i < 12; ++i) {
    signals.push_back(device().make_signal({.home = kHomes[i % 2]}));
    options.waits.push_back(signals.back().at_least(1));
  }
  const Task task = unordered().submit(options, kernel("nothing"), shape());
  for (int i = 0; i < 12; ++i) {
    signals[i].set(i == 7 ? 0 : 1);
  }
  EXPECT_TRUE(stays_blocked(task));
  signals[7].set(1);
  task.wait(kPatience);
}

TEST_P(TaskSignals, AnUpdateReleasesWhatTheTaskWrote) {
  in_each_home([&](const Signal& signal) {
    const Kernel store = kernel("store");
    const Queue queue = ordered();
    const Buffer out = words(64, Memory::host);
    for (u64 round = 1; round <= sized(100, 20'000); ++round) {
      const Update update = round % 2 == 0 ? signal.setting(round) : signal.adding(1);
      queue.submit({.updates = {update}}, store, shape(2, 32), out, round);
      ASSERT_EQ(signal.wait(Comparison::at_least, round, kPatience), round);
      ASSERT_EQ(out.host_span<u64>()[round % 64], round);
    }
    queue.wait(kPatience);
  });
}

TEST_P(TaskSignals, ATaskMakesUpTo32Updates) {
  const Signal total = device().make_signal();
  const Queue queue = ordered();
  TaskOptions options{.updates = std::vector(33, total.adding(1))};
  EXPECT_REFUSED(queue.submit(options, kernel("nothing"), shape()), "32 signals");
  options.updates.pop_back();
  queue.submit(options, kernel("nothing"), shape()).wait(kPatience);
  EXPECT_EQ(total.wait(Comparison::at_least, 32, kPatience), 32u);
}

TEST_P(TaskSignals, NoAdditionIsLostBetweenHostAndTasks) {
  in_each_home([&](const Signal& signal) {
    const Kernel nothing = kernel("nothing");
    const Queue queue = unordered();
    const u64 rounds = sized(300, 20'000);
    in_threads(2, [&](std::size_t thread) {
      for (u64 round = 0; round < rounds; ++round) {
        if (thread == 0) {
          signal.add(1000);
        } else {
          queue.submit({.updates = {signal.adding(3), signal.adding(-2)}}, nothing, shape());
        }
      }
    });
    queue.wait(kPatience);
    EXPECT_EQ(signal.wait(Comparison::equal, 1001 * rounds, kPatience), 1001 * rounds);
  });
}

TEST_P(TaskSignals, TwoQueuesTakeTurns) {
  in_each_home([&](const Signal& turn) {
    const Kernel step = kernel("advance");
    const Buffer state = words();
    const std::array queues{ordered(), ordered()};
    const u64 turns = sized(200, 20'000);
    for (u64 value = 0; value < turns; ++value) {
      queues[value % 2].submit({.waits = {turn.equal(value)}, .updates = {turn.adding(1)}}, step,
                               shape(), state, value);
    }
    turn.wait(Comparison::equal, turns, kPatience);
    EXPECT_EQ(read_word(state), after_steps(turns));
  });
}

TEST_P(TaskSignals, ThousandsOfWaitersOnOneQueueHoldNoWorkerAndNoSlot) {
  in_each_home([&](const Signal& gate) {
    const Kernel count = kernel("count");
    const Queue queue = device().make_queue({.ordered = false, .capacity_tasks = 256});
    const Buffer total = words();
    const u64 waiters = sized(5000, 100'000);
    for (u64 i = 0; i < waiters; ++i) {
      queue.submit(behind(gate), count, shape(), total, 1);
    }
    queue.submit({.updates = {gate.setting(1)}}, kernel("store"), shape(), total, 1'000'000);
    queue.wait(kPatience);
    EXPECT_EQ(read_word(total), 1'000'000 + waiters);
  });
}

TEST_P(TaskSignals, WaitersOnManyQueuesAreFreedLastToFirst) {
  in_each_home([&](const Signal& turn) {
    const Kernel step = kernel("advance");
    const Buffer state = words();
    std::vector<Queue> queues(sized(200, 500));
    for (u64 value = queues.size(); value-- > 0;) {
      queues[value] = device().make_queue({.capacity_tasks = 64});
      queues[value].submit({.waits = {turn.at_least(value)}, .updates = {turn.adding(1)}}, step,
                           shape(), state, value);
    }
    queues.back().wait(kPatience);
    EXPECT_EQ(read_word(state), after_steps(queues.size()));
  });
}

TEST_P(TaskSignals, AWaitTimeoutFailsOnlyItsTask) {
  in_each_home([&](const Signal& signal) {
    signal.set(4242);
    const Queue queue = unordered();
    const Buffer total = words();
    const Task late = queue.submit({.waits = {signal.at_least(7777)}, .wait_timeout = 3ms},
                                   kernel("count"), shape(), total, 1);
    const Task patient = queue.submit({.waits = {signal.at_least(7777)}, .wait_timeout = kPatience},
                                      kernel("count"), shape(), total, 10);
    ASSERT_TRUE(eventually([&] { return late.done(); }));
    EXPECT_TRUE(fails(late, ErrorCode::timeout, {"level", "7777", "4242"}));
    signal.set(7777);
    patient.wait(kPatience);
    EXPECT_EQ(read_word(total), 10u);
  });
}

TEST_P(TaskSignals, AWatchedWordWakesEvenAParkedDevice) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    if (memory == Memory::device && !device().capabilities().shared_addresses) {
      continue;
    }
    const Buffer word = words(2, memory).view(8, 8);
    const Signal watched = device().watch(word);
    const Buffer out = words();
    const Task task =
        ordered().submit({.waits = {watched.equal(5)}}, kernel("store"), shape(), out, 1);
    std::this_thread::sleep_for(50ms);
    EXPECT_FALSE(task.done());
    // Nothing tells the runtime of either write.
    if (memory == Memory::host || device().capabilities().host_memory) {
      std::atomic_ref(*static_cast<u64*>(word.data())).store(5, std::memory_order_release);
    } else {
      word.fill(u64{5});
    }
    ASSERT_TRUE(eventually([&] { return task.done(); }));
    EXPECT_EQ(read_word(out), 1u);
    EXPECT_EQ(watched.wait(Comparison::at_least, 1, kPatience), 5u);
  }
}

TEST_P(TaskSignals, AreSharedWithAnotherProcess) {
  std::string name = "conformance-echo-" + std::to_string(getpid());
  const Signal signal = device().open_shared_signal(name);
  const Queue queue = ordered();
  const Buffer state = words();
  for (u64 round = 0; round < kEchoRounds; ++round) {
    queue.submit({.waits = {signal.equal(2 * round)}, .updates = {signal.adding(1)}},
                 kernel("advance"), shape(), state, round);
  }

  std::string self = "/proc/self/exe";
  std::string flag(kEchoFlag);
  const std::array<char*, 4> arguments{self.data(), flag.data(), name.data(), nullptr};
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, self.c_str(), nullptr, nullptr, arguments.data(), environ) == 0) {
    waitpid(child, &status, 0);  // Each of the child's waits has a timeout.
  }
  Device::remove_shared_signal(name);
  ASSERT_EQ(status, 0);
  queue.wait(kPatience);
  EXPECT_EQ(signal.value(), 2 * kEchoRounds);
  EXPECT_EQ(read_word(state), after_steps(kEchoRounds));
}

class KernelSignals : public SignalFixture {
  void SetUp() override { RINGLANE_REQUIRE(device_side_waits); }
};
RINGLANE_TEST_ON(each_path(), KernelSignals);

TEST_P(KernelSignals, AreReadAndAddedToByEveryThread) {
  in_each_home([&](const Signal& signal) {
    const Queue queue = ordered();
    const Buffer out = words();
    signal.set(kHuge);
    queue.submit(api_kernel("read_signal"), shape(), signal, out);
    queue.submit(api_kernel("add_from_each_thread"), shape(50, 100), signal, 3);
    queue.submit(api_kernel("add_from_each_thread"), shape(1, 33), signal, -1);
    queue.wait(kPatience);
    EXPECT_EQ(read_word(out), kHuge);
    EXPECT_EQ(signal.wait(Comparison::equal, kHuge + 14'967, kPatience), kHuge + 14'967);
  });
}

TEST_P(KernelSignals, AWaitMeetsEachComparisonOrTimesOut) {
  in_each_home([&](const Signal& signal) {
    const Buffer met = words();
    for (const auto& [value, bits] :
         {std::pair<u64, u64>{9, 0b1100}, {10, 0b0011}, {kHuge, 0b0101}}) {
      signal.set(value);
      ordered().submit(api_kernel("compare"), shape(), signal, 10, 200'000, met).wait(kPatience);
      EXPECT_EQ(read_word(met), bits) << value;
    }
  });
}

TEST_P(KernelSignals, AKernelAndTheHostTakeTurns) {
  in_each_home([&](const Signal& signal) {
    const u64 rounds = sized(40, 10'000);
    const Task task = ordered().submit(api_kernel("echo"), shape(), signal, rounds);
    for (u64 round = 1; round <= rounds; ++round) {
      signal.add(1);
      ASSERT_EQ(signal.wait(Comparison::at_least, 2 * round, kPatience), 2 * round);
    }
    task.wait(kPatience);
  });
}

TEST_P(KernelSignals, AWaitingKernelSeesAProducerThatIsSubmittedLater) {
  const Device own = open({.workers = 2});
  const Program api =
      own.compile(embedded::device_api_cu(), {.compiler_options = {"--fmad=false"}});
  for (const SignalHome home : kHomes) {
    const Signal started = own.make_signal();
    const Signal ready = own.make_signal({.home = home});
    const Buffer word = zeros(own);
    const Buffer out = zeros(own);
    const Task consumer =
        own.make_queue().submit(api.kernel("consume"), shape(), started, ready, word, out);
    started.wait(Comparison::equal, 1, kPatience);
    EXPECT_TRUE(stays_blocked(consumer));
    const Task producer = own.make_queue().submit(api.kernel("publish"), shape(), word, 77, ready);
    consumer.wait(kPatience);
    producer.wait(kPatience);
    EXPECT_EQ(read_word(out), 77u);
  }
}

TEST_P(KernelSignals, AKernelFreesAWaitingTask) {
  in_each_home([&](const Signal& ready) {
    const Buffer state = words();
    const Task waiter = ordered().submit(behind(ready), kernel("advance"), shape(), state, 1);
    EXPECT_TRUE(stays_blocked(waiter));
    ordered().submit(api_kernel("publish"), shape(), state, 2, ready).wait(kPatience);
    waiter.wait(kPatience);
    EXPECT_EQ(read_word(state), 63u);
  });
}

class DeviceSideEnqueue : public Conformance {
  void SetUp() override { RINGLANE_REQUIRE(device_side_enqueue); }
};
RINGLANE_TEST_ON(each_path(), DeviceSideEnqueue);

TEST_P(DeviceSideEnqueue, ATaskEndsOnlyWhenAllItsDescendantsHave) {
  const Kernel sum_range = api_kernel("sum_range");
  const Queue queue = ordered();
  const Queue children = unordered();
  for (const Queue* given : {&queue, &children}) {
    const Buffer sum = words();
    const Task root = queue.submit(sum_range, shape(), *given, sum_range, 0, 1000, sum);
    const Task next = queue.submit(kernel("advance"), shape(), sum, 1);
    next.wait(kPatience);
    EXPECT_TRUE(root.done());
    EXPECT_EQ(read_word(sum), 499'500u * 31 + 1);
  }
}

TEST_P(DeviceSideEnqueue, ChildrenTakeAnyValidLaunch) {
  const Queue queue = ordered();
  const auto spawn = [&](unsigned grid, unsigned block) {
    const Buffer results = words(2);
    queue
        .submit(api_kernel("spawn"), shape(2, 20), queue, api_kernel("sum_threads"), grid, block,
                results, results.view(8, 8))
        .wait(kPatience);
    return read_words(results);
  };
  EXPECT_EQ(spawn(1, 32), (Words{40 * 528, 40}));
  EXPECT_EQ(spawn(3, 50), (Words{40 * 3 * 1275, 40}));
  EXPECT_EQ(spawn(0, 32), (Words{0, 0}));
  EXPECT_EQ(spawn(1, 1025), (Words{0, 0}));
}

TEST_P(DeviceSideEnqueue, KeepsNoKernelFromThoseThatWaitForIt) {
  const Kernel child = api_kernel("sum_threads");
  const Buffer results = words(2);
  const std::array queues{ordered(), ordered(), ordered()};
  const auto spawn = [&] {
    return queues[1].submit(api_kernel("spawn"), {.path = Path::launch}, queues[1], child, 1, 32,
                            results, results.view(8, 8));
  };
  spawn().wait(kPatience);

  const Signal started = device().make_signal({.home = SignalHome::device});
  const Signal gate = device().make_signal({.home = SignalHome::device});
  const u64 blocks = device().capabilities().host_memory ? 1 : device().info().compute_units;
  const Task waiters = queues[0].submit(api_kernel("occupy"), {blocks, 32}, started, gate);
  started.wait(Comparison::at_least, blocks, kPatience);
  const Task parent = spawn();
  std::this_thread::sleep_for(10ms);
  // The waiters give up after 10 s.
  queues[2].submit(api_kernel("add_from_each_thread"), {}, gate, 1).wait(8s);
  waiters.wait(kPatience);
  parent.wait(kPatience);
  EXPECT_EQ(read_words(results), (Words{2 * 528, 2}));
}

TEST_P(DeviceSideEnqueue, AFullQueueSaysNo) {
  const Queue queue = device().make_queue({.capacity_tasks = 64});
  const Signal started = device().make_signal();
  const Signal gate = device().make_signal({.home = SignalHome::device});
  const Buffer accepted = words();
  queue
      .submit(api_kernel("flood"), shape(), queue, api_kernel("occupy"), 100, started, gate,
              accepted)
      .wait(kPatience);
  EXPECT_EQ(read_word(accepted), 64u);
  EXPECT_EQ(started.wait(Comparison::at_least, 64, kPatience), 64u);
}

}  // namespace
}  // namespace ringlane::test
