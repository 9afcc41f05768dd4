// Timestamps, the clock and traces.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

/// CLOCK_MONOTONIC.
std::int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

testing::AssertionResult ascending(std::initializer_list<std::int64_t> moments) {
  if (std::is_sorted(moments.begin(), moments.end())) {
    return testing::AssertionSuccess();
  }
  auto failure = testing::AssertionFailure() << "nanoseconds from the first moment:";
  for (const std::int64_t moment : moments) {
    failure << " " << moment - *moments.begin();
  }
  return failure;
}

class Timestamps : public Conformance {
 protected:
  /// Expects each task's moments to be in order, and each task to start after the last has ended.
  void expect_in_a_row(std::int64_t before_ns, const std::vector<Task>& tasks) const {
    tasks.back().wait(kPatience);
    const std::int64_t waited_ns = now_ns();
    // The device's times are mapped to the host's clock, so they can be late by the mapping's
    // error.
    const std::int64_t after_ns =
        waited_ns + static_cast<std::int64_t>(device().read_clock().error_bound_ns);
    std::int64_t last_end_ns = before_ns;
    for (const Task& task : tasks) {
      const TaskTimes t = task.times();
      ASSERT_TRUE(
          ascending({before_ns, t.submitted_ns, t.ready_ns, t.started_ns, t.ended_ns, after_ns}));
      ASSERT_TRUE(ascending({last_end_ns, t.started_ns})) << "task " << &task - tasks.data();
      last_end_ns = t.ended_ns;
    }
  }

  const Queue queue_ = device().make_queue({.timestamps = true});
};
RINGLANE_TEST_ON(each_path(), Timestamps);

TEST_P(Timestamps, OfKernelsInARowNeverOverlap) {
  const Buffer state = words(80);
  const std::int64_t before_ns = now_ns();
  std::vector<Task> tasks(100);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    tasks[i] = queue_.submit(kernel("churn"), shape(1 + i % 3 * 9, 4), state, 100);
  }
  expect_in_a_row(before_ns, tasks);
}

TEST_P(Timestamps, AreTakenForEveryKindOfTask) {
  const Buffer state = words();
  Graph graph = device().make_graph();
  graph.add(kernel("nothing"), shape());
  const std::int64_t before_ns = now_ns();
  expect_in_a_row(before_ns, {queue_.fill(state, u64{1}), queue_.submit(kernel("nothing"), shape()),
                              queue_.host([] {}), queue_.submit(graph), queue_.copy(words(), state),
                              queue_.barrier()});
}

