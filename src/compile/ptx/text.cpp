#include "compile/ptx/text.hpp"

#include <fmt/core.h>

#include "compile/ptx/instructions.hpp"

namespace ringlane::ptx {

std::string text_of(const Operand& operand) {
  std::string text;
  for (const Term& term : operand) {
    text += term.text;
    text += term.text == "," ? " " : "";
  }
  return text;
}

std::string predicate_of(const Guard& guard, bool is_inverted) {
  return fmt::format("{}{}", guard.is_negated != is_inverted ? "!" : "", guard.predicate.text);
}

std::string guard_of(const Statement& statement) {
  return statement.guard ? fmt::format("@{} ", predicate_of(*statement.guard)) : "";
}

std::string opcode_stem(const Syntax& syntax, const Statement& statement) {
  const bool is_pinned = syntax.is_unfused && is_among(statement.text, {"add", "sub", "mul"}) &&
                         leaves_rounding_open(statement);
  return fmt::format("{}{}", statement.text == "ldu" ? "ld" : statement.text,
                     is_pinned ? ".rn" : "");
}

std::string join(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) {
    text += text.empty() || part.empty() ? "" : ", ";
    text += part;
  }
  return text;
}

std::string definition_as(const Declaration& variable, std::string_view name) {
  const std::string_view text = variable.definition;
  const auto start = static_cast<std::size_t>(variable.name.data() - text.data());
  return fmt::format("{}{}{}", text.substr(0, start), name,
                     text.substr(start + variable.name.size()));
}

std::uint64_t architecture_of(const Syntax& syntax) {
  const std::size_t digits = std::min(syntax.target.find('_') + 1, syntax.target.size());
  const std::string_view number = syntax.target.substr(digits);
  return integer_value(number.substr(0, number.find_first_not_of("0123456789"))).value_or(0);
}

std::string module_header(const Syntax& syntax, std::string_view version,
                          std::uint64_t architecture) {
  const bool is_old_version = syntax.version.find('.') == 1 && syntax.version < version;
  return fmt::format(".version {}\n.target {}\n.address_size 64\n\n",
                     is_old_version ? version : syntax.version,
                     architecture_of(syntax) < architecture ? fmt::format("sm_{}", architecture)
                                                            : std::string(syntax.target));
}

}  // namespace ringlane::ptx
