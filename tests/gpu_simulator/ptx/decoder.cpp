#include "ptx/decoder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "device/instructions.hpp"

namespace simulator {
namespace {

using Kind = Symbol::Kind;

// The ranks are the post-order of a depth-first search backwards from the exits. So a
// post-dominator ranks above all that leads to it, and lanes that wait there are joined by the
// others, as on a GPU.
void rank(std::vector<Instruction>& code) {
  const u32 end = code.size();
  std::vector<std::vector<u32>> sources(end + 1);
  for (u32 at = 0; at < end; ++at) {
    const Instruction& in = code[at];
    const bool is_branch = in.run == branch || in.run == branch_if_index;
    const bool leaves = in.run == return_from_call || in.run == exit_thread;
    if (is_branch || leaves) {
      sources[leaves ? end : at + in.offset].push_back(at);
    }
    if (is_branch) {
      code[at + in.offset].joins = true;
    }
    if (in.guard || !(in.run == branch || leaves)) {
      sources[at + 1].push_back(at);
    }
  }
  std::vector<bool> seen(end + 1);
  u32 next_rank = 0;
  for (u32 root = end + 1; root-- > 0;) {  // Later roots are in loops that have no exit.
    for (std::vector<u32> path(seen[root] ? 0 : 1, root); !path.empty();) {
      const u32 at = path.back();
      seen[at] = true;
      const auto source = std::ranges::find_if(sources[at], [&](u32 each) { return !seen[each]; });
      if (source != sources[at].end()) {
        path.push_back(*source);
        continue;
      }
      path.pop_back();
      if (at != end) {
        code[at].rank = next_rank++;
      }
    }
  }
}

class Decoder {
 public:
  Decoder(Program& program, Function& function, Tokens& tokens, const Symbols& symbols)
      : program_(program), function_(function), tokens_(tokens), outer_(symbols) {}

  void read_function() {
    function_.signature.results = read_parameters();
    text_ = tokens_.take();
    function_.signature.parameters = read_parameters();
    while (!tokens_.accept("{")) {
      read_tuning();
    }
    read_block();
    if (!branches_.empty()) {
      tokens_.fail(fmt::format("unknown label '{}'", branches_[0].second));
    }
    emit({.run = return_from_call});
    function_.stack_bytes = round_up(function_.stack_bytes, kStackAlignment);
    rank(function_.code);
  }

 private:
  static constexpr u32 kStackAlignment = 128;

  std::vector<Slot> read_parameters() {
    std::vector<Slot> slots;
    for (bool more = tokens_.accept("("); more && !tokens_.accept(")"); tokens_.accept(",")) {
      const std::string_view space = tokens_.take();
      const Declaration parameter(tokens_);
      if (function_.is_kernel) {
        const u32 offset = round_up(function_.argument_bytes, parameter.alignment);
        function_.argument_bytes = offset + parameter.size_bytes;
        scopes_.back()[parameter.name] = {Kind::address, kArgumentsAddress + offset};
        slots.push_back({.offset = offset});
      } else {
        slots.push_back(slot_of(declare(space, parameter)));
      }
      slots.back().size_bytes = parameter.size_bytes;
    }
    return slots;
  }

  void read_tuning() {
    const std::string_view directive = tokens_.take();
    Dim values{1, 1, 1};
    for (u32 axis = 0; axis < 3 && tokens_.at_number(); ++axis, tokens_.accept(",")) {
      values[axis] = tokens_.number();
    }
    if (directive == ".maxnreg") {
      function_.registers = values[0];
    } else if (directive == ".maxntid" || directive == ".reqntid") {
      function_.max_threads = volume(values);
      function_.required_block = directive == ".reqntid" ? std::optional(values) : std::nullopt;
    } else if (directive == ".reqnctapercluster") {
      function_.required_cluster = values;
    }
  }

  Symbol declare(std::string_view space, const Declaration& variable) {
    Symbol symbol{Kind::row, function_.rows, variable.registers};
    if (space == ".reg") {
      function_.rows += std::max(variable.registers, 1U);
    } else if (space == ".param" || space == ".local") {
      symbol = {Kind::stack, round_up(stack_top_, variable.alignment), variable.size_bytes};
      stack_top_ = symbol.value + symbol.size;
      function_.stack_bytes = std::max(function_.stack_bytes, stack_top_);
      function_.local_bytes += space == ".local" ? symbol.size : 0;
    } else {
      symbol = define_variable(program_, space, variable, tokens_);
      initialise(symbol, variable.type, tokens_, outer_);
    }
    return scopes_.back()[variable.name] = symbol;
  }