TEST_P(Timestamps, ShowTheTimeSpentWaitingAndRunning) {
  const Signal gate = device().make_signal();
  const Buffer state = words();
  const Queue loose = device().make_queue({.ordered = false, .timestamps = true});
  const Task task = loose.submit(behind(gate), kernel("churn"), shape(), state, 100'000);
  const std::int64_t submitted_ns = now_ns();
  EXPECT_TRUE(stays_blocked(task));
  const std::int64_t opened_ns = now_ns();
  gate.set(1);
  task.wait(kPatience);
  const TaskTimes times = task.times();
  const auto bound_ns = static_cast<std::int64_t>(device().read_clock().error_bound_ns);
  EXPECT_LE(times.submitted_ns, submitted_ns);
  EXPECT_LE(opened_ns - bound_ns, times.ready_ns);
  // No processor takes 100,000 dependent multiplications in 10 microseconds.
  EXPECT_GT(times.ended_ns - times.started_ns, 10'000);
}

TEST_P(Timestamps, LieBetweenTheHostsReadingsAsTimeGoesBy) {
  const bool long_run = full_size() && GetParam().paths == Paths::mixed;
  const std::int64_t end_ns = now_ns() + (long_run ? 60'000'000'000 : 100'000'000);
  for (int round = 0; now_ns() < end_ns && !HasFailure(); ++round) {
    const std::int64_t before_ns = now_ns();
    expect_in_a_row(before_ns, {queue_.submit(kernel("nothing"), shape())});
    std::this_thread::sleep_for(long_run && round % 200 == 0 ? 100ms : 1ms);
  }
}

using Clocks = Timestamps;
RINGLANE_TEST_ON(each_device(), Clocks);

TEST_P(Clocks, AHundredBarriersInARowNeverOverlap) {
  const std::int64_t before_ns = now_ns();
  std::vector<Task> tasks(100);
  for (Task& task : tasks) {
    task = queue_.barrier();
  }
  expect_in_a_row(before_ns, tasks);
}

TEST_P(Clocks, TimesMustBeAskedFor) {
  const Task task = ordered().submit(kernel("nothing"), {});
  task.wait(kPatience);
  EXPECT_REFUSED(task.times(), "timestamps");
}

TEST_P(Clocks, NoCounterGoesBackwards) {
  ClockReading last = device().read_clock();
  const ClockReading first = last;
  for (int read = 0; read < 50; ++read) {
    std::this_thread::sleep_for(full_size() ? 100ms : read % 2 * 2ms);
    const std::int64_t before_ns = now_ns();
    const ClockReading reading = device().read_clock();
    const auto bound_ns = static_cast<std::int64_t>(reading.error_bound_ns);
    EXPECT_TRUE(ascending(
        {before_ns - bound_ns, static_cast<std::int64_t>(reading.system_ns), now_ns() + bound_ns}));
    EXPECT_GE(reading.device_ns, last.device_ns);
    EXPECT_GE(reading.cpu_ns, last.cpu_ns);
    last = reading;
  }
  EXPECT_GT(last.device_hz, 0u);
  EXPECT_GT(last.cpu_hz, 0u);
  EXPECT_GT(last.system_hz, 0u);
  EXPECT_LT(std::abs(last.drift_ppm), 1000);
  const auto elapsed_ns = static_cast<double>(last.system_ns - first.system_ns);
  EXPECT_NEAR(static_cast<double>(last.device_ns - first.device_ns), elapsed_ns,
              0.01 * elapsed_ns + static_cast<double>(first.error_bound_ns + last.error_bound_ns));
}

TEST_P(Clocks, TheErrorBoundIsUnderTwoMicroseconds) {
  if (!full_size()) {
    GTEST_SKIP() << "needs a quiet machine, and so RINGLANE_TEST_SIZE=full";
  }
  for (int read = 0; read < 50; ++read) {
    EXPECT_LT(device().read_clock().error_bound_ns, 2000u);
    std::this_thread::sleep_for(20ms);
  }
}

using Traces = Conformance;
RINGLANE_TEST_ON(each_path(), Traces);

TEST_P(Traces, HoldTracksTasksLabelsAndArrows) {
  const std::string label = "a \"quoted\" \\ label\n";
  const Device own = open({.timestamps = true});
  const Program tasks = compile_tasks(own);
  const Queue left = own.make_queue({.name = "left \"lane\""});
  const Queue right = own.make_queue({.name = "right", .ordered = false});
  const Task first = left.submit({.label = label}, tasks.kernel("store"), shape(), zeros(own), 1);
  right.submit(after(first), tasks.kernel("nothing"), shape()).wait(kPatience);

  const Scratch scratch;
  const TraceSummary summary = own.write_trace(scratch.path("trace.json"));
  EXPECT_EQ(summary.events, 2u);
  EXPECT_EQ(summary.dropped, 0u);
  const auto trace = nlohmann::json::parse(scratch.read("trace.json"));
  std::map<std::string, nlohmann::json> slices;  // By name.
  std::map<std::string, nlohmann::json> arrow;   // By phase.
  for (const auto& event : trace.at("traceEvents")) {
    const std::string phase = event.at("ph");
    if (phase == "X" && event.at("cat") == "task") {
      slices[event.at("name")] = event;
    } else if (phase == "s" || phase == "f") {
      arrow[phase] = event;
    }
  }
  ASSERT_EQ(slices.size(), 2u);
  ASSERT_EQ(arrow.size(), 2u);
  EXPECT_TRUE(mentions(slices.at("store").dump(), {nlohmann::json(label).dump()}));
  EXPECT_TRUE(mentions(trace.dump(), {R"(left \"lane\")", "right"}));
  EXPECT_TRUE(slices["store"].at("tid") != slices.at("nothing").at("tid"));
  EXPECT_TRUE(arrow["s"].at("id") == arrow["f"].at("id"));
  EXPECT_TRUE(arrow["s"].at("tid") == slices["store"].at("tid"));
  EXPECT_TRUE(arrow["f"].at("tid") == slices["nothing"].at("tid"));
}

TEST_P(Traces, KeepTheLatestTasksAndCountTheRest) {
  const Device own = open({.timestamps = true, .trace_capacity = 128});
  const Kernel nothing = compile_tasks(own).kernel("nothing");
  const Queue queue = own.make_queue({.capacity_tasks = 64});
  std::vector<Task> tasks(1000);
  for (Task& task : tasks) {
    task = queue.submit(nothing, shape());
  }
  queue.wait(kPatience);

  const Scratch scratch;
  const TraceSummary summary = own.write_trace(scratch.path("trace.json"));
  EXPECT_EQ(summary.events, 128u);
  EXPECT_EQ(summary.dropped, 872u);
  EXPECT_GT(tasks.back().times().ended_ns, 0);
  EXPECT_TRUE(throws_because([&] { std::ignore = tasks.front().times(); }, "trace_capacity"));
  EXPECT_TRUE(
      throws_because([&] { own.write_trace(scratch.path("absent/trace.json")); }, "absent"));
}

}  // namespace
}  // namespace ringlane::test
