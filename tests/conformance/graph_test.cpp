// Graphs: building, recording, changing, repeating and failing.
#include <array>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

std::size_t occurrences(const std::string& text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

class Graphs : public Conformance {
 protected:
  void chain(std::initializer_list<Node> nodes) {
    for (const Node* node = nodes.begin() + 1; node != nodes.end(); ++node) {
      graph_.add_edge(node[-1], *node);
    }
  }

  void run() { queue_.submit(graph_).wait(kPatience); }

  const Kernel step_ = kernel("advance");
  const Kernel count_ = kernel("count");
  const Queue queue_ = ordered();
  const Buffer state_ = words();
  Graph graph_ = device().make_graph();
};
RINGLANE_TEST_ON(each_path(), Graphs);

TEST_P(Graphs, FollowEdgesRatherThanTheOrderOfAdding) {
  const Node last = graph_.add(step_, shape(), state_, 7);
  const Node meeting = graph_.add_barrier();
  const Node first = graph_.add(kernel("store"), shape(), state_, 100);
  for (int i = 0; i < 40; ++i) {
    chain({first, graph_.add(count_, shape(1 + i % 2, 5), state_, 1), meeting});
  }
  chain({meeting, last});
  chain({meeting, last});
  EXPECT_EQ(graph_.size(), 43u);
  EXPECT_EQ(first.index, 2u);
  run();
  EXPECT_EQ(read_word(state_), 400u * 31 + 7);
}

TEST_P(Graphs, MayBeEmptyAndGrowBetweenRuns) {
  run();
  const Node second = graph_.add(step_, shape(), state_, 2);
  run();
  chain({graph_.add(kernel("store"), shape(), state_, 1), second});
  EXPECT_EQ(read_word(state_), 2u);
  run();
  EXPECT_EQ(read_word(state_), 33u);
}

TEST_P(Graphs, RunAsOneTaskAmongOthers) {
  const Signal gate = device().make_signal();
  const Signal done = device().make_signal();
  chain({graph_.add(step_, shape(), state_, 1), graph_.add(step_, shape(), state_, 2)});
  queue_.submit(step_, shape(), state_, 0);
  const Task task =
      queue_.submit(graph_, {.waits = {gate.at_least(1)}, .updates = {done.adding(1)}});
  queue_.submit(step_, shape(), state_, 3);
  EXPECT_TRUE(stays_blocked(task));
  gate.set(1);
  queue_.wait(kPatience);
  EXPECT_EQ(done.wait(Comparison::at_least, 1, kPatience), 1u);
  EXPECT_EQ(read_word(state_), after_steps(4));
}

TEST_P(Graphs, HoldCopiesFillsHostFunctionsWaitsAndUpdates) {
  const Buffer on_host = words(1, Memory::host);
  for (const SignalHome home : {SignalHome::host, SignalHome::device}) {
    const Signal turn = device().make_signal({.home = home});
    graph_ = device().make_graph();
    chain({graph_.add_fill(state_, u64{2}), graph_.add(step_, shape(), state_, 1),
           graph_.add_copy(on_host, state_), graph_.add_update(turn.adding(1)),
           graph_.add_wait(turn.equal(2)),
           graph_.add_host([=] { on_host.host_span<u64>()[0] *= 2; }),
           graph_.add(step_, shape(), on_host, 4), graph_.add_update(turn.setting(0))});
    for (int round = 0; round < 2; ++round) {
      const Task task = queue_.submit(graph_);
      turn.wait(Comparison::equal, 1, kPatience);
      EXPECT_TRUE(stays_blocked(task));
      EXPECT_EQ(on_host.host_span<u64>()[0]++, 63u);
      turn.set(2);
      task.wait(kPatience);
      EXPECT_EQ(read_word(on_host), 128u * 31 + 4);
      turn.wait(Comparison::equal, 0, kPatience);
    }
  }
}

TEST_P(Graphs, WaitingNodesHoldNoWorker) {
  const Signal gate = device().make_signal({.home = SignalHome::device});
  const u64 waiters = sized(1000, 20'000);
  for (u64 i = 0; i < waiters; ++i) {
    chain({graph_.add_wait(gate.at_least(1)), graph_.add(count_, shape(), state_, 1)});
  }
  chain({graph_.add(kernel("store"), shape(), state_, 1'000'000),
         graph_.add_update(gate.setting(1))});
  run();
  EXPECT_EQ(read_word(state_), 1'000'000 + waiters);
}

TEST_P(Graphs, AreRecordedFromAnOrderedQueue) {
  const Buffer copied = words(1, Memory::host);
  Task middle;
  graph_ = queue_.record([&] {
    queue_.fill(state_, u64{0});
    queue_.submit(step_, shape(), state_, 1);
    middle = queue_.submit(step_, shape(), state_, 2);
    queue_.copy(copied, state_);
    queue_.host([copied] { ++copied.host_span<u64>()[0]; });
  });
  EXPECT_TRUE(queue_.idle());
  EXPECT_EQ(read_word(copied), 0u);
  run();
  EXPECT_EQ(read_word(copied), 34u);
  graph_.set_arguments(graph_.node(middle), state_, 10);
  run();
  EXPECT_EQ(read_word(copied), 42u);
  EXPECT_REFUSED(graph_.node(queue_.barrier()));
}

TEST_P(Graphs, RecordDependenciesDataflowAndSignalsOfAnUnorderedQueue) {
  const Signal gate = device().make_signal();
  const Signal done = device().make_signal();
  const Queue loose = unordered();
  graph_ = loose.record([&] {
    const Task first = loose.submit(behind(gate), step_, shape(), state_, 1);
    loose.submit(after(first), step_, shape(), writes(state_), 2);
    loose.submit(step_, shape(), writes(state_), 3);
    loose.submit({.updates = {done.adding(1)}}, kernel("nothing"), shape());
  });
  const Task task = queue_.submit(graph_);
  done.wait(Comparison::equal, 1, kPatience);
  EXPECT_TRUE(stays_blocked(task));
  gate.set(1);
  task.wait(kPatience);
  EXPECT_EQ(read_word(state_), after_steps(4));
}

TEST_P(Graphs, ARecordingThatThrowsLeavesTheQueueAsItWas) {
  const auto submissions = [&] {
    queue_.submit(step_, shape(), state_, 1);
    thrower("no luck")();
  };
  EXPECT_TRUE(throws_because([&] { graph_ = queue_.record(submissions); }, "no luck"));
  queue_.submit(step_, shape(), state_, 2).wait(kPatience);
  EXPECT_EQ(read_word(state_), 2u);
}

TEST_P(Graphs, EachOfAThousandReplaysSeesItsOwnArguments) {
  const std::array nodes{graph_.add(step_, shape(), state_, 0),
                         graph_.add(step_, shape(), state_, 0),
                         graph_.add(step_, shape(), state_, 0)};
  chain({nodes[0], nodes[1], nodes[2]});
  const u64 steps = 3 * sized(1000, 1000);
  for (u64 value = 0; value < steps; ++value) {
    graph_.set_arguments(nodes[value % 3], state_, value);
    if (value % 3 == 2) {
      queue_.submit(graph_);
    }
  }
  queue_.wait(kPatience);
  EXPECT_EQ(read_word(state_), after_steps(steps));
}

TEST_P(Graphs, GridsBuffersAndLargeArgumentsChangeBetweenRuns) {
  const Signal gate = device().make_signal();
  const Buffer sums = words(64);
  const Buffer other = words();
  std::array<u64, 64> given{};
  const Node counter = graph_.add(count_, shape(), state_, 1);
  const Node adder = graph_.add(kernel("add_words"), shape(1, 64), given, sums);
  queue_.barrier(behind(gate));
  for (u64 round = 1; round <= 4; ++round) {
    given.fill(round);
    graph_.set_arguments(adder, given, sums);
    graph_.set_arguments(counter, round % 2 == 0 ? state_ : other, 1);
    graph_.set_launch(counter, shape(10 * round, round));
    queue_.submit(graph_);
  }
  graph_ = {};
  gate.set(1);
  queue_.wait(kPatience);
  EXPECT_EQ(read_word(state_), 40u + 160);
  EXPECT_EQ(read_word(other), 10u + 90);
  EXPECT_EQ(read_words(sums), Words(64, 10));
}

TEST_P(Graphs, RunsOfOneGraphNeverOverlap) {
  chain({graph_.add(step_, shape(), state_, 1), graph_.add(step_, shape(), state_, 2)});
  const std::array queues{unordered(), unordered()};
  u64 expected = 0;
  for (int round = 0; round < 60; ++round) {
    queues[round % 2].submit(graph_);
    expected = (expected * 31 + 1) * 31 + 2;
  }
  queues[0].wait(kPatience);
  queues[1].wait(kPatience);
  EXPECT_EQ(read_word(state_), expected);
}

TEST_P(Graphs, RepeatUntilASignalSaysStop) {
  for (const SignalHome home : {SignalHome::device, SignalHome::host}) {
    const u64 rounds = sized_if_resident(500, home == SignalHome::device ? 1'000'000 : 10'000);
    const Signal progress = device().make_signal({.home = home});
    const Buffer total = words();
    graph_ = device().make_graph();
    chain({graph_.add(count_, shape(), total, 1), graph_.add(count_, shape(2), total, 1),
           graph_.add_update(progress.adding(1))});
    queue_.repeat(graph_, {.until = progress.at_least(rounds)}).wait(kPatience);
    EXPECT_EQ(read_word(total), 3 * rounds);
  }
}

TEST_P(Graphs, RepeatStopsAtMaxRoundsAndTestsOnlyAfterARound) {
  const Signal stop = device().make_signal();
  graph_.add(count_, shape(), state_, 1);
  queue_.repeat(graph_, {.max_rounds = 30});
  queue_.repeat(graph_, {.until = stop.equal(1), .max_rounds = 200});
  queue_.repeat(graph_, {.until = stop.equal(0)});
  queue_.submit(graph_).wait(kPatience);
  EXPECT_EQ(read_word(state_), 232u);
}

TEST_P(Graphs, AKernelEndsTheLoop) {
  RINGLANE_REQUIRE(device_side_waits);
  for (const SignalHome home : {SignalHome::device, SignalHome::host}) {
    const Signal stop = device().make_signal({.home = home});
    const Buffer rounds = words();
    state_.fill(u64{27});
    graph_ = device().make_graph();
    graph_.add(api_kernel("collatz_step"), shape(), state_, stop);
    graph_.add(count_, shape(), rounds, 1);
    queue_.repeat(graph_, {.until = stop.equal(1), .max_rounds = 1000}).wait(kPatience);
    EXPECT_EQ(read_word(rounds), 111u);
  }
}

TEST_P(Graphs, AnEndlessLoopLetsOthersRunUntilTheHostEndsIt) {
  const Signal stop = device().make_signal();
  graph_.add(count_, shape(), state_, 1);
  const Task loop = queue_.repeat(graph_, {.until = stop.equal(1)});
  EXPECT_TRUE(stays_blocked(loop));
  EXPECT_NO_THROW(ordered().submit(kernel("nothing"), shape()).wait(kPatience));
  stop.set(1);
  loop.wait(kPatience);
  EXPECT_GE(read_word(state_), 1u);
}

TEST_P(Graphs, AFailedNodeSkipsItsDependantsAndFailsTheRun) {
  const Buffer lucky = words(1, Memory::host);
  const Node risky = graph_.add_host([lucky] {
    if (lucky.host_span<u64>()[0] == 0) {
      thrower("no luck")();
    }
  });
  chain({graph_.add(count_, shape(), state_, 1), risky, graph_.add(count_, shape(), state_, 100),
         graph_.add(count_, shape(), state_, 1000)});
  graph_.add(count_, shape(), state_, 10);
  EXPECT_TRUE(fails_because(queue_.submit(graph_), "no luck"));
  EXPECT_EQ(read_word(state_), 11u);
  EXPECT_TRUE(fails_because(queue_.repeat(graph_, {.max_rounds = 5}), "no luck"));
  EXPECT_EQ(read_word(state_), 22u);
  lucky.fill(u64{1});
  run();
  EXPECT_EQ(read_word(state_), 1133u);
}

TEST_P(Graphs, ATrapFailsTheRun) {
  RINGLANE_REQUIRE(survives_faults);
  chain({graph_.add(kernel("trap_if"), shape(3), true), graph_.add(count_, shape(), state_, 1)});
  EXPECT_TRUE(fails(queue_.submit(graph_), ErrorCode::task_failed, {"trap_if"}));
  EXPECT_EQ(read_word(state_), 0u);
}

TEST_P(Graphs, ALargeOneTakesMemoryInProportion) {
  constexpr std::int64_t kBytesPerNode = 1024;
  constexpr std::int64_t kSlackBytes = 16 << 20;
  constexpr std::uint32_t kWidth = 50;
  const bool resident = GetParam().paths == Paths::resident;
  const auto nodes =
      static_cast<std::int64_t>(sized_if_resident(resident ? 40'000 : 2000, 1'000'000));
  const std::int64_t before_bytes = resident_bytes();
  for (std::uint32_t i = 0; i < nodes; ++i) {
    const Node node = graph_.add(count_, shape(), state_, i);
    if (i > kWidth) {
      graph_.add_edge({i - kWidth}, node);
      graph_.add_edge({i - kWidth - 1}, node);
    }
  }
  run();
  EXPECT_EQ(read_word(state_), static_cast<u64>(nodes * (nodes - 1) / 2));
  if (!kSanitized) {
    EXPECT_LT(resident_bytes() - before_bytes, kSlackBytes + nodes * kBytesPerNode);
  }
}

using GraphShapes = Graphs;
RINGLANE_TEST_ON(each_device(), GraphShapes);

TEST_P(GraphShapes, ALongChainNeedsNoDeepStack) {
  const u64 length = sized(100'000, 1'000'000);
  Node next = graph_.add(step_, {}, state_, 2);
  for (u64 i = 0; i < length; ++i) {
    const Node node = graph_.add_barrier();
    graph_.add_edge(node, next);
    next = node;
  }
  graph_.add_edge(graph_.add(step_, {}, state_, 1), next);
  run();
  EXPECT_EQ(read_word(state_), 33u);
}

TEST_P(GraphShapes, ACycleIsRefusedByItsNodesNames) {
  std::vector<Node> nodes;
  for (const char* name : {"referee", "rock", "paper", "scissors", "spectator"}) {
    nodes.push_back(graph_.add(count_, {}, state_, 1));
    graph_.set_name(nodes.back(), name);
  }
  chain({nodes[0], nodes[1], nodes[2], nodes[3], nodes[4]});
  graph_.add_edge(nodes[3], nodes[1]);
  EXPECT_REFUSED(queue_.submit(graph_), "cycle", "rock", "paper", "scissors");
  EXPECT_FALSE(throws_because([&] { queue_.submit(graph_); }, "spectator"));
  EXPECT_TRUE(queue_.idle());
  EXPECT_EQ(read_word(state_), 0u);
}

TEST_P(GraphShapes, BadChangesAreRefusedAndChangeNothing) {
  const Node node = graph_.add(count_, {}, state_, 1);
  const Node barrier = graph_.add_barrier();
  EXPECT_REFUSED(graph_.add(count_, {}, state_), "count");
  EXPECT_REFUSED(graph_.add_copy(state_, words(2)));
  EXPECT_REFUSED(graph_.add_edge(node, {2}));
  EXPECT_REFUSED(graph_.set_name({2}, "absent"));
  EXPECT_REFUSED(graph_.set_arguments(node, words(), 0.5), "amount");
  EXPECT_REFUSED(graph_.set_arguments(barrier, state_, 1));
  EXPECT_REFUSED(graph_.set_launch(node, {.grid = 0}), "grid");
  EXPECT_REFUSED(open().make_queue().submit(graph_));
  EXPECT_EQ(graph_.size(), 2u);
  run();
  EXPECT_EQ(read_word(state_), 1u);
}

TEST_P(GraphShapes, ExportToGraphvizKeepsNamesAsText) {
  const Node quoted = graph_.add_barrier();
  graph_.set_name(quoted, R"(say "hi" \)");
  chain({graph_.add(step_, {}, state_, 1), quoted, graph_.add(count_, {}, state_, 1)});
  const std::string dot = graph_.to_dot();
  EXPECT_TRUE(dot.starts_with("digraph")) << dot;
  EXPECT_TRUE(mentions(dot, {"advance", "count", R"(say \"hi\" \\)"}));
  EXPECT_EQ(occurrences(dot, "->"), 2u) << dot;
}

}  // namespace
}  // namespace ringlane::test
