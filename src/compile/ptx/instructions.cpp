#include "compile/ptx/instructions.hpp"

#include <fmt/core.h>

#include <limits>
#include <unordered_map>

namespace ringlane::ptx {
namespace {

// The arena's alignment, which no variable in it can exceed.
constexpr std::uint64_t kMaxSharedAlignment = 128;
constexpr std::string_view kClusters = "it uses thread block clusters";

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::unordered_map<std::string_view, Role> make_roles() {
  std::unordered_map<std::string_view, Role> roles;
  const auto add = [&roles](Role role, Words opcodes) {
    for (const std::string_view opcode : opcodes) {
      roles.emplace(opcode, role);
    }
  };
  add(Role::arithmetic,
      {"abs",   "add",      "and",  "bfe",   "bfi",  "bfind", "bmsk", "brev", "clz",
       "cnot",  "copysign", "cos",  "cvt",   "cvta", "div",   "dp2a", "dp4a", "ex2",
       "fma",   "fns",      "lg2",  "lop3",  "mad",  "mad24", "max",  "min",  "mov",
       "mul",   "mul24",    "neg",  "not",   "or",   "popc",  "prmt", "rcp",  "rem",
       "rsqrt", "sad",      "selp", "set",   "setp", "shf",   "shl",  "shr",  "sin",
       "slct",  "sqrt",     "sub",  "szext", "tanh", "testp", "xor"});
  add(Role::arithmetic,
      {"vabsdiff", "vabsdiff2", "vabsdiff4", "vadd",  "vadd2", "vadd4", "vavrg2", "vavrg4",
       "vmad",     "vmax",      "vmax2",     "vmax4", "vmin",  "vmin2", "vmin4",  "vset",
       "vset2",    "vset4",     "vshl",      "vshr",  "vsub",  "vsub2", "vsub4"});
  // The first three read the carry flag, which the analysis does not follow.
  add(Role::varying, {"addc", "madc", "subc", "activemask", "atom", "createpolicy", "isspacep"});
  add(Role::load, {"ld", "ldu"});
  add(Role::effect, {"applypriority", "cp", "discard", "fence", "membar", "nanosleep", "pmevent",
                     "prefetch", "prefetchu", "red", "st"});
  add(Role::barrier, {"bar", "barrier"});
  add(Role::collective, {"elect", "match", "redux", "shfl", "vote"});
  add(Role::matrix, {"ldmatrix", "mma", "movmatrix", "stmatrix", "wmma"});
  add(Role::branch, {"bra", "brx"});
  add(Role::call, {"call"});
  add(Role::ret, {"ret"});
  add(Role::exit, {"exit"});
  add(Role::trap, {"trap"});
  return roles;
}

std::string refusal_of_opcode(std::string_view opcode) {
  if (is_among(opcode, {"tex", "tld4", "txq", "suld", "sust", "sured", "suq"})) {
    return "it uses textures or surfaces, whose cache is not refreshed between tasks";
  }
  if (is_among(opcode, {"alloca", "stacksave", "stackrestore"})) {
    return "it allocates on the stack at run time";
  }
  if (is_among(opcode, {"mapa", "getctarank", "clusterlaunchcontrol"})) {
    return std::string(kClusters);
  }
  return fmt::format("it uses the instruction '{}', which the adapter does not handle", opcode);
}

std::string refusal_of_modifiers(const Statement& statement) {
  std::string opcode(statement.text);
  for (const std::string_view modifier : statement.modifiers) {
    opcode += modifier;
    if (contains(modifier, "cluster")) {
      return std::string(kClusters);
    }
    const bool is_asynchronous = is_among(modifier, {".bulk", ".tensormap"}) ||
                                 modifier.starts_with(".mbarrier") ||
                                 (modifier == ".async" && statement.text != "cp");
    if (is_asynchronous) {
      return refusal_of_opcode(opcode);
    }
  }
  const bool moves_space = names_space(statement, ".const") || names_space(statement, ".param");
  if (moves_space && !is_among(statement.text, {"ld", "st", "cvta"})) {
    return fmt::format("it uses '{}' on constant or parameter memory", statement.text);
  }
  return {};
}

std::string refusal_of_barrier(const Statement& barrier) {
  // `bar.sync 0`, or `bar.red result, 0, predicate`.
  const bool is_vote = barrier.has(".red");
  if ((is_vote || barrier.has(".sync")) && barrier.operands.size() == (is_vote ? 3 : 1)) {
    const Operand& number = barrier.operands[is_vote ? 1 : 0];
    if (number.size() == 1 && integer_value(number.front().text) == 0) {
      return {};
    }
  }
  return "it uses numbered barriers of its own";
}

std::string refusal_of_call(const Syntax& syntax, const Statement& call) {
  const std::size_t position = callee_position(call);
  if (position >= call.operands.size() || call.operands.size() > position + 2 ||
      call.operands[position].front().kind != Term::Kind::function) {
    return "it calls through a function pointer or a virtual function";
  }
  const Term& name = call.operands[position].front();
  const Function& callee = syntax.functions[name.index];
  if (callee.is_defined && !callee.is_kernel) {
    return {};
  }
  if (name.text == "vprintf") {
    return "it calls printf";
  }
  if (name.text == "__assertfail") {
    return "it uses assert; compile with -D NDEBUG to leave that out";
  }
  if (name.text == "malloc" || name.text == "free") {
    return "it allocates memory with malloc or new";
  }
  return fmt::format("it calls '{}', which its program does not define", name.text);
}

bool is_label(const Operand& operand) {
  return operand.size() == 1 && operand.front().kind == Term::Kind::label;
}

std::string refusal_of_role(const Syntax& syntax, const Function& function,
                            const Statement& statement) {
  switch (role_of(statement)) {
    case Role::unknown:
      return refusal_of_opcode(statement.text);
    case Role::barrier:
      return refusal_of_barrier(statement);
    case Role::call:
      return refusal_of_call(syntax, statement);
    case Role::collective:
      if (!statement.has(".sync") || statement.operands.empty()) {
        return fmt::format("it uses '{}' without a mask of lanes", statement.text);
      }
      return {};
    case Role::load:
      if (!function.is_kernel && reads_arguments(syntax, statement)) {
        return "a function that it calls reads parameters through a pointer";
      }
      if (syntax.stores_constant_offsets && names_space(statement, ".const")) {
        return "a variable of its program holds an offset into constant memory";
      }
      return {};
    default:
      return {};
  }
}

std::string refusal_of_undeclared(const Operand& operand) {
  const std::string_view name = operand.front().text;
  if (const auto known = task_register(name)) {
    const bool is_component = operand.size() == 2 && is_among(operand[1].text, {".x", ".y", ".z"});
    if (*known == TaskRegister::warpid ? operand.size() == 1 : is_component) {
      return {};
    }
  }
  // These mean in the executor what they mean in an ordinary launch.
  if (is_among(name, {"%laneid", "%lanemask_eq", "%lanemask_le", "%lanemask_lt", "%lanemask_ge",
                      "%lanemask_gt", "%clock", "%clock_hi", "%clock64", "%globaltimer",
                      "%globaltimer_lo", "%globaltimer_hi", "%smid", "%nsmid", "%nwarpid"})) {
    return {};
  }
  if (contains(name, "cluster")) {
    return std::string(kClusters);
  }
  if (name.starts_with("%reserved_smem")) {
    return "it uses the driver's reserved shared memory, as tiles of more than 32 threads do";
  }
  if (name.starts_with("%envreg")) {
    return "it uses a cooperative grid group";
  }
  return fmt::format("it reads '{}', which the adapter does not handle", name);
}

std::string refusal_of_variable(const Declaration& variable, const Statement& statement,
                                const Operand& operand) {
  const bool is_device_memory =
      variable.space == Space::global || variable.space == Space::constant;
  if (is_device_memory && variable.is_extern) {
    return fmt::format("it uses '{}', which its program does not define", variable.name);
  }
  if (variable.is_opaque && variable.space == Space::global) {
    return fmt::format("it uses '{}', which is a managed variable or a texture", variable.name);
  }
  if (variable.space == Space::shared && variable.alignment_bytes > kMaxSharedAlignment) {
    return fmt::format("it aligns shared memory to more than {} bytes", kMaxSharedAlignment);
  }
  if (!is_relocated(variable) && variable.is_in_function) {
    return {};
  }
  if (!is_relocated(variable) || variable.is_opaque ||
      (is_device_memory && variable.is_in_function)) {
    return fmt::format("it uses '{}', a kind of variable that the adapter does not handle",
                       variable.name);
  }
  const auto reference = reference_in(operand);
  const bool takes_address =
      is_among(statement.text, {"mov", "cvta"}) && (has_wide_type(statement) || !is_device_memory);
  if (!reference || !(reference->is_bracketed || takes_address)) {
    return fmt::format("it addresses '{}' in a way that the adapter does not handle",
                       variable.name);
  }
  return {};
}

std::string refusal_of_operand(const Syntax& syntax, const Statement& statement,
                               const Operand& operand) {
  for (const Term& term : operand) {
    std::string refusal;
    if (term.kind == Term::Kind::undeclared) {
      refusal = &term == operand.data()
                    ? refusal_of_undeclared(operand)
                    : fmt::format("it uses '{}' where the adapter cannot follow it", term.text);
    } else if (term.kind == Term::Kind::declaration) {
      refusal = refusal_of_variable(syntax.declarations[term.index], statement, operand);
    } else if (term.kind == Term::Kind::function && statement.text != "call") {
      refusal = "it takes the address of a function";
    }
    if (!refusal.empty()) {
      return refusal;
    }
  }
  return {};
}

}  // namespace

Role role_of(const Statement& statement) {
  if (statement.kind != Statement::Kind::instruction) {
    return Role::none;
  }
  static const auto roles = make_roles();
  const auto found = roles.find(statement.text);
  if (found == roles.end()) {
    return Role::unknown;
  }
  return found->second == Role::barrier && statement.has(".warp") ? Role::collective
                                                                  : found->second;
}

bool writes_first_operand(const Statement& statement) {
  if (statement.operands.empty() || statement.operands.front().front().text == "[") {
    return false;
  }
  switch (role_of(statement)) {
    case Role::unknown:
    case Role::arithmetic:
    case Role::varying:
    case Role::load:
    case Role::matrix:
      return true;
    case Role::barrier:
      return statement.has(".red");
    case Role::collective:
      return statement.operands.size() > 1;
    case Role::call:
      return callee_position(statement) == 1;
    default:
      return false;
  }
}

std::optional<TaskRegister> task_register(std::string_view name) {
  const Words names = {"%tid", "%ntid", "%ctaid", "%nctaid", "%warpid"};
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    return std::nullopt;
  }
  return static_cast<TaskRegister>(found - names.begin());
}

