#include "compile/ptx/dependent_launch.hpp"

#include <fmt/core.h>

#include <set>

#include "compile/ptx/text.hpp"

namespace ringlane::ptx {
namespace {

class DependentModule {
 public:
  explicit DependentModule(const Syntax& syntax) : syntax_(syntax) {}

  void add(Index index) {
    if (!functions_seen_.insert(index).second) {
      return;
    }
    const Function& function = syntax_.functions[index];
    if (function.is_kernel) {
      // Each kernel lets the next one start at once, and touches nothing until the one before it
      // has ended. That one waited likewise, so all earlier kernels have ended too.
      functions_ += fmt::format(
          ".visible .entry {}({})\n{}\n{{\n"
          "\tgriddepcontrol.launch_dependents;\n\tgriddepcontrol.wait;\n",
          function.name, function.parameter_text, function.directive_text);
    } else {
      functions_ += fmt::format(".func {} {}({})\n{{\n", function.result_text, function.name,
                                function.parameter_text);
    }
    for (const Statement& statement : function.body) {
      functions_ += line_of(statement);
    }
    functions_ += "}\n\n";
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{}{}\n{}", module_header(syntax_, "7.8", 90), variables_, functions_);
  }

 private:
  std::string line_of(const Statement& statement) {
    std::vector<std::string> operands;
    for (Operand operand : statement.operands) {
      for (Term& term : operand) {
        term.text = term.kind == Term::Kind::declaration ? name_of(term.index) : term.text;
      }
      operands.push_back(text_of(operand));
    }
    switch (statement.kind) {
      case Statement::Kind::instruction:
        return fmt::format("\t{}{} {};\n", guard_of(statement), coherent_opcode(statement),
                           join(operands));
      case Statement::Kind::label:
        return fmt::format("{}:\n", statement.text);
      case Statement::Kind::targets:
        return fmt::format("{}: .branchtargets {};\n", statement.text, join(operands));
      default:
        return fmt::format("\t{}\n", statement.text);
    }
  }

  // A read-only load may move above the wait, and may hit a line that was cached before it.
  [[nodiscard]] std::string coherent_opcode(const Statement& statement) const {
    std::string opcode = opcode_stem(syntax_, statement);
    for (const std::string_view modifier : statement.modifiers) {
      opcode += modifier == ".nc" ? "" : modifier;
    }
    return opcode;
  }

  // Shared variables and tables move to the module's scope, where they need names of their own.
  std::string_view name_of(Index index) {
    const Declaration& variable = syntax_.declarations[index];
    if (!is_relocated(variable) || variable.space == Space::kernel_param) {
      return variable.name;
    }
    const auto [entry, is_new] = names_.try_emplace(index, fmt::format("$rl_variable{}", index));
    const std::string& name = entry->second;
    if (is_new && variable.space != Space::shared) {
      variables_ += fmt::format("{} {};\n", variable.space == Space::global ? ".global" : ".const",
                                definition_as(variable, name));
    } else if (is_new) {
      variables_ +=
          fmt::format("{}.shared .align {} .b8 {}[{}];\n", variable.is_extern ? ".extern " : "",
                      variable.alignment_bytes, name,
                      variable.is_extern ? "" : std::to_string(variable.size_bytes));
    }
    return name;
  }

  const Syntax& syntax_;
  std::set<Index> functions_seen_;
  std::unordered_map<Index, std::string> names_;
  std::string variables_;
  std::string functions_;
};

}  // namespace

std::string write_for_dependent_launch(const Syntax& syntax, const std::vector<Summary>& summaries,
                                       const std::vector<Index>& kernels) {
  DependentModule module(syntax);
  for (const Index kernel : kernels) {
    for (const Index function : footprint_of(syntax, summaries, kernel).functions) {
      module.add(function);
    }
  }
  return module.text();
}

}  // namespace ringlane::ptx
