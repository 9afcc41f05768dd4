// A function's control flow: its graph, loops and post-dominators.
#pragma once

#include <limits>
#include <vector>

#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

inline constexpr Index kNowhere = std::numeric_limits<Index>::max();

/// The label that `bra` names, or the table of labels that `brx.idx` names.
inline Index target_of(const Statement& branch) { return branch.operands.back().front().index; }

/// One node for each statement, and one more for the function's end. Only branches lead to a table,
/// and it leads to its labels, so branches that share a table do not multiply its edges.
struct FlowGraph {
  /// Every label that `function` names must be known. `exiting_calls` are the statements that call
  /// a function which may end the thread.
  FlowGraph(const Function& function, const std::vector<Index>& exiting_calls);

  Index end;
  std::vector<std::vector<Index>> successors;
  std::vector<std::vector<Index>> predecessors;
};

/// The statements that can run, in reverse post-order, and the loops among them. Nested loops count
/// as one: a loop is a strongly connected component.
class Loops {
 public:
  explicit Loops(const FlowGraph& graph);

  /// A statement comes after its predecessors, except for those that reach it by a back edge.
  [[nodiscard]] const std::vector<Index>& order() const { return order_; }
  /// The statement's place in order(), or kNowhere if it cannot run.
  [[nodiscard]] Index rank(Index node) const { return rank_[node]; }
  /// The first statement of the outermost loop around this one, or kNowhere.
  [[nodiscard]] Index loop_of(Index node) const { return loop_[node]; }
  [[nodiscard]] bool is_back_edge(Index from, Index to) const { return rank_[to] <= rank_[from]; }
  [[nodiscard]] bool any() const { return any_; }

 private:
  void sort(const FlowGraph& graph);

  std::vector<Index> order_;
  std::vector<Index> rank_;
  std::vector<Index> loop_;
  bool any_ = false;
};

/// The post-dominator tree, by Lengauer and Tarjan's algorithm, which no shape of graph makes slow.
/// Nodes that never reach the end, such as a trap, are left out.
class PostDominators {
 public:
  explicit PostDominators(const FlowGraph& graph);

  [[nodiscard]] const std::vector<Index>& parents() const { return parent_; }
  [[nodiscard]] bool reaches_end(Index node) const { return rank_[node] != kNowhere; }
  /// For two nodes on one path to the tree's root.
  [[nodiscard]] bool is_below(Index node, Index other) const { return rank_[node] > rank_[other]; }

 private:
  // All but `node` are ranks: places in the search's pre-order.
  struct Visit {
    Index node;
    Index above;  // Its parent in the search, and later an ancestor.
    Index semi;   // Its semi-dominator.
    Index least;  // That with the least `semi`, from here to just below `above`.
    Index like;   // The same, to just below `semi`. If that one's is less, they have one parent.
  };

  void search_backwards(const FlowGraph& graph);
  Index least_above(Index start, Index bound);

  std::vector<Index> rank_;    // By node.
  std::vector<Index> parent_;  // By node.
  std::vector<Visit> visits_;  // By rank.
};

/// Finds the statements that are control dependent on a branch: those between it and its immediate
/// post-dominator. Over all calls, it skips most of those that it has given before.
class ControlDependence {
 public:
  ControlDependence(const FlowGraph& graph, const PostDominators& tree)
      : graph_(graph), tree_(tree), next_unseen_(tree.parents()) {}

  /// Calls `visit` for each. The sides of branches among them are left to further calls.
  template <typename Visitor>
  void for_each_dependent(Index branch, const Visitor& visit) {
    const Index join = tree_.parents()[branch];
    for (Index node : graph_.successors[branch]) {
      if (!tree_.reaches_end(node)) {
        visit(node);
        continue;
      }
      while (tree_.is_below(node, join)) {
        visit(node);
        const Index next = next_unseen_[node];
        next_unseen_[node] = tree_.is_below(next, join) ? join : next;
        node = next;
      }
    }
  }

 private:
  const FlowGraph& graph_;
  const PostDominators& tree_;
  std::vector<Index> next_unseen_;  // An ancestor in the tree; every node in between was visited.
};

/// All of the above, for one function.
struct ControlFlow {
  ControlFlow(const Function& function, const std::vector<Index>& exiting_calls)
      : graph(function, exiting_calls), loops(graph), post_dominators(graph) {}

  FlowGraph graph;
  Loops loops;
  PostDominators post_dominators;
};

}  // namespace ringlane::ptx
