#include "compile/ptx/dependent.hpp"

#include <fmt/core.h>

#include <functional>
#include <set>

#include "compile/ptx/text.hpp"

namespace ringlane::ptx {
namespace {

/// The device linker aligns shared memory no further.
constexpr std::uint64_t kMaxAlignment = 16;

bool names_variable(const Syntax& syntax, const Statement& statement) {
  return std::ranges::any_of(statement.operands, [&](const Operand& operand) {
    return std::ranges::any_of(operand, [&](const Term& term) {
      return term.kind == Term::Kind::declaration &&
             (syntax.declarations[term.index].space == Space::global ||
              syntax.declarations[term.index].space == Space::constant);
    });
  });
}

std::string write_statement(const Syntax& syntax, const Statement& statement) {
  std::vector<std::string> operands(statement.operands.size());
  std::ranges::transform(statement.operands, operands.begin(), text_of);
  switch (statement.kind) {
    case Statement::Kind::instruction:
      break;
    case Statement::Kind::label:
      return fmt::format("{}:\n", statement.text);
    case Statement::Kind::targets:
      return fmt::format("{}: .branchtargets {};\n", statement.text, join(operands));
    case Statement::Kind::declaration:
    case Statement::Kind::other:
      return fmt::format("\t{}\n", statement.text);
  }
  // The assembler may move a load through the read-only cache above the wait.
  std::string opcode = opcode_stem(syntax, statement);
  for (const std::string_view modifier : statement.modifiers) {
    opcode += modifier != ".nc" ? modifier : "";
  }
  return fmt::format("\t{}{} {};\n", guard_of(statement), opcode, join(operands));
}

}  // namespace

std::string write_dependent_copy(const Syntax& syntax, const Summary& summary, Index function,
                                 std::string_view name) {
  const Function& kernel = syntax.functions[function];
  if (!summary.callees.empty() || summary.traits.may_wait ||
      std::ranges::any_of(kernel.body, std::bind_front(names_variable, std::cref(syntax)))) {
    return {};
  }
  std::string text = module_header(syntax, "7.8", 90);
  for (const Index index :
       std::set(summary.shared_variables.begin(), summary.shared_variables.end())) {
    const Declaration& variable = syntax.declarations[index];
    if (variable.definition.empty() || variable.alignment_bytes > kMaxAlignment) {
      return {};
    }
    text +=
        fmt::format("{}.shared {};\n", variable.is_extern ? ".extern " : "", variable.definition);
  }
  // It triggers nothing early: the next kernel's blocks would take the room of its own.
  text += fmt::format(".visible .entry {}({})\n{}\n{{\n\tgriddepcontrol.wait;\n", name,
                      kernel.parameter_text, kernel.directive_text);
  for (const Statement& statement : kernel.body) {
    text += write_statement(syntax, statement);
  }
  return text + "}\n";
}

}  // namespace ringlane::ptx
