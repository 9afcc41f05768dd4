#include "compile/ptx/values.hpp"

#include <map>

#include "compile/ptx/instructions.hpp"

namespace ringlane::ptx {

bool has_effect(const Statement& statement) {
  const Role role = role_of(statement);
  return role != Role::none && role != Role::arithmetic &&
         (!writes_first_operand(statement) || role == Role::call || role == Role::barrier ||
          statement.text == "atom");
}

ValueGraph::ValueGraph(const Function& function, const ControlFlow& flow)
    : statements_(flow.graph.end),
      inputs_(statements_ + function.register_count),
      users_(inputs_.size()) {
  link_block_by_block(function, flow);
  const std::vector<bool> is_live = mark_backwards(
      [&](Index node) {
        return is_register(node) ? node - statements_ < function.parameter_registers
                                 : has_effect(function.body[node]);
      },
      [](Index /*input*/, Index /*user*/) { return true; });
  for (Index node = 0; node < size(); ++node) {
    if (!is_live[node]) {
      inputs_[node].clear();
    }
    for (const Input& input : inputs_[node]) {
      users_[input.node].push_back(node);
    }
  }
}

// In reverse post-order, the statements of a basic block are consecutive.
void ValueGraph::link_block_by_block(const Function& function, const ControlFlow& flow) {
  std::map<Index, Index> writers;  // By register: the statement of this block that last wrote it.
  const auto publish = [&](Index reg, Index writer) {
    inputs_[node_of_register(reg)].push_back({writer, 0});
  };
  for (const Index node : flow.loops.order()) {
    const Statement& statement = function.body[node];
    for_each_input(statement, [&](Index reg, std::size_t operand) {
      const auto writer = writers.find(reg);
      inputs_[node].push_back({writer == writers.end() ? node_of_register(reg) : writer->second,
                               static_cast<Index>(operand)});
    });
    for_each_result(statement, [&](Index reg) {
      if (!statement.guard) {
        writers[reg] = node;
        return;
      }
      // The register now holds either value, as where two blocks join.
      if (const auto earlier = writers.extract(reg)) {
        publish(reg, earlier.mapped());
      }
      publish(reg, node);
    });

    const std::vector<Index>& next = flow.graph.successors[node];
    if (next.size() != 1 || next[0] == flow.graph.end || next[0] == 0 ||
        flow.graph.predecessors[next[0]].size() != 1) {
      for (const auto& [reg, writer] : writers) {
        publish(reg, writer);
      }
      writers.clear();
    }
  }
}

std::vector<bool> ValueGraph::mark_forwards(
    const std::function<std::size_t(Index)>& inputs_needed) const {
  std::vector<std::size_t> missing(size());
  std::vector<Index> pending;
  for (Index node = 0; node < size(); ++node) {
    missing[node] = inputs_needed(node);
    if (missing[node] == 0) {
      pending.push_back(node);
    }
  }
  std::vector<bool> is_marked(size());
  while (!pending.empty()) {
    const Index node = pending.back();
    pending.pop_back();
    is_marked[node] = true;
    for (const Index user : users_[node]) {
      if (missing[user] > 0 && --missing[user] == 0) {
        pending.push_back(user);
      }
    }
  }
  return is_marked;
}

std::vector<bool> ValueGraph::mark_backwards(
    const std::function<bool(Index)>& is_seed,
    const std::function<bool(Index, Index)>& passes) const {
  std::vector<bool> is_marked(size());
  std::vector<Index> pending;
  for (Index node = 0; node < size(); ++node) {
    if (is_seed(node)) {
      is_marked[node] = true;
      pending.push_back(node);
    }
  }
  while (!pending.empty()) {
    const Index user = pending.back();
    pending.pop_back();
    for (const Input& input : inputs_[user]) {
      if (!is_marked[input.node] && passes(input.node, user)) {
        is_marked[input.node] = true;
        pending.push_back(input.node);
      }
    }
  }
  return is_marked;
}

}  // namespace ringlane::ptx
