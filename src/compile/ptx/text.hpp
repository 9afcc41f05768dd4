// Writes parsed PTX as text again.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

std::string text_of(const Operand& operand);

/// "p" or "!p".
std::string predicate_of(const Guard& guard, bool is_inverted = false);

/// "@p ", or nothing.
std::string guard_of(const Statement& statement);

/// The opcode for a copy of the statement, up to its modifiers. `ldu` reads through a cache that
/// may be stale, so it becomes `ld`; and where nothing may be fused, sums and products gain `.rn`.
std::string opcode_stem(const Syntax& syntax, const Statement& statement);

/// With commas between those that are not empty.
std::string join(const std::vector<std::string>& parts);

/// What follows the state space in a variable's definition, with another name in place of its own.
std::string definition_as(const Declaration& variable, std::string_view name);

/// 75 for "sm_75", and 90 for "sm_90a".
std::uint64_t architecture_of(const Syntax& syntax);

/// The module's first lines, with its version and architecture raised to these if they are older.
std::string module_header(const Syntax& syntax, std::string_view version,
                          std::uint64_t architecture);

}  // namespace ringlane::ptx
