// A register varies if a thread's identity or writable memory flows into it, or if it is written
// under divergent control. A statement is under divergent control if it lies between a branch on a
// varying register and that branch's immediate post-dominator. The two spread each other until
// nothing changes, and each register and statement is visited once.
#include "compile/ptx/divergence.hpp"

#include <utility>

#include "compile/ptx/instructions.hpp"

namespace ringlane::ptx {
namespace {

class Taint {
 public:
  Taint(const Syntax& syntax, const Function& function, const ControlFlow& flow)
      : syntax_(syntax),
        function_(function),
        graph_(flow.graph),
        control_(flow.graph, flow.post_dominators),
        readers_(function.register_count),
        is_varying_(function.register_count),
        is_tainted_(graph_.end),
        is_divergent_(graph_.end) {}

  std::vector<bool> solve() && {
    for (Index node = 0; node < graph_.end; ++node) {
      seed(node);
    }
    for (Index reg = 0; reg < function_.parameter_registers; ++reg) {
      vary(reg);
    }
    while (!pending_.empty()) {
      const Index node = pending_.back();
      pending_.pop_back();
      spread_from(node);
    }
    for (Index node = 0; node < graph_.end; ++node) {
      const auto& guard = function_.body[node].guard;
      is_divergent_[node] = is_divergent_[node] || (guard && is_varying_[guard->predicate.index]);
    }
    return std::move(is_divergent_);
  }

 private:
  void seed(Index node) {
    const Statement& statement = function_.body[node];
    // Every thread gets the same result from a vote at a barrier, whatever it put in.
    const bool is_vote = role_of(statement) == Role::barrier;
    for_each_input(statement, [&](Index reg, std::size_t operand) {
      if (!is_vote || operand == kGuardPosition) {
        readers_[reg].push_back(node);
      }
    });
    for (const Operand& operand : statement.operands) {
      for (const Term& term : operand) {
        if (term.kind == Term::Kind::undeclared && !is_same_for_block(term.text)) {
          taint(node);
        }
      }
    }
    if (is_source(statement)) {
      taint(node);
    }
  }

  static bool is_same_for_block(std::string_view special_register) {
    const auto known = task_register(special_register);
    return known && known != TaskRegister::tid && known != TaskRegister::warpid;
  }

  [[nodiscard]] bool is_source(const Statement& statement) const {
    switch (role_of(statement)) {
      case Role::varying:
      case Role::collective:
      case Role::matrix:
      case Role::call:
        return true;
      case Role::load:
        // Even one address gives two warps two values if someone writes in between. Kernels do
        // return on such a racy flag, and that works in an ordinary launch.
        return !names_space(statement, ".const") && !reads_arguments(syntax_, statement);
      default:
        return false;
    }
  }

  void taint(Index node) {
    if (!is_tainted_[node]) {
      is_tainted_[node] = true;
      pending_.push_back(node);
    }
  }

  void vary(Index reg) {
    if (!is_varying_[reg]) {
      is_varying_[reg] = true;
      for (const Index reader : readers_[reg]) {
        taint(reader);
      }
    }
  }

  void spread_from(Index node) {
    const Statement& statement = function_.body[node];
    for_each_result(statement, [this](Index reg) { vary(reg); });
    if (role_of(statement) == Role::branch && statement.text == "brx") {
      taint(target_of(statement));
    }
    control_.for_each_dependent(node, [this](Index dependent) {
      is_divergent_[dependent] = true;
      taint(dependent);
    });
  }

  const Syntax& syntax_;
  const Function& function_;
  const FlowGraph& graph_;
  ControlDependence control_;
  std::vector<std::vector<Index>> readers_;  // By register.
  std::vector<bool> is_varying_;             // By register.
  std::vector<bool> is_tainted_;  // By node: its result, or the way it goes, differs among threads.
  std::vector<bool> is_divergent_;
  std::vector<Index> pending_;
};

std::vector<bool> find_unfenced(const Function& function, const FlowGraph& graph,
                                const PostDominators& tree) {
  std::vector<bool> is_unfenced(graph.end + 1);
  std::vector<Index> pending;
  const auto reach = [&](Index node) {
    if (!is_unfenced[node]) {
      is_unfenced[node] = true;
      pending.push_back(node);
    }
  };
  for (Index node = 0; node <= graph.end; ++node) {
    if (node == graph.end || !tree.reaches_end(node)) {
      reach(node);
    }
  }
  while (!pending.empty()) {
    const Index node = pending.back();
    pending.pop_back();
    for (const Index predecessor : graph.predecessors[node]) {
      const Statement& statement = function.body[predecessor];
      if (role_of(statement) != Role::barrier || statement.guard) {
        reach(predecessor);
      }
    }
  }
  is_unfenced.pop_back();
  return is_unfenced;
}

}  // namespace

Divergence find_divergence(const Syntax& syntax, const Function& function,
                           const ControlFlow& flow) {
  return {.is_divergent = Taint(syntax, function, flow).solve(),
          .is_unfenced = find_unfenced(function, flow.graph, flow.post_dominators)};
}

}  // namespace ringlane::ptx
