#include "runtime/trace.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <ringlane/error.hpp>
#include <thread>

namespace ringlane::detail {
namespace {

using nlohmann::json;

constexpr std::int64_t kOriginNs = 9'000'000'000'000'000;

TraceEvent task(std::uint64_t queue, std::uint64_t number, std::int64_t start_ns = 0,
                std::int64_t end_ns = 0) {
  return {.key = {queue, number},
          .name = std::make_shared<const std::string>("saxpy"),
          .path = "resident",
          .times = {kOriginNs, kOriginNs, kOriginNs + start_ns, kOriginNs + end_ns}};
}

json written(const Trace& trace, const std::string& device_name = "GPU") {
  const std::string path = testing::TempDir() + "ringlane-trace-" + std::to_string(getpid());
  const TraceSummary summary = trace.write(path, device_name);
  json file = json::parse(std::ifstream(path));
  EXPECT_EQ(std::remove(path.c_str()), 0);
  EXPECT_EQ(file["otherData"]["events"], summary.events);
  EXPECT_EQ(file["otherData"]["dropped"], summary.dropped);
  return file;
}

std::vector<json> events_with(const json& file, const char* key, const char* value) {
  std::vector<json> events;
  for (const json& event : file["traceEvents"]) {
    if (event[key] == value) {
      events.push_back(event);
    }
  }
  return events;
}

TEST(Trace, AnEmptyTraceIsValidAndVersioned) {
  const json file = written(Trace(8));
  EXPECT_TRUE(events_with(file, "ph", "X").empty());
  EXPECT_EQ(file["otherData"]["version"], 1);
}

TEST(Trace, WritesASliceForEachTaskWithExactTimes) {
  Trace trace(8);
  trace.add(task(3, 7, 1'234, 5'001));
  const json file = written(trace);
  const std::vector<json> slices = events_with(file, "ph", "X");
  ASSERT_EQ(slices.size(), 1U);
  EXPECT_EQ(slices[0]["cat"], "task");
  EXPECT_EQ(slices[0]["name"], "saxpy");
  EXPECT_EQ(slices[0]["ts"], 1.234);
  EXPECT_EQ(slices[0]["dur"], 3.767);
  EXPECT_EQ(slices[0]["args"]["path"], "resident");
  EXPECT_EQ(file["otherData"]["origin_ns"], kOriginNs);
  EXPECT_EQ(events_with(file, "name", "thread_name").at(0)["args"]["name"], "queue 3");
}

TEST(Trace, DropsTheOldestAndCountsThem) {
  Trace trace(100);
  for (std::uint64_t number = 0; number < 1'000; ++number) {
    trace.add(task(1, number, 0, static_cast<std::int64_t>(number)));
    if (number >= 100) {
      ASSERT_FALSE(trace.find({1, number - 100}));
      ASSERT_EQ(trace.find({1, number - 99}).value().ended_ns - kOriginNs, number - 99);
    }
    ASSERT_TRUE(trace.find({1, number}));
    ASSERT_FALSE(trace.find({2, number}));
  }
  const json file = written(trace);
  EXPECT_EQ(events_with(file, "ph", "X").size(), 100U);
  EXPECT_EQ(file["otherData"]["dropped"], 900);
}

TEST(Trace, ACapacityOfZeroKeepsNothing) {
  Trace trace(0);
  trace.add(task(1, 1));
  EXPECT_FALSE(trace.find({1, 1}));
  EXPECT_EQ(written(trace)["otherData"]["dropped"], 1);
}

TEST(Trace, AnOrderedQueueTakesOneRowAndNoSlicesOnARowOverlap) {
  Trace trace(1'000);
  std::mt19937 random(1);
  for (int number = 0; number < 300; ++number) {
    trace.add(task(1, number, number * 97, (number + 1) * 97));
    const auto start_ns = static_cast<std::int64_t>(random() % 5'000);
    trace.add(task(2, number, start_ns, start_ns + static_cast<std::int64_t>(random() % 200)));
  }
  std::map<int, double> end_of_row;
  std::map<int, int> rows_of_queue;
  for (const json& slice : events_with(written(trace), "ph", "X")) {
    const auto [row, is_new] = end_of_row.try_emplace(slice["tid"].get<int>(), 0);
    rows_of_queue[slice["args"]["queue"].get<int>()] += is_new ? 1 : 0;
    ASSERT_LE(row->second, slice["ts"].get<double>());
    row->second = slice["ts"].get<double>() + slice["dur"].get<double>();
  }
  EXPECT_EQ(rows_of_queue[1], 1);
  EXPECT_GT(rows_of_queue[2], 1);
  EXPECT_LT(rows_of_queue[2], 30);
}

TEST(Trace, DrawsArrowsOnlyFromEarlierTasksThatAreInTheFile) {
  Trace trace(8);
  trace.add(task(1, 1, 0, 1'000));
  trace.add(task(1, 2, 8'000, 9'000));
  TraceEvent dependant = task(2, 1, 2'000, 4'000);
  dependant.after = {{1, 1}, {1, 2}, {9, 9}};
  trace.add(std::move(dependant));

  const json file = written(trace);
  const std::vector<json> slices = events_with(file, "ph", "X");
  const std::vector<json> tails = events_with(file, "ph", "s");
  const std::vector<json> heads = events_with(file, "ph", "f");
  ASSERT_EQ(tails.size(), 1U);
  ASSERT_EQ(heads.size(), 1U);
  EXPECT_EQ(tails[0]["id"], heads[0]["id"]);
  EXPECT_EQ(tails[0]["tid"], slices.front()["tid"]);
  EXPECT_EQ(tails[0]["ts"], 0.5);
  EXPECT_EQ(heads[0]["tid"], slices.back()["tid"]);
  EXPECT_EQ(heads[0]["ts"], 3.0);
}

TEST(Trace, BoundsLabelsAndArrows) {
  Trace trace(1'000);
  TraceEvent last = task(2, 0, 1'000, 2'000);
  last.label.assign(1 << 20, 'x');
  for (int number = 0; number < 100; ++number) {
    trace.add(task(1, number, number, number));
    last.after.push_back({1, static_cast<std::uint64_t>(number)});
  }
  trace.add(std::move(last));

  const json file = written(trace);
  EXPECT_EQ(events_with(file, "ph", "X").back()["args"]["label"],
            std::string(Trace::kMaxLabelBytes, 'x'));
  EXPECT_EQ(events_with(file, "ph", "s").size(), Trace::kMaxArrows);
  EXPECT_EQ(file["otherData"]["dropped_arrows"], 100 - Trace::kMaxArrows);
}

TEST(Trace, NamesAndLabelsStayText) {
  const std::string awkward = std::string("\"}]\\\n\t{} \u00e9") + '\0';
  Trace trace(8);
  TraceEvent event = task(1, 1);
  event.name = event.queue_name = std::make_shared<const std::string>(awkward);
  event.label = awkward + "\xff";
  trace.add(std::move(event));

  const json file = written(trace, awkward);
  const json slice = events_with(file, "ph", "X").at(0);
  EXPECT_EQ(slice["name"], awkward);
  EXPECT_EQ(slice["args"]["label"], awkward + "\ufffd");
  EXPECT_EQ(events_with(file, "name", "thread_name").at(0)["args"]["name"], awkward);
  EXPECT_EQ(file["otherData"]["device"], awkward);
}

TEST(Trace, AnUnwritablePathIsAnError) {
  EXPECT_THROW(Trace(8).write(testing::TempDir() + "ringlane-no-such-folder/trace.json", "GPU"),
               Error);
}

TEST(Trace, ThreadsAddWhileAnotherWrites) {
  Trace trace(64);
  const auto feed = [&](std::uint64_t queue) {
    for (std::uint64_t number = 0; number < 2'000; ++number) {
      trace.add(task(queue, number));
      EXPECT_FALSE(trace.find({queue, number + 1}));
    }
  };
  std::thread first(feed, 1);
  std::thread second(feed, 2);
  EXPECT_LE(events_with(written(trace), "ph", "X").size(), 64U);
  first.join();
  second.join();
  EXPECT_EQ(written(trace)["otherData"]["dropped"], 4'000 - 64);
}

}  // namespace
}  // namespace ringlane::detail
