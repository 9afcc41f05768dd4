// The passes that order a graph, divide it into segments, and lay a segment out.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "graph/partition.hpp"
#include "graph/worker_lists.hpp"

namespace ringlane::detail {
namespace {

using Numbers = std::vector<u32>;

GraphShape shape_of(u32 nodes, const std::vector<Edge>& edges) {
  return {nodes, edges, [](u32 node) { return std::to_string(node); }};
}

/// Every edge leads to a later node, up to `reach` further on.
std::vector<Edge> random_edges(std::mt19937& random, u32 nodes, u32 reach) {
  std::vector<Edge> edges;
  for (u32 node = 1; node < nodes; ++node) {
    for (u32 count = random() % 3; count > 0; --count) {
      edges.push_back({node - 1 - static_cast<u32>(random() % std::min(node, reach)), node});
    }
  }
  return edges;
}

/// Every edge must lead to a later node. The nodes in `barriers` do nothing.
SegmentPlan plan_of(u32 nodes, const std::vector<Edge>& edges, const std::set<u32>& barriers = {}) {
  const GraphShape shape = shape_of(nodes, edges);
  SegmentPlan plan;
  for (u32 node = 0; node < nodes; ++node) {
    plan.nodes.push_back(std::make_shared<Work>(barriers.contains(node) ? Work{} : CopyWork{}));
    std::ranges::copy(shape.predecessors(node), std::back_inserter(plan.sources));
    plan.offsets.push_back(plan.sources.size());
  }
  return plan;
}

TEST(GraphOrder, PutsEveryNodeAfterItsPredecessors) {
  EXPECT_EQ(shape_of(4, {{3, 1}, {1, 0}, {2, 3}, {2, 0}}).order(), (Numbers{2, 3, 1, 0}));
}

TEST(GraphOrder, NamesOnlyTheNodesOfACycle) {
  try {
    shape_of(5, {{0, 1}, {1, 2}, {2, 3}, {3, 1}, {3, 4}});
    ADD_FAILURE() << "the cycle was accepted";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(": '1' -> '2' -> '3' -> '1';"), std::string::npos);
  }
}

TEST(GraphPartition, AHostNodeSplitsOffOnlyWhatFollowsIt) {
  const Numbers units = partition(shape_of(6, {{0, 1}, {1, 2}, {2, 3}, {0, 4}, {4, 5}}),
                                  {true, false, true, true, true, true});
  EXPECT_EQ(units, (Numbers{0, 1, 2, 2, 0, 0}));
}

TEST(GraphPartition, NoNodeWaitsForAHostNodeThatItDoesNotFollow) {
  constexpr u32 kNodes = 40;
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const GraphShape shape = shape_of(kNodes, random_edges(random, kNodes, 8));
    std::vector<bool> fits(kNodes);
    std::generate(fits.begin(), fits.end(), [&] { return random() % 5 != 0; });
    const Numbers units = partition(shape, fits);

    std::vector<u64> host_nodes(kNodes);  // A bit for each that a node is, or follows.
    std::map<u32, u64> by_unit;
    for (const u32 node : shape.order()) {
      host_nodes[node] = fits[node] ? 0 : u64{1} << node;
      for (const u32 predecessor : shape.predecessors(node)) {
        ASSERT_LE(units[predecessor], units[node]);
        host_nodes[node] |= host_nodes[predecessor];
      }
      ASSERT_EQ(by_unit.emplace(units[node], host_nodes[node]).first->second, host_nodes[node]);
      ASSERT_TRUE(fits[node] || std::ranges::count(units, units[node]) == 1);
    }
  }
}

TEST(GraphLevels, ANodeIsAsEarlyAsItCanBeAndABarrierTakesNone) {
  const Levels levels(plan_of(6, {{0, 2}, {1, 2}, {2, 3}, {3, 5}, {0, 5}}, {2}));
  EXPECT_EQ(levels.nodes, (Numbers{0, 1, 4, 3, 5}));
  EXPECT_EQ(levels.offsets, (Numbers{0, 3, 4, 5}));
  EXPECT_FALSE(levels.is_chain());
  EXPECT_TRUE(Levels(plan_of(3, {{0, 1}, {1, 2}}, {1})).is_chain());
}

std::vector<WorkerList> lists_of(const SegmentPlan& plan, u32 lists, u32 capacity) {
  return deal_to_lists(plan, Levels(plan), std::vector<u64>(plan.size(), 1), lists, capacity);
}

TEST(WorkerLists, IndependentChainsNeverWaitForEachOther) {
  const SegmentPlan plan = plan_of(6, {{0, 2}, {2, 4}, {1, 3}, {3, 5}});
  const std::vector<WorkerList> lists = lists_of(plan, 4, 1);
  ASSERT_EQ(lists.size(), 2U);
  for (const WorkerList& list : lists) {
    EXPECT_EQ(list.size(), 3U);
    EXPECT_TRUE(std::ranges::none_of(list, &ListStep::is_awaited));
  }
  EXPECT_TRUE(lists_of(plan, 1, 1).empty()) << "a level does not fit";
}

/// Runs the lists' steps in a random order that their waits allow. Returns each node's turn.
Numbers play_lists(const std::vector<WorkerList>& lists, u32 nodes, std::mt19937& random) {
  Numbers turns(nodes);
  Numbers next(lists.size());
  std::array<u32, executor::kMaxLists> announced{};
  for (u32 turn = 1;; ++turn) {
    Numbers free;
    for (u32 list = 0; list < lists.size(); ++list) {
      if (next[list] < lists[list].size() &&
          std::ranges::equal(lists[list][next[list]].needs, announced, std::less_equal{})) {
        free.push_back(list);
      }
    }
    if (free.empty()) {
      return turns;
    }
    const u32 list = free[random() % free.size()];
    const ListStep& step = lists[list][next[list]++];
    for (const u32 node : step.nodes) {
      EXPECT_EQ(std::exchange(turns[node], turn), 0U);
    }
    announced[list] = step.is_awaited ? step.level + 1 : announced[list];
  }
}

TEST(WorkerLists, TheirWaitsKeepEveryEdgeAndLetEveryNodeRun) {
  constexpr u32 kNodes = 30;
  std::mt19937 random(2);
  int dealt = 0;
  for (int round = 0; round < 500; ++round) {
    const std::vector<Edge> edges = random_edges(random, kNodes, 4);
    if (const auto lists = lists_of(plan_of(kNodes, edges), 8, 2); !lists.empty()) {
      ++dealt;
      const Numbers turns = play_lists(lists, kNodes, random);
      ASSERT_EQ(std::ranges::count(turns, 0U), 0);
      for (const auto [from, to] : edges) {
        ASSERT_LT(turns[from], turns[to]);
      }
    }
  }
  EXPECT_GT(dealt, 50);
}

}  // namespace
}  // namespace ringlane::detail
