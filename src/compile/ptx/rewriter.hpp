// Writes the adapted text of one function.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "compile/ptx/protocols.hpp"
#include "compile/ptx/survey.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

/// The `.global` and `.const` variables that an adapted text uses.
class VariableTable {
 public:
  VariableTable(const Syntax& syntax, std::string_view prefix) : syntax_(syntax), prefix_(prefix) {}

  /// An instruction that puts the variable's global address in a 64-bit register.
  std::string load_address(Index declaration, std::string_view reg);

  [[nodiscard]] std::string symbol() const;
  /// Those whose addresses the host must supply, in the table's order.
  [[nodiscard]] const std::vector<std::string>& variables() const { return variables_; }
  /// Of the table and the private copies.
  [[nodiscard]] std::string definitions() const;

 private:
  const Syntax& syntax_;
  std::string_view prefix_;
  std::unordered_map<Index, std::string> sources_;  // The operand that gives each address.
  std::vector<std::string> variables_;
  std::string copies_;
};

/// One adapted version of a kernel. The functions that it calls are copied for it if they need its
/// task, since their shared memory and protocols differ from kernel to kernel.
struct Variant {
  const Syntax& syntax;
  const std::vector<Summary>& summaries;
  const Footprint& footprint;
  Protocols protocols;
  std::string_view prefix;
  std::string symbol;
  std::string_view one_warp_symbol;  ///< The version to which it hands such blocks, if any.

  [[nodiscard]] std::string name_of(Index function) const;
};

std::string rewrite_function(const Variant& variant, Index function, VariableTable& table);

}  // namespace ringlane::ptx
