#include "ptx/syntax.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>

namespace simulator {
namespace {

bool is_in_word(char letter) {
  return std::isalnum(static_cast<u8>(letter)) != 0 || letter == '_' || letter == '$' ||
         letter == '%' || letter == '.';
}

std::size_t word_length(std::string_view text) {
  const bool is_decimal = std::isdigit(static_cast<u8>(text[0])) != 0;
  std::size_t end = 0;
  while (end < text.size()) {
    const std::string_view pair = text.substr(end, 2);
    if (pair == "::" || (is_decimal && (pair == "e-" || pair == "e+") && text.find('.') < end)) {
      end += 2;
    } else if (is_in_word(text[end])) {
      ++end;
    } else {
      break;
    }
  }
  return std::max<std::size_t>(end, 1);
}

Type type_named(std::string_view name) {
  static const std::map<std::string_view, u32> bits{{"8", 8}, {"16", 16}, {"32", 32}, {"64", 64}};
  if (name == "pred") {
    return {'p', 8};
  }
  const bool is_type = name.find_first_of("busf") == 0 && bits.contains(name.substr(1));
  return is_type ? Type{name[0], bits.at(name.substr(1))} : Type{};
}

}  // namespace

std::size_t line_of(std::string_view text, std::string_view part) {
  return std::count(text.data(), part.data(), '\n') + 1;
}

Tokens::Tokens(std::string_view source) : text(source) {
  while (!source.empty()) {
    const auto length_through = [&](std::string_view end) {
      return std::min(source.find(end, 1), source.size() - end.size()) + end.size();
    };
    std::size_t length = source[0] == '"' ? length_through("\"") : word_length(source);
    const std::string_view token = source.substr(0, length);
    if (source.starts_with("//") || token == ".loc" || token == ".file") {
      length = length_through("\n");
    } else if (source.starts_with("/*")) {
      length = length_through("*/");
    } else if (std::isspace(static_cast<u8>(source[0])) == 0) {
      tokens_.push_back(token);
    }
    source.remove_prefix(length);
  }
}

bool Tokens::at_number() const { return peek().find_first_of("-0123456789") == 0; }

std::string_view Tokens::take() {
  if (position == tokens_.size()) {
    fail("the text ends too soon");
  }
  return tokens_[position++];
}

bool Tokens::accept(std::string_view token) { return peek() == token && !take().empty(); }

void Tokens::expect(std::string_view token) {
  if (!accept(token)) {
    fail(fmt::format("expected '{}' before '{}'", token, peek()));
  }
}

u64 Tokens::number(Type type) {
  const bool is_negated = accept("-");
  if (!at_number()) {
    fail(fmt::format("expected a number before '{}'", peek()));
  }
  const std::string word(take());
  const int radix = word[0] == '0' ? std::tolower(word[1]) : 0;
  if (radix != 'f' && radix != 'd' && word.find('.') == std::string::npos) {
    const u64 value = std::strtoull(&word[radix == 'b' ? 2 : 0], nullptr, radix == 'b' ? 2 : 0);
    return is_negated ? -value : value;
  }
  const u64 bits = radix == 'f' || radix == 'd' ? std::strtoull(&word[2], nullptr, 16)
                                                : std::bit_cast<u64>(std::atof(word.c_str()));
  const u32 width = radix == 'f' ? 32 : 64;
  const u64 value = bits ^ u64 { is_negated } << (width - 1);
  if (type.kind != 'f' || type.bits == width) {
    return value;
  }
  return width == 32 ? std::bit_cast<u64>(double{std::bit_cast<float>(u32(value))})
                     : std::bit_cast<u32>(static_cast<float>(std::bit_cast<double>(value)));
}

s64 Tokens::offset() {
  s64 sum = 0;
  while (accept("+") || peek() == "-") {
    sum += number();
  }
  return sum;
}

void Tokens::skip_past(std::string_view token) {
  for (int depth = 0;;) {
    const std::string_view next = take();
    if (depth == 0 && next == token) {
      return;
    }
    depth += int{next == "{" || next == "("} - int{next == "}" || next == ")"};
  }
}

void Tokens::fail(const std::string& cause) const {
  const std::size_t line = position == 0 ? 1 : line_of(text, tokens_[position - 1]);
  throw Failure{CUDA_ERROR_INVALID_PTX, fmt::format("line {}; error: {}", line, cause)};
}

Declaration::Declaration(Tokens& tokens) {
  u32 elements = 1;
  bool is_pointer = false;  // A later `.align` is then that of what it points to.
  while (tokens.peek().starts_with('.')) {
    Opcode word(tokens.take());
    is_pointer |= word.take("ptr");
    elements <<= word.take({"v2", "v4"});
    type = word.types.empty() ? type : word.types[0];
    if (word.take("align")) {
      const u32 bytes = tokens.number();
      alignment = is_pointer ? alignment : bytes;
    } else if (word.take("attribute")) {
      tokens.expect("(");
      tokens.skip_past(")");
    }
  }
  element_bytes = elements * std::max(type.bits / 8, 1U);
  alignment = std::max(alignment, element_bytes);
  read_name(tokens);
}

void Declaration::read_name(Tokens& tokens) {
  name = tokens.take();
  size_bytes = element_bytes;
  registers = 0;
  if (tokens.accept("<")) {
    registers = tokens.number();
    tokens.expect(">");
  }
  while (tokens.accept("[")) {
    size_bytes *= tokens.at_number() ? tokens.number() : 0;
    tokens.expect("]");
  }
}

Opcode::Opcode(std::string_view word) : name(word.substr(0, word.find('.'))) {
  for (word.remove_prefix(name.size()); !word.empty();) {
    const std::string_view part = word.substr(1, word.find('.', 1) - 1);
    word.remove_prefix(part.size() + 1);
    if (const Type type = type_named(part); type.kind != 0) {
      types.push_back(type);
    } else {
      modifiers.push_back(part);
    }
  }
}

u32 Opcode::take(Words choices) {
  u32 found = 0;
  for (u32 place = 0; place < choices.size(); ++place) {
    found = take(std::data(choices)[place]) ? place + 1 : found;
  }
  return found;
}

u32 Opcode::is(Words names) const {
  const auto* found = std::ranges::find(names, name);
  return found == names.end() ? 0 : found - names.begin() + 1;
}

}  // namespace simulator
