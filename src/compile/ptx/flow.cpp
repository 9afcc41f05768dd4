#include "compile/ptx/flow.hpp"

#include <algorithm>
#include <utility>

#include "compile/ptx/instructions.hpp"

namespace ringlane::ptx {

FlowGraph::FlowGraph(const Function& function, const std::vector<Index>& exiting_calls)
    : end(static_cast<Index>(function.body.size())), successors(end + 1), predecessors(end + 1) {
  const auto link = [this](Index from, Index to) {
    successors[from].push_back(to);
    predecessors[to].push_back(from);
  };
  for (Index node = end, next = end; node-- > 0;) {
    const Statement& statement = function.body[node];
    if (statement.kind == Statement::Kind::targets) {
      for (const Operand& label : statement.operands) {
        link(node, label.front().index);
      }
      if (node == 0) {
        link(node, next);  // The function starts at node 0, whatever that is.
      }
      continue;
    }
    const Role role = role_of(statement);
    if (role == Role::branch) {
      link(node, target_of(statement));
    } else if (role == Role::ret || role == Role::exit) {
      link(node, end);
    }
    const bool leaves =
        role == Role::branch || role == Role::ret || role == Role::exit || role == Role::trap;
    if (!leaves || statement.guard) {
      link(node, next);
    }
    next = node;
  }
  for (const Index call : exiting_calls) {
    link(call, end);
  }
}

// Kosaraju's algorithm: in reverse post-order, each search against the edges finds one component.
Loops::Loops(const FlowGraph& graph) : rank_(graph.end + 1, kNowhere), loop_(rank_) {
  sort(graph);
  std::vector<Index> pending;
  for (const Index first : order_) {
    if (loop_[first] == kNowhere) {
      pending.push_back(first);
    }
    while (!pending.empty()) {
      const Index node = pending.back();
      pending.pop_back();
      for (const Index predecessor : graph.predecessors[node]) {
        const Index rank = rank_[predecessor];
        if (rank != kNowhere && rank >= rank_[first] && loop_[predecessor] == kNowhere) {
          loop_[predecessor] = first;
          pending.push_back(predecessor);
          any_ = true;
        }
      }
    }
  }
}

void Loops::sort(const FlowGraph& graph) {
  std::vector<bool> is_seen(graph.end + 1);
  is_seen[0] = true;
  std::vector<std::pair<Index, std::size_t>> stack{{0, 0}};
  while (!stack.empty()) {
    const Index node = stack.back().first;
    const std::size_t edge = stack.back().second++;
    if (edge == graph.successors[node].size()) {
      order_.push_back(node);
      stack.pop_back();
    } else if (const Index successor = graph.successors[node][edge]; !is_seen[successor]) {
      is_seen[successor] = true;
      stack.emplace_back(successor, 0);
    }
  }
  std::erase(order_, graph.end);
  std::ranges::reverse(order_);
  for (Index rank = 0; rank < order_.size(); ++rank) {
    rank_[order_[rank]] = rank;
  }
}

PostDominators::PostDominators(const FlowGraph& graph)
    : rank_(graph.end + 1, kNowhere), parent_(graph.end + 1, kNowhere) {
  search_backwards(graph);
  std::vector<std::vector<Index>> semi_dominated(visits_.size());
  for (auto rank = static_cast<Index>(visits_.size() - 1); rank > 0; --rank) {
    Visit& visit = visits_[rank];
    for (const Index successor : graph.successors[visit.node]) {
      if (reaches_end(successor)) {
        visit.semi = std::min(visit.semi, visits_[least_above(rank_[successor], rank)].semi);
      }
    }
    semi_dominated[visit.semi].push_back(rank);
    for (const Index other : std::exchange(semi_dominated[visit.above], {})) {
      visits_[other].like = least_above(other, rank - 1);
    }
  }
  for (const Visit& visit : visits_) {
    const Visit& like = visits_[visit.like];
    parent_[visit.node] = like.semi < visit.semi ? parent_[like.node] : visits_[visit.semi].node;
  }
}

void PostDominators::search_backwards(const FlowGraph& graph) {
  std::vector<std::pair<Index, Index>> stack{{graph.end, 0}};
  while (!stack.empty()) {
    const auto [node, above] = stack.back();
    stack.pop_back();
    if (!reaches_end(node)) {
      const Index rank = rank_[node] = static_cast<Index>(visits_.size());
      visits_.push_back({node, above, rank, rank, rank});
      for (const Index predecessor : graph.predecessors[node]) {
        stack.emplace_back(predecessor, rank);
      }
    }
  }
}

// Of `start` and its ancestors that rank after `bound`, that with the least semi-dominator. It
// shortens the path for the next time.
Index PostDominators::least_above(Index start, Index bound) {
  std::vector<Index> path;
  for (Index rank = start; visits_[rank].above > bound; rank = visits_[rank].above) {
    path.push_back(rank);
  }
  for (; !path.empty(); path.pop_back()) {
    Visit& visit = visits_[path.back()];
    const Visit& above = visits_[visit.above];
    if (visits_[above.least].semi < visits_[visit.least].semi) {
      visit.least = above.least;
    }
    visit.above = above.above;
  }
  return visits_[start].least;
}

}  // namespace ringlane::ptx
