// PTX's tokens, literals, declarations and opcodes.
#pragma once

#include "ptx/program.hpp"

namespace simulator {

using Words = std::initializer_list<std::string_view>;

/// A word keeps its dots, so `ld.global.u32` and `%tid.x` are one token each.
class Tokens {
 public:
  explicit Tokens(std::string_view source);

  [[nodiscard]] std::string_view peek(std::size_t ahead = 0) const {
    return position + ahead < tokens_.size() ? tokens_[position + ahead] : "";
  }
  [[nodiscard]] bool at_number() const;
  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// The bits of a literal, which may be negated.
  u64 number(Type type = {});
  /// The sum of any terms such as `+4`.
  s64 offset();
  /// Goes past the next `token` that is outside any brackets.
  void skip_past(std::string_view token);
  [[noreturn]] void fail(const std::string& cause) const;

  std::string_view text;
  std::size_t position = 0;

 private:
  std::vector<std::string_view> tokens_;
};

/// What follows a state space, up to any initialiser.
struct Declaration {
  explicit Declaration(Tokens& tokens);
  /// Reads the next name, with the same type.
  void read_name(Tokens& tokens);

  std::string_view name;
  Type type;
  u32 element_bytes = 0;
  u32 alignment = 0;
  u64 size_bytes = 0;  ///< 0 for `name[]`.
  u32 registers = 0;   ///< From `name<registers>`.
};

/// An instruction's name and modifiers. It can run only if the decoder takes every modifier.
struct Opcode {
  explicit Opcode(std::string_view word);

  bool take(std::string_view modifier) { return std::erase(modifiers, modifier) > 0; }
  /// Takes all of these that are there. Gives the place of the last, counting from 1; or 0.
  u32 take(Words choices);
  /// The place of the name, in the same way.
  [[nodiscard]] u32 is(Words names) const;

  std::string_view name;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
  bool starts_with_vector = false;
};

}  // namespace simulator
