// A parsed PTX module, with every name resolved. All views are parts of the source.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.hpp"
#include "compile/ptx/lexer.hpp"

namespace ringlane::ptx {

using Index = std::uint32_t;

enum class Space : std::uint8_t {
  reg,
  param,
  kernel_param,
  local,
  shared,
  global,
  constant,
  other
};

/// A variable or a parameter.
struct Declaration {
  std::string_view name;
  std::string_view type;  ///< Of one element, with its dot.
  Space space = Space::other;
  std::uint64_t size_bytes = 0;
  std::uint64_t alignment_bytes = 1;
  std::uint64_t offset_bytes = 0;  ///< Of a kernel's parameter, among the arguments.
  bool is_array = false;
  bool is_pointer = false;
  bool is_extern = false;
  bool is_in_function = false;
  /// A texture, a managed variable, or anything else that is more than bytes of a known size.
  bool is_opaque = false;
  /// Whether the initialiser holds the address of anything.
  bool holds_addresses = false;
  /// From the element type to the end of the initialiser, if the statement declares nothing else.
  std::string_view definition;
};

/// One token of an operand, and what it names.
struct Term {
  enum class Kind : std::uint8_t {
    text,         ///< A literal, a component or punctuation.
    reg,          ///< `index` is below Function::register_count.
    label,        ///< `index` is into Function::body.
    declaration,  ///< `index` is into Syntax::declarations.
    function,     ///< `index` is into Syntax::functions.
    undeclared,   ///< A special register, or a mistake.
  };

  std::string_view text;
  Index index = 0;
  Kind kind = Kind::text;
};

using Operand = std::vector<Term>;

struct Guard {
  Term predicate;
  bool is_negated = false;
};

struct Statement {
  enum class Kind : std::uint8_t {
    instruction,
    label,
    targets,      ///< A labelled `.branchtargets`. Its operands are the labels.
    declaration,  ///< Of registers, local memory or a call's parameters.
    other,        ///< A brace or a pragma.
  };

  Kind kind = Kind::other;
  std::string_view text;  ///< An instruction's opcode, a label's name, or the whole statement.
  std::optional<Guard> guard{};
  std::vector<std::string_view> modifiers{};
  std::vector<Operand> operands{};

  [[nodiscard]] bool has(std::string_view modifier) const {
    return std::ranges::find(modifiers, modifier) != modifiers.end();
  }
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  bool is_defined = false;
  std::string_view result_text;     ///< With its parentheses; empty if it returns nothing.
  std::string_view parameter_text;  ///< Without its parentheses.
  std::string_view directive_text;  ///< Between the parameters and the body, as `.maxntid 128`.
  std::vector<Index> parameters;
  std::vector<std::uint32_t> max_block;
  std::vector<std::uint32_t> required_block;
  std::vector<Statement> body;
  Index register_count = 0;
  Index parameter_registers = 0;  ///< The first so many are `.reg` parameters and results.
  std::uint64_t local_bytes = 0;
  std::string_view unknown_directive;  ///< One that the parser passed over, if any.
};

struct Syntax {
  std::string_view version;
  std::string_view target;
  bool has_64_bit_addresses = false;
  bool is_unfused = false;        ///< It ends with kUnfusedMark.
  bool is_for_debugging = false;  ///< As from `nvcc -G`, which turns the optimiser off.
  /// Whether an initialiser holds an offset into the constant bank, as opposed to a generic
  /// address.
  bool stores_constant_offsets = false;
  /// Whether a function declares a name that could hide one of the adapter's.
  bool has_reserved_names = false;
  std::string_view unknown_directive;
  std::vector<Declaration> declarations;
  std::vector<Function> functions;
};

/// Throws Error (compile_failed) with the line. `source` must outlive the result.
Syntax parse_syntax(std::string_view source, std::string_view file_name);

}  // namespace ringlane::ptx
