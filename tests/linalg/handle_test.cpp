// A Handle beside threads, queues and graphs, and what it refuses.
#include <thread>

#include "handle_fixture.hpp"

namespace ringlane::test {
namespace {

TEST_P(HandleTest, SolvesAtOnceFromThreadsQueuesAndGraphs) {
  const int n = on_cuda() ? 1000 : 70;
  const int rounds = on_cuda() ? 20 : 2;
  const Layout layout{Scalar::float32};
  const Dense a = easy(n);
  const Stored stored(device, {factor_of(a, layout.scalar)}, layout);
  const Queue unordered = device.make_queue({.ordered = false});
  const Queue other = device.make_queue();
  std::vector<Stored> b;
  std::vector<Stored> x;
  for (int i = 0; i < 6; ++i) {
    b.push_back(whole({sides(n, 1, i)}, layout));
    x.push_back(blank(1, n, 1, layout));
  }
  const auto solve = [&](const Queue& where, int i) {
    handle.solve(where, {stored.matrix()}, System::a, view_of(b[i].matrix()), x[i].matrix());
  };
  solve(queue, 0);
  const Graph graph = queue.record([&] { solve(queue, 1); });
  for (int round = 0; round < rounds; ++round) {
    other.submit(graph);
    solve(queue, 0);
    std::jthread helper([&] {
      solve(queue, 2);
      solve(unordered, 3);
    });
    solve(unordered, 4);
    solve(unordered, 5);
    helper.join();  // Or its solve could overlap the next round's, which has the same result.
    unordered.wait(kPatience);
  }
  for (const Queue* each : {&std::as_const(queue), &unordered, &other}) {
    each->wait(kPatience);
  }
  for (int i = 0; i < 6; ++i) {
    expect_solution(a, x[i].download()[0], sides(n, 1, i), layout.scalar);
  }
}

TEST_P(HandleTest, OneWorkspaceServesAQueueAndItsStampsStartAgain) {
  if (!has_kernels()) {
    GTEST_SKIP() << "only the CUDA kernels have counters";
  }
  using linalg::detail::Sequence;
  const auto engine = linalg::detail::make_kernel_engine(device);
  linalg::detail::Workspaces workspaces;
  const auto counters_of = [&](const Queue& where) {
    Sequence steps(device, where, workspaces);
    Buffer counters = steps.counters(1);
    steps.clear(steps.scratch(4).view(0, 4));
    steps.submit();
    return counters;
  };
  const Buffer counters = counters_of(queue);
  EXPECT_NE(counters_of(device.make_queue()).data(), counters.data());
  const Graph graph = queue.record([&] { EXPECT_NE(counters_of(queue).data(), counters.data()); });

  const std::uint64_t nearly_last = ((std::uint64_t{1} << 31) - 2) << 32;
  counters.upload(std::span{&nearly_last, 1});
  const Layout layout{Scalar::float32, Order::column_major};
  for (const int n : {130, 100, 140, 70}) {
    const Stored stored(device, {easy(n, n)}, layout);
    Sequence steps(device, queue, workspaces);
    engine->factor(steps, view_of(stored.matrix()), stored.matrix(), make_status(1), {});
    steps.submit().wait(kPatience);
    expect_factor(easy(n, n), stored.download()[0], layout.scalar);
  }
  EXPECT_EQ(counters_of(queue).data(), counters.data());
  EXPECT_EQ(read_all<std::uint64_t>(counters)[0] >> 32, 4U + 3U);
}

TEST_P(HandleTest, RefusesWhatDoesNotFit) {
  const linalg::Matrix a{.buffer = device.allocate(25 * sizeof(double)), .rows = 5, .columns = 5};
  const linalg::Status status = make_status(1);
  linalg::View view = view_of(a);
  view.row_stride = -5;
  EXPECT_REFUSED(handle.factor(queue, view, {a}, status), "20 entries before");
  view.offset = 21;
  EXPECT_REFUSED(handle.factor(queue, view, {a}, status), "208 bytes", "200");
  EXPECT_REFUSED(handle.factor(queue, view_of(a), {a}, {}), "info");
  EXPECT_REFUSED(handle.inverse(queue, {a}, a), "of its own");
  EXPECT_REFUSED(handle.retry_with_jitter(queue, view_of(a), {a}, status), "apart");
  EXPECT_REFUSED(handle.retry_with_jitter(queue, view_of(a), {a}, status, {}, {.first = -1}), "-1");
  view = view_of(a);
  view.rows = 4;
  EXPECT_REFUSED(handle.update(queue, {a}, view, status), "v has 4 rows");
}

INSTANTIATE_TEST_SUITE_P(, HandleTest, testing::ValuesIn(each_subject()), [](auto subject) {
  std::erase(subject.param.device_id, ':');
  return subject.param.device_id + (subject.param.emulated ? "_kernels" : "");
});

}  // namespace
}  // namespace ringlane::test
