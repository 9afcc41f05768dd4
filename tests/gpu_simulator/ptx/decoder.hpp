// Turns a function's tokens into instructions, once the linker knows every symbol.
#pragma once

#include <unordered_map>

#include "ptx/syntax.hpp"

namespace simulator {

struct Symbol {
  enum class Kind : u8 { row, stack, shared_variable, address, label };

  Kind kind = Kind::address;
  u64 value = 0;  ///< For a shared variable, an index of Program::shared_variables.
  u64 size = 0;   ///< In bytes; or in registers, for `name<size>`.
  Function* function = nullptr;
  bool is_weak = false;
};

using Symbols = std::unordered_map<std::string_view, Symbol>;

/// Gives a `.global`, `.const` or `.shared` variable its place. `tokens` stays at any initialiser.
Symbol define_variable(Program& program, std::string_view space, Declaration variable,
                       const Tokens& tokens);
/// Reads the initialiser that `tokens` is at, if any. Does nothing for shared memory.
void initialise(const Symbol& variable, Type type, Tokens& tokens, const Symbols& symbols);

/// `tokens` is just after `.func` or `.entry`. `symbols` are those that the text can see.
void decode(Program& program, Function& function, Tokens& tokens, const Symbols& symbols);

}  // namespace simulator
