// Dependencies between tasks of every kind, priorities, cancelling, and failure.
#include <array>
#include <memory>
#include <stdexcept>
#include <thread>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

using Dependencies = Conformance;
RINGLANE_TEST_ON(each_path(), Dependencies);

TEST_P(Dependencies, ABlockedTaskHoldsUpOnlyAnOrderedQueue) {
  const Signal gate = device().make_signal();
  const Queue in_order = ordered();
  const Queue any_order = unordered();
  in_order.submit(behind(gate), kernel("nothing"), shape());
  const Task held = any_order.submit(behind(gate), kernel("nothing"), shape());
  const Task next = in_order.submit(kernel("nothing"), shape());
  any_order.submit(kernel("nothing"), shape()).wait(kPatience);
  EXPECT_TRUE(stays_blocked(next));
  EXPECT_FALSE(held.done());
  gate.set(1);
  next.wait(kPatience);
  held.wait(kPatience);
}

TEST_P(Dependencies, AChainCrossesQueues) {
  const Kernel step = kernel("advance");
  const std::array queues{ordered(), unordered(), device().make_queue({.capacity_tasks = 64})};
  const Buffer state = words(6);
  const u64 steps = sized(1000, 100'000);
  Task last;
  for (u64 value = 0; value < steps; ++value) {
    const u64 blocks = 1 + value % 2;
    last = queues[value * value / 3 % 3].submit(after(last), step, shape(blocks, 6 / blocks), state,
                                                value);
  }
  last.wait(kPatience);
  EXPECT_EQ(read_words(state), Words(6, after_steps(steps)));
}

TEST_P(Dependencies, ATaskWaitsForAnyNumberOfOthers) {
  const Kernel count = kernel("count");
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Buffer total = words();
  TaskOptions join;
  for (int i = 0; i < 500; ++i) {
    join.after.push_back(
        queue.submit(i == 250 ? behind(gate) : TaskOptions{}, count, shape(), total, 1));
  }
  join.after.push_back(join.after.front());
  join.after.emplace_back();
  const Task joined = ordered().submit(join, kernel("advance"), shape(), total, 0);
  EXPECT_TRUE(stays_blocked(joined));
  gate.set(1);
  joined.wait(kPatience);
  EXPECT_EQ(read_word(total), 500u * 31);
}

TEST_P(Dependencies, SoFarCoversEarlierWorkAndNoLater) {
  for (const bool in_order : {true, false}) {
    const Signal gate = device().make_signal();
    const Queue queue = device().make_queue({.ordered = in_order});
    const Buffer total = words();
    queue.so_far().wait(kPatience);
    queue.submit(behind(gate), kernel("count"), shape(), total, 1);
    queue.submit(kernel("count"), shape(), total, 2);
    const Task joined =
        ordered().submit(after(queue.so_far()), kernel("advance"), shape(), total, 0);
    queue.barrier({.waits = {gate.at_least(2)}});
    EXPECT_TRUE(stays_blocked(joined));
    gate.set(1);
    joined.wait(kPatience);
    EXPECT_EQ(read_word(total), 3u * 31);
    gate.set(2);
    queue.wait(kPatience);
  }
}

TEST_P(Dependencies, BarriersWaitForAllOrForAny) {
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Task first = queue.submit(behind(gate), kernel("nothing"), shape());
  const Task second = queue.submit({.waits = {gate.at_least(2)}}, kernel("nothing"), shape());
  const Task all = queue.barrier({.after = {first, second}});
  const Task any = ordered().barrier_any({second, first});
  EXPECT_TRUE(stays_blocked(any));
  gate.set(1);
  any.wait(kPatience);
  EXPECT_TRUE(stays_blocked(all));
  gate.set(2);
  all.wait(kPatience);
}

TEST_P(Dependencies, CopiesFillsAndHostFunctionsTakeTheirTurn) {
  const Queue queue = ordered();
  const Buffer on_device = words(8);
  const Buffer on_host = words(8, Memory::host);
  u64 expected = 5;
  queue.fill(on_device, expected);
  for (u64 round = 0; round < sized(50, 5000); ++round) {
    queue.submit(kernel("advance"), shape(2, 4), on_device, round);
    queue.copy(on_host, on_device);
    queue.host([on_host] { on_host.fill(~on_host.host_span<u64>()[7]); });
    queue.copy(on_device, on_host);
    expected = ~(expected * 31 + round);
  }
  queue.wait(kPatience);
  EXPECT_EQ(read_words(on_device), Words(8, expected));
}

TEST_P(Dependencies, AHostFunctionMayBeMoveOnlyAndSubmitMore) {
  const Queue queue = unordered();
  const Buffer out = words();
  const Kernel store = kernel("store");
  Task inner;
  queue
      .host([&, value = std::make_unique<u64>(8)] {
        inner = queue.submit(store, shape(), out, *value);
      })
      .wait(kPatience);
  inner.wait(kPatience);
  EXPECT_EQ(read_word(out), 8u);
}

TEST_P(Dependencies, CallbacksRunOnceWithTheOutcome) {
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Buffer out = words(1, Memory::host);
  const Signal outcomes = device().make_signal();
  const auto note = [=](const std::exception_ptr& failure) {
    outcomes.add(failure ? 1000 : static_cast<std::int64_t>(out.host_span<u64>()[0]));
  };
  const Task good = queue.submit(behind(gate), kernel("store"), shape(), out, 1);
  good.on_completion([](const std::exception_ptr&) { throw std::runtime_error("dropped"); });
  good.on_completion(note);
  queue.host(thrower("no luck"), behind(gate)).on_completion(note);
  EXPECT_TRUE(stays_blocked(good));
  EXPECT_EQ(outcomes.value(), 0u);
  gate.set(1);
  EXPECT_EQ(outcomes.wait(Comparison::at_least, 1001, kPatience), 1001u);
  good.on_completion(note);
  EXPECT_EQ(outcomes.wait(Comparison::at_least, 1002, kPatience), 1002u);
}

TEST_P(Dependencies, DataflowOrdersOnlyWhatOverlaps) {
  const Kernel blend = kernel("blend");
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Buffer data = words(4);
  const Buffer out = words(3);
  const auto at = [](const Buffer& buffer, std::size_t i) { return buffer.view(8 * i, 8); };
  queue.submit(behind(gate), kernel("store"), shape(1, 2), writes(data.view(0, 16)), 7);
  const Task slow_reader = queue.submit({.waits = {gate.at_least(2)}}, blend, shape(),
                                        reads(at(data, 1)), writes(at(out, 0)), 1, 0);
  const Task reader = queue.submit(blend, shape(), reads(at(data, 1)), writes(at(out, 1)), 1, 0);
  const Task writer = ordered().fill(at(data, 1), u64{9}, {.writes = {at(data, 1)}});
  queue.submit(blend, shape(), reads(at(data, 2)), writes(at(out, 2)), 1, 3).wait(kPatience);
  EXPECT_TRUE(stays_blocked(reader));
  gate.set(1);
  reader.wait(kPatience);
  EXPECT_TRUE(stays_blocked(writer));
  gate.set(2);
  writer.wait(kPatience);
  EXPECT_TRUE(slow_reader.done());
  EXPECT_EQ(read_words(data), (Words{7, 9, 0, 0}));
  EXPECT_EQ(read_words(out), (Words{7, 7, 3}));
}

TEST_P(Dependencies, OneKernelRunsOnTwoDevicesInTurn) {
  const Device other = Device::open("cpu");
  const Kernel other_step = compile_tasks(other).kernel("advance");
  const Kernel step = Kernel::combine({kernel("advance"), other_step});
  const Queue here = ordered();
  const Queue there = other.make_queue({.ordered = false});
  const Buffer mine = words(4);
  const Buffer theirs = zeros(other, 4);
  Task last;
  for (u64 value = 0; value < 40; value += 2) {
    here.submit(after(last), step, shape(2, 2), mine, value);
    last = there.submit(after(here.copy(theirs, mine)), step, shape(1, 4), theirs, value + 1);
    last = there.copy(mine, theirs, after(last));
  }
  last.wait(kPatience);
  EXPECT_EQ(read_words(mine), Words(4, after_steps(40)));
  EXPECT_EQ(step.info().name, "advance");
  EXPECT_REFUSED(Kernel::combine({kernel("advance"), kernel("store")}));
  EXPECT_REFUSED(here.submit(other_step, shape(), mine, 0), "advance");
}

TEST_P(Dependencies, ASignalOrdersTasksOfTwoDevices) {
  const Device other = Device::open("cpu");
  const Queue here = ordered();
  const Queue there = other.make_queue();
  for (const SignalHome home : {SignalHome::host, SignalHome::device}) {
    const Signal turn = device().make_signal({.home = home});
    const Buffer state = words(1, Memory::host);
    for (u64 value = 0; value < 20; value += 2) {
      here.submit({.waits = {turn.equal(value)}, .updates = {turn.adding(1)}}, kernel("advance"),
                  shape(), state, value);
      there.host([=] { state.fill(read_word(state) * 31 + value + 1); },
                 {.waits = {turn.equal(value + 1)}, .updates = {turn.adding(1)}});
    }
    there.wait(kPatience);
    EXPECT_EQ(read_word(state), after_steps(20));
  }
}

/// The only worker is kept busy, so tasks wait to start until release().
class BusyWorker : public Conformance {
 protected:
  void SetUp() override {
    if (device().info().backend != "cpu") {
      GTEST_SKIP() << "only the CPU's queues share workers";
    }
    // A host node keeps its worker. A kernel that waited would soon bring a second one.
    Graph graph = own_.make_graph();
    graph.add_host([this] {
      turn_.set(1);
      turn_.wait(Comparison::equal, 2, kPatience);
    });
    busy_.submit(graph);
    turn_.wait(Comparison::equal, 1, kPatience);
  }

  void release() const {
    turn_.set(2);
    busy_.wait(kPatience);
  }

  const Device own_ = open({.workers = 1});
  const Program tasks_ = compile_tasks(own_);
  const Buffer next_ = zeros(own_, 1, Memory::host);
  const Buffer tickets_ = zeros(own_, 30, Memory::host);
  const Signal turn_ = own_.make_signal();
  const Queue busy_ = own_.make_queue();
};
RINGLANE_TEST_ON(each_device(), BusyWorker);

TEST_P(BusyWorker, HigherPrioritiesOvertake) {
  std::vector<Queue> queues;
  for (const Priority priority : {Priority::low, Priority::normal, Priority::high}) {
    queues.push_back(own_.make_queue({.priority = priority}));
  }
  Words expected;
  for (u64 i = 0; i < 30; ++i) {
    queues[i / 10].submit(tasks_.kernel("take_ticket"), {.path = Path::resident}, next_,
                          tickets_.view(8 * i, 8));
    expected.push_back(20 - i / 10 * 10 + i % 10);
  }
  release();
  for (const Queue& queue : queues) {
    queue.wait(kPatience);
  }
  EXPECT_EQ(read_words(tickets_), expected);
}

TEST_P(BusyWorker, ATaskThatWaitsForAWorkerCanBeCancelled) {
  const Kernel count = tasks_.kernel("count");
  const Queue queue = own_.make_queue({.ordered = false});
  const Task kept = queue.submit(count, {.path = Path::resident}, next_, 1);
  const Task dropped = queue.submit(count, {.path = Path::resident}, next_, 10);
  EXPECT_TRUE(dropped.cancel());
  release();
  EXPECT_TRUE(fails(dropped, ErrorCode::cancelled));
  kept.wait(kPatience);
  EXPECT_EQ(read_word(next_), 1u);
}

using Failures = Conformance;
RINGLANE_TEST_ON(each_path(), Failures);

TEST_P(Failures, CancellingATaskCancelsItsDependantsAlone) {
  const Signal gate = device().make_signal();
  const Queue queue = ordered();
  const Buffer total = words();
  const Task earlier = queue.submit(behind(gate), kernel("count"), shape(), total, 1);
  const Task target = queue.submit(kernel("count"), shape(), total, 10);
  const Task next = queue.submit(kernel("count"), shape(), total, 100);
  const Task dependant = unordered().submit(after(target), kernel("count"), shape(), total, 1000);
  EXPECT_TRUE(target.cancel());
  gate.set(1);
  earlier.wait(kPatience);
  for (const Task& task : {next, target, dependant}) {
    EXPECT_TRUE(fails(task, ErrorCode::cancelled));
  }
  EXPECT_EQ(read_word(total), 1u);
}

TEST_P(Failures, ATaskThatWouldWaitForeverCanBeCancelled) {
  const Signal never = device().make_signal();
  const Buffer total = words();
  for (const bool in_order : {true, false}) {
    const Queue queue = device().make_queue({.ordered = in_order});
    const Task task = queue.submit(behind(never), kernel("count"), shape(), total, 10);
    EXPECT_TRUE(stays_blocked(task));
    EXPECT_TRUE(task.cancel());
    EXPECT_TRUE(fails(task, ErrorCode::cancelled));
    queue.submit(kernel("count"), shape(), total, 1).wait(kPatience);
  }
  EXPECT_EQ(read_word(total), 2u);
}

TEST_P(Failures, ATaskThatHasStartedCannotBeCancelled) {
  const Queue queue = ordered();
  const Signal started = device().make_signal();
  const Signal gate = device().make_signal();
  const Task on_host = queue.host([=] {
    started.set(1);
    gate.wait(Comparison::equal, 1, kPatience);
  });
  started.wait(Comparison::equal, 1, kPatience);
  EXPECT_FALSE(on_host.cancel());
  gate.set(1);
  on_host.wait(kPatience);

  const Task ended = queue.submit(kernel("nothing"), shape());
  ended.wait(kPatience);
  EXPECT_FALSE(ended.cancel());
  ended.wait(0ns);
}

TEST_P(Failures, CancelTellsTheTruthInARace) {
  const Kernel count = kernel("count");
  const Queue queue = unordered();
  const Buffer counters = words(sized(200, 20'000));
  Words expected;
  for (u64 i = 0; i < counters.size_bytes() / 8; ++i) {
    const Task task = queue.submit(count, shape(3), counters.view(8 * i, 8), 1);
    if (i % 4 == 0) {
      std::this_thread::yield();
    }
    expected.push_back(task.cancel() ? 0 : 3);
    if (expected.back() == 0) {
      ASSERT_TRUE(fails(task, ErrorCode::cancelled));
    } else {
      task.wait(kPatience);
    }
  }
  EXPECT_EQ(read_words(counters), expected);
}

TEST_P(Failures, AnExceptionReachesTheWaiterAndFailsDependants) {
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Buffer total = words();
  const Task cause = queue.host(thrower("first cause"), behind(gate));
  const Task child = queue.submit(after(cause), kernel("count"), shape(), total, 10);
  const Task grandchild = ordered().host(thrower("second cause"), after(child));
  const Task elsewhere = ordered().submit(after(grandchild), kernel("count"), shape(), total, 100);
  const Task unrelated = queue.submit(behind(gate), kernel("count"), shape(), total, 1);
  gate.set(1);
  EXPECT_THROW(cause.wait(kPatience), std::domain_error);
  const Task latecomer = queue.submit(after(cause), kernel("count"), shape(), total, 1000);
  for (const Task& task : {cause, child, grandchild, elsewhere, latecomer}) {
    EXPECT_TRUE(fails_because(task, "first cause"));
    EXPECT_TRUE(task.done());
  }
  unrelated.wait(kPatience);
  EXPECT_EQ(read_word(total), 1u);
}

TEST_P(Failures, AnOrderedQueueRunsAgainOnceTheCauseWasThrown) {
  const Kernel count = kernel("count");
  const Queue queue = device().make_queue({.capacity_tasks = 64});
  const Buffer total = words();
  const Task before = queue.submit(count, shape(), total, 1);
  queue.host(thrower("no luck"));
  Task skipped;
  for (int i = 0; i < 200; ++i) {
    skipped = queue.submit(count, shape(), total, 100);
  }
  EXPECT_TRUE(throws_because([&] { queue.wait(kPatience); }, "no luck"));
  for (int i = 0; i < 200; ++i) {
    queue.submit(count, shape(), total, 0);
  }
  queue.submit(count, shape(), total, 2);
  queue.wait(kPatience);
  before.wait(0ns);
  EXPECT_TRUE(fails_because(skipped, "no luck"));
  EXPECT_EQ(read_word(total), 3u);
}

TEST_P(Failures, AFailureFailsTheSignalThatItWasToUpdate) {
  for (const SignalHome home : {SignalHome::host, SignalHome::device}) {
    const Signal signal = device().make_signal({.home = home});
    const Queue queue = ordered();
    const Task waiter = ordered().submit(behind(signal), kernel("nothing"), shape());
    queue.host(thrower("no luck"));
    queue.submit({.updates = {signal.adding(1)}}, kernel("nothing"), shape());
    EXPECT_TRUE(throws_because([&] { signal.wait(Comparison::equal, 1, kPatience); }, "no luck"));
    EXPECT_TRUE(fails_because(waiter, "no luck"));
    EXPECT_EQ(signal.wait(Comparison::equal, 0, kPatience), 0u);
    signal.set(0);
    EXPECT_TRUE(throws([&] { signal.wait(Comparison::equal, 1, 1ms); }, ErrorCode::timeout));
  }
}

TEST_P(Failures, BarrierAnyFailsOnlyWhenAllHave) {
  const Signal gate = device().make_signal();
  const Queue queue = unordered();
  const Task bad = queue.host(thrower("no luck"));
  const Task good = queue.submit(behind(gate), kernel("nothing"), shape());
  const Task any = queue.barrier_any({bad, good});
  EXPECT_TRUE(fails_because(queue.barrier_any({bad, queue.barrier(after(bad))}), "no luck"));
  EXPECT_TRUE(stays_blocked(any));
  gate.set(1);
  any.wait(kPatience);
}

TEST_P(Failures, ATrapNamesItsKernelAndWakesEveryWaiter) {
  RINGLANE_REQUIRE(survives_faults);
  const Queue queue = ordered();
  const Buffer total = words();
  const Task fine = queue.submit(kernel("trap_if"), shape(), false);
  const Task trapped = queue.submit(kernel("trap_if"), shape(9, 4), true);
  const Task next = queue.submit(kernel("count"), shape(), total, 10);
  const Task dependant = unordered().submit(after(trapped), kernel("count"), shape(), total, 100);
  const std::array waited{trapped, trapped, next, dependant};
  in_threads(waited.size(), [&](std::size_t i) {
    EXPECT_TRUE(fails(waited[i], ErrorCode::task_failed, {"trap_if"}));
  });
  fine.wait(0ns);
  queue.submit(kernel("count"), shape(), total, 1).wait(kPatience);
  EXPECT_EQ(read_word(total), 1u);
}

TEST_P(Failures, ATimeoutAndADumpListWhatIsStuck) {
  const Signal level = device().make_signal({.name = "water", .initial = 4242});
  const Queue queue = ordered("pumps");
  const Task stuck = queue.submit({.label = "sluice", .waits = {level.at_least(7777)}},
                                  kernel("nothing"), shape());
  const Task dependant = unordered("mills").barrier({.label = "wheel", .after = {stuck}});
  const Fragments story{"pumps", "sluice", "water", "7777", "4242"};
  EXPECT_TRUE(throws([&] { stuck.wait(2ms); }, ErrorCode::timeout, story));
  EXPECT_TRUE(throws([&] { queue.wait(2ms); }, ErrorCode::timeout, story));
  EXPECT_TRUE(throws([&] { dependant.wait(2ms); }, ErrorCode::timeout, {"wheel", "sluice"}));
  EXPECT_TRUE(mentions(device().dump(), story));
  EXPECT_TRUE(mentions(device().dump(), {"mills", "wheel"}));
  level.set(7777);
  dependant.wait(kPatience);
  EXPECT_FALSE(mentions(device().dump(), {"sluice"}));
}

}  // namespace
}  // namespace ringlane::test
