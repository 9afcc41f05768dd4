// The allow-list: the instructions and special registers that the adapter understands.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

using Words = std::initializer_list<std::string_view>;

inline bool is_among(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

enum class Role : std::uint8_t {
  none,        ///< Not an instruction.
  unknown,     ///< Not on the list.
  arithmetic,  ///< Its first operand follows from the others.
  varying,     ///< Its first operand may differ among threads whatever the others are.
  load,
  effect,      ///< It writes no register.
  barrier,     ///< Over the block.
  collective,  ///< Over the lanes that its last operand names.
  matrix,      ///< Over a whole warp.
  branch,
  call,
  ret,
  exit,
  trap,
};

Role role_of(const Statement& statement);

bool writes_first_operand(const Statement& statement);

/// Calls `visit(reg)` for each register that the statement writes.
template <typename Visitor>
void for_each_result(const Statement& statement, const Visitor& visit) {
  if (writes_first_operand(statement)) {
    for (const Term& term : statement.operands.front()) {
      if (term.kind == Term::Kind::reg) {
        visit(term.index);
      }
    }
  }
}

/// What for_each_input gives as the position of a guard's predicate.
inline constexpr std::size_t kGuardPosition = 0xffffffff;

/// Calls `visit(reg, operand's position)` for each register that the statement reads.
template <typename Visitor>
void for_each_input(const Statement& statement, const Visitor& visit) {
  if (statement.guard && statement.guard->predicate.kind == Term::Kind::reg) {
    visit(statement.guard->predicate.index, kGuardPosition);
  }
  const std::size_t first = writes_first_operand(statement) ? 1 : 0;
  for (std::size_t position = first; position < statement.operands.size(); ++position) {
    for (const Term& term : statement.operands[position]) {
      if (term.kind == Term::Kind::reg) {
        visit(term.index, position);
      }
    }
  }
}

/// The special registers that describe the task instead of the executor. Each but `warpid` has
/// three components.
enum class TaskRegister : std::uint8_t { tid, ntid, ctaid, nctaid, warpid };

std::optional<TaskRegister> task_register(std::string_view name);

/// Whether the state space is among the modifiers, alone or qualified as in `.shared::cta`.
bool names_space(const Statement& statement, std::string_view space);

/// Whether it works on 64-bit integers.
bool has_wide_type(const Statement& statement);

/// For a modifier such as ".f32" or ".bf16x2".
bool is_floating_type(std::string_view modifier);
bool has_floating_type(const Statement& statement);
/// Whether it works on floating-point numbers, and names no rounding mode.
bool leaves_rounding_open(const Statement& statement);

/// An operand of the form `name`, `name+4`, `[name]` or `[name+-4]`.
struct Reference {
  Index declaration = 0;
  std::int64_t displacement = 0;
  bool is_bracketed = false;
};

std::optional<Reference> reference_in(const Operand& operand);

/// Whether the variable is somewhere else, once adapted: in the arena, the arguments or the table.
bool is_relocated(const Declaration& declaration);

/// Whether a load or conversion in `.param` space concerns the kernel's arguments, as opposed to
/// those of a call.
bool reads_arguments(const Syntax& syntax, const Statement& statement);

/// The position among a call's operands of the function that it calls.
std::size_t callee_position(const Statement& call);

/// Whether every label that the statement names is known. A FlowGraph needs that.
bool has_known_labels(const Function& function, const Statement& statement);

/// Why a kernel that reaches this statement must take the launch path; empty if it need not.
std::string refusal_of(const Syntax& syntax, const Function& function, const Statement& statement);

}  // namespace ringlane::ptx