bool names_space(const Statement& statement, std::string_view space) {
  return std::ranges::any_of(statement.modifiers, [space](std::string_view modifier) {
    return modifier.substr(0, modifier.find(':')) == space;
  });
}

bool has_wide_type(const Statement& statement) {
  return statement.has(".u64") || statement.has(".b64") || statement.has(".s64");
}

bool is_floating_type(std::string_view modifier) {
  return is_among(modifier, {".f32", ".f64", ".f16", ".f16x2", ".bf16", ".bf16x2", ".f32x2"});
}

bool has_floating_type(const Statement& statement) {
  return std::ranges::any_of(statement.modifiers, is_floating_type);
}

bool leaves_rounding_open(const Statement& statement) {
  return has_floating_type(statement) &&
         std::ranges::none_of(statement.modifiers, [](std::string_view modifier) {
           return is_among(modifier, {".rn", ".rz", ".rm", ".rp"});
         });
}

std::optional<Reference> reference_in(const Operand& operand) {
  const bool is_bracketed = operand.front().text == "[" && operand.back().text == "]";
  auto term = operand.begin() + (is_bracketed ? 1 : 0);
  const auto end = operand.end() - (is_bracketed ? 1 : 0);
  if (term == end || term->kind != Term::Kind::declaration) {
    return std::nullopt;
  }
  Reference reference{.declaration = term->index, .is_bracketed = is_bracketed};
  std::int64_t sign = 1;
  for (++term; term != end; ++term) {
    if (term->text == "-") {
      sign = -sign;
    } else if (term->text != "+") {
      const auto value = integer_value(term->text);
      if (!value || *value > std::numeric_limits<std::int32_t>::max()) {
        return std::nullopt;
      }
      reference.displacement += sign * static_cast<std::int64_t>(*value);
      sign = 1;
    }
  }
  return reference;
}