  void read_block() {
    scopes_.emplace_back();
    const u32 stack_top = stack_top_;
    auto outer_branches = std::exchange(branches_, {});
    while (!tokens_.accept("}")) {
      read_statement();
    }
    for (const auto& [at, label] : branches_) {
      if (const auto found = scopes_.back().find(label); found != scopes_.back().end()) {
        function_.code[at].offset = found->second.value - at;
      } else {
        outer_branches.emplace_back(at, label);
      }
    }
    branches_ = std::move(outer_branches);
    stack_top_ = stack_top;
    scopes_.pop_back();
  }

  void read_statement() {
    if (tokens_.accept("{")) {
      read_block();
    } else if (tokens_.peek(1) == ":") {
      const std::string_view label = tokens_.take();
      tokens_.take();
      scopes_.back()[label] = {Kind::label, function_.code.size()};
      if (tokens_.accept(".branchtargets")) {
        for (auto& targets = branch_tables_[label] = {}; !tokens_.accept(";");
             tokens_.accept(",")) {
          targets.push_back(tokens_.take());
        }
      }
    } else if (tokens_.accept(".pragma") || tokens_.accept(".callprototype") ||
               tokens_.accept(".calltargets")) {
      tokens_.skip_past(";");
    } else if (tokens_.peek().starts_with('.')) {
      const std::string_view space = tokens_.take();
      Declaration variable(tokens_);
      for (declare(space, variable); tokens_.accept(","); declare(space, variable)) {
        variable.read_name(tokens_);
      }
      tokens_.expect(";");
    } else if (!tokens_.accept(";")) {
      read_instruction();
    }
  }

  void read_instruction() {
    const std::string_view rest = tokens_.text.substr(tokens_.peek().data() - tokens_.text.data());
    text_ = rest.substr(0, rest.find(';'));
    Instruction in;
    if (tokens_.accept("@")) {
      in.guard = read_value({});
    }
    Opcode opcode(tokens_.take());
    if (function_.target < oldest_target(opcode)) {
      tokens_.fail(fmt::format("'{}' needs .target sm_{}", text_, oldest_target(opcode)));
    }
    if (opcode.name == "bra") {
      in.run = branch;
      emit_branch(in, tokens_.take());
    } else if (opcode.name == "brx") {
      in.run = branch_if_index;
      in.operands = {read_value({})};
      tokens_.expect(",");
      for (const std::string_view label : branch_tables_[tokens_.take()]) {
        emit_branch(in, label);
        ++in.mode;
      }
    } else if (opcode.name == "call") {
      read_call(in);
    } else {
      read_operands(opcode, in);
      if (opcode.take("aligned") ||
          (opcode.name == "bar" && !opcode.modifiers.empty() && opcode.modifiers[0] != "warp")) {
        emit({.run = align_warp, .guard = in.guard});
      }
      choose_handler(opcode, in);
      emit(std::move(in));
    }
    tokens_.expect(";");
  }

  void read_operands(Opcode& opcode, Instruction& in) {
    in.type = opcode.types.empty() ? Type{} : opcode.types.front();
    in.source_type = opcode.types.empty() ? Type{} : opcode.types.back();
    opcode.starts_with_vector = tokens_.peek() == "{";
    for (bool has_address = false; tokens_.peek() != ";";) {
      if (tokens_.accept(",") || tokens_.accept("{") || tokens_.accept("}") ||
          tokens_.accept("]")) {
        continue;
      }
      if (tokens_.accept("|")) {
        in.second_result = read_value({});
      } else if (tokens_.accept("[") && !std::exchange(has_address, true)) {
        std::tie(in.address, in.offset) = read_sum({});
      } else {
        in.operands.push_back(read_value(in.source_type));
      }
    }
  }

