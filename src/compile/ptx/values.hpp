// A function's data flow: which statements may read the result of which.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compile/ptx/flow.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

/// One node for each statement, then one for each register. Within a basic block, an edge leads
/// from a statement straight to those that read its result. Between blocks, values pass through the
/// register's node. Statements that cannot run, or whose results nobody needs, have no edges.
class ValueGraph {
 public:
  struct Input {
    Index node;
    Index operand;  ///< Of a statement: the position, or kGuardPosition.
  };

  ValueGraph(const Function& function, const ControlFlow& flow);

  [[nodiscard]] Index size() const { return static_cast<Index>(inputs_.size()); }
  [[nodiscard]] bool is_register(Index node) const { return node >= statements_; }
  [[nodiscard]] Index node_of_register(Index reg) const { return statements_ + reg; }
  [[nodiscard]] const std::vector<Input>& inputs(Index node) const { return inputs_[node]; }
  [[nodiscard]] const std::vector<Index>& users(Index node) const { return users_[node]; }

  /// Marks each node once `inputs_needed(node)` of its inputs are marked. With 0, it starts marked.
  [[nodiscard]] std::vector<bool> mark_forwards(
      const std::function<std::size_t(Index node)>& inputs_needed) const;

  /// Marks the nodes that `is_seed`, and each input of a marked node to which it `passes` the mark.
  [[nodiscard]] std::vector<bool> mark_backwards(
      const std::function<bool(Index node)>& is_seed,
      const std::function<bool(Index input, Index user)>& passes) const;

 private:
  void link_block_by_block(const Function& function, const ControlFlow& flow);

  Index statements_;
  std::vector<std::vector<Input>> inputs_;
  std::vector<std::vector<Index>> users_;
};

/// Whether the statement matters even if nothing reads its result.
bool has_effect(const Statement& statement);

}  // namespace ringlane::ptx