bool is_relocated(const Declaration& declaration) {
  return declaration.space == Space::kernel_param || declaration.space == Space::shared ||
         declaration.space == Space::global || declaration.space == Space::constant;
}

bool reads_arguments(const Syntax& syntax, const Statement& statement) {
  if (!names_space(statement, ".param") || statement.text == "st" ||
      statement.operands.size() < 2) {
    return false;
  }
  return std::ranges::none_of(statement.operands[1], [&syntax](const Term& term) {
    return term.kind == Term::Kind::declaration &&
           syntax.declarations[term.index].space == Space::param;
  });
}

std::size_t callee_position(const Statement& call) {
  return !call.operands.empty() && call.operands.front().front().text == "(" ? 1 : 0;
}

bool has_known_labels(const Function& function, const Statement& statement) {
  if (statement.kind == Statement::Kind::targets) {
    return std::ranges::all_of(statement.operands, is_label);
  }
  if (role_of(statement) != Role::branch) {
    return true;
  }
  if (statement.operands.empty() || !is_label(statement.operands.back())) {
    return false;
  }
  const Statement& target = function.body[statement.operands.back().front().index];
  return (target.kind == Statement::Kind::targets) == (statement.text == "brx");
}

std::string refusal_of(const Syntax& syntax, const Function& function, const Statement& statement) {
  if (!has_known_labels(function, statement)) {
    return "it branches to an unknown label";
  }
  if (statement.kind != Statement::Kind::instruction) {
    return {};
  }
  std::string refusal = refusal_of_modifiers(statement);
  if (refusal.empty()) {
    refusal = refusal_of_role(syntax, function, statement);
  }
  if (refusal.empty() && statement.guard && statement.guard->predicate.kind != Term::Kind::reg) {
    refusal = refusal_of_undeclared({statement.guard->predicate});
    refusal = refusal.empty() ? "it guards an instruction with what is no predicate" : refusal;
  }
  for (const Operand& operand : statement.operands) {
    if (refusal.empty()) {
      refusal = refusal_of_operand(syntax, statement, operand);
    }
  }
  return refusal;
}

}  // namespace ringlane::ptx