  void read_call(Instruction& in) {
    const auto read_slots = [&] {
      std::vector<Slot> slots;
      for (bool more = tokens_.accept("("); more && !tokens_.accept(")"); tokens_.accept(",")) {
        const std::optional<Symbol> symbol = find(tokens_.peek());
        const bool is_on_stack = symbol && symbol->kind == Kind::stack;
        slots.push_back(is_on_stack ? slot_of(*find(tokens_.take())) : Slot{read_value({})});
      }
      tokens_.accept(",");
      return slots;
    };
    Signature& signature = function_.calls.emplace_back();
    signature.results = read_slots();
    if (const std::optional<Symbol> callee = find(tokens_.peek()); callee && callee->function) {
      tokens_.take();
      function_.callees.insert(callee->function);
      in.address = constant(callee->value);
    } else {
      function_.calls_indirectly = true;
      in.address = read_value({});
    }
    tokens_.accept(",");
    signature.parameters = read_slots();
    if (tokens_.peek() != ";") {
      tokens_.take();  // The prototype.
    }
    in.run = call_function;
    in.call = &signature;
    emit(std::move(in));
  }

  /// A base and an offset.
  std::pair<Operand, s64> read_sum(Type type) {
    if (tokens_.at_number()) {
      return {constant(tokens_.number(type)), tokens_.offset()};
    }
    const std::string_view name = tokens_.take();
    const s64 offset = tokens_.offset();
    const std::optional<Symbol> symbol = find(name);
    if (name == "_" || name == "WARP_SZ") {
      return {name == "_" ? Operand{} : constant(kWarpSize), offset};
    }
    if (!symbol && !name.starts_with('%')) {
      tokens_.fail(fmt::format("undefined reference to '{}'", name));
    }
    if (!symbol) {
      return {compute(read_special_register(name)), offset};
    }
    if (symbol->kind == Kind::row) {
      return {Operand{u32(symbol->value)}, offset};
    }
    if (symbol->kind == Kind::stack) {
      return {Operand{kStackRow}, symbol->value + offset};
    }
    if (symbol->kind == Kind::shared_variable) {
      function_.shared_variables.insert(symbol->value);
      return {compute({.run = locate_shared_variable, .mode = u32(symbol->value)}), offset};
    }
    if (symbol->function != nullptr) {
      symbol->function->has_address_taken = true;
    }
    return {constant(symbol->value), offset};
  }

  Operand read_value(Type type) {
    const bool is_negated = tokens_.accept("!");
    auto [operand, offset] = read_sum(type);
    if (offset != 0) {
      operand = compute({.run = add_offset, .address = operand, .offset = offset});
    }
    operand.is_negated = is_negated;
    return operand;
  }

  [[nodiscard]] std::optional<Symbol> find(std::string_view name) const {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const u64 number = stem == name ? ~u64{0} : std::atoi(name.data() + stem.size());
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      auto found = scope->find(stem);
      if (found != scope->end() && found->second.kind == Kind::row && number < found->second.size) {
        return Symbol{Kind::row, found->second.value + number};
      }
      if (found = scope->find(name); found != scope->end()) {
        return found->second;
      }
    }
    const auto found = outer_.find(name);
    return found == outer_.end() ? std::nullopt : std::optional(found->second);
  }

  static Slot slot_of(const Symbol& symbol) {
    return symbol.kind == Kind::row ? Slot{Operand{u32(symbol.value)}}
                                    : Slot{{}, u32(symbol.value), u32(symbol.size)};
  }

  Operand constant(u64 value) {
    const auto [place, is_new] = constants_.emplace(value, program_.constants.size());
    if (is_new) {
      program_.constants.emplace_back().fill(value);
    }
    return {.row = place->second, .is_constant = true};
  }

  /// Emits an instruction that computes an operand of the one being read.
  Operand compute(Instruction in) {
    const Operand result{function_.rows++};
    in.operands = {result};
    emit(std::move(in));
    return result;
  }

  void emit(Instruction in) {
    in.text = text_;
    function_.code.push_back(std::move(in));
  }

  void emit_branch(const Instruction& in, std::string_view label) {
    branches_.emplace_back(function_.code.size(), label);
    emit(in);
  }

  Program& program_;
  Function& function_;
  Tokens& tokens_;
  const Symbols& outer_;
  std::vector<Symbols> scopes_{1};
  std::vector<std::pair<u32, std::string_view>> branches_;  // Whose labels are not yet found.
  std::map<std::string_view, std::vector<std::string_view>> branch_tables_;
  std::unordered_map<u64, u32> constants_;
  std::string_view text_;  // Of the statement being read.
  u32 stack_top_ = 0;
};

}  // namespace

void decode(Program& program, Function& function, Tokens& tokens, const Symbols& symbols) {
  Decoder(program, function, tokens, symbols).read_function();
}

}  // namespace simulator
