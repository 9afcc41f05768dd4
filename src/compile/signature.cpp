#include "compile/signature.hpp"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "compile/demangle.hpp"
#include "compile/source.hpp"

namespace ringlane::detail {
namespace {

using Kind = Parameter::Kind;
using Tokens = std::span<const Token>;

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

// Demangled text.

/// Removes each scope that starts with `opening`.
void erase_scopes(std::string& text, std::string_view opening) {
  for (std::size_t at = text.find(opening); at != kNowhere; at = text.find(opening, at)) {
    const std::size_t end = text.find("::", at);
    if (end == kNowhere || (at > 0 && std::string_view(" (<:").find(text[at - 1]) == kNowhere)) {
      ++at;
    } else {
      text.erase(at, end + 2 - at);
    }
  }
}

/// Numba puts a hundred letters in these.
void erase_tags(std::string& text) {
  for (std::size_t at = text.find("[abi:"); at != kNowhere; at = text.find("[abi:", at)) {
    text.erase(at, std::min(text.find(']', at), text.size()) + 1 - at);
  }
}

std::optional<std::string> spelling_of(const std::string& symbol) {
  std::optional<std::string> demangled = demangle(symbol);
  if (!demangled) {
    return std::nullopt;
  }
  std::string text = std::move(*demangled);
  erase_scopes(text, "(anonymous namespace)");
  erase_scopes(text, "_INTERNAL_");  // NVIDIA's scope for what is static.
  erase_tags(text);
  return text;
}

/// The position of the bracket that matches the last character of `text`.
std::size_t find_opening(std::string_view text, char opening) {
  int depth = 0;
  for (std::size_t at = text.size(); at-- > 0;) {
    depth += static_cast<int>(text[at] == text.back()) - static_cast<int>(text[at] == opening);
    if (depth == 0) {
      return at;
    }
  }
  return kNowhere;
}

/// The demangler writes "float const*"; people write "const float*".
std::string qualifiers_first(std::string type) {
  for (const std::string qualifier : {"volatile", "const"}) {
    const std::size_t at = type.find(" " + qualifier + "*");
    if (at != kNowhere && at < type.find_first_of("*<(")) {
      type.erase(at, qualifier.size() + 1);
      type.insert(0, qualifier + " ");
    }
  }
  return type;
}

/// "scale" from "blas::scale<float>".
std::string_view unqualified(std::string_view name) {
  name = name.substr(0, name.find('<'));
  const std::size_t colon = name.rfind(':');
  return colon == kNowhere ? name : name.substr(colon + 1);
}

// Tokens of the source.

int nesting_change(const Token& token) {
  return static_cast<int>(is_one_of(token.text, {"(", "[", "{", "<"})) -
         static_cast<int>(is_one_of(token.text, {")", "]", "}", ">"}));
}

bool is_qualifier(const Token& token) {
  return is_one_of(token.text, {"const", "volatile", "__restrict__", "__restrict", "restrict",
                                "__grid_constant__"});
}

/// The name in one parameter's declaration, or nothing if it is unnamed or not plain to see.
std::string_view declared_name(Tokens parameter) {
  std::vector<Token> words;  // What is left without qualifiers, attributes, extents and default.
  int brackets = 0;
  for (const Token& token : parameter) {
    brackets += static_cast<int>(token == "[");
    if (brackets == 0 && (token == "=" || token == ")")) {  // The latter ends `float (*rows)[4]`.
      break;
    }
    if (brackets == 0 && !is_qualifier(token)) {
      words.push_back(token);
    }
    brackets -= static_cast<int>(token == "]");
  }
  if (words.size() < 2 || words.back().kind != Token::Kind::word) {
    return {};
  }
  const bool is_type = is_one_of(words.back().text, {"char", "short", "int", "long", "double",
                                                     "signed", "unsigned", "__int128"}) ||
                       is_one_of(words[words.size() - 2].text,
                                 {"::", "(", ",", "struct", "class", "union", "enum", "typename"});
  return is_type ? std::string_view() : words.back().text;
}

std::vector<std::string> declared_names(Tokens list) {
  std::vector<std::string> names;
  std::size_t first = 0;
  int depth = 0;
  for (std::size_t at = 0; at <= list.size(); ++at) {
    if (at == list.size() || (depth == 0 && list[at] == ",")) {
      names.emplace_back(declared_name(list.subspan(first, at - first)));
      first = at + 1;
    } else {
      depth += nesting_change(list[at]);
    }
  }
  return names;
}

bool ends_in_pack(Tokens list) {
  // These are dots in both `Types...` and `Types... name`.
  return list.size() > 3 && list[list.size() - 2] == "." && list[list.size() - 3] == ".";
}

/// Takes the group that ends `tokens` off them, and gives what was inside it.
Tokens pop_group(Tokens& tokens, std::string_view opening, std::string_view closing) {
  int depth = 0;
  for (std::size_t at = tokens.size(); at-- > 0 && tokens.back() == closing;) {
    depth += static_cast<int>(tokens[at] == closing) - static_cast<int>(tokens[at] == opening);
    if (depth == 0) {
      const Tokens inside = tokens.subspan(at + 1, tokens.size() - at - 2);
      tokens = tokens.first(at);
      return inside;
    }
  }
  return {};
}

/// The tokens outside preprocessor directives.
class Code {
 public:
  explicit Code(std::string_view text) : lexer_(text) {}

  Token next() {
    Token token = lexer_.next();
    while (token.starts_line && token == "#") {
      do {
        token = lexer_.next();
      } while (!token.starts_line);
    }
    return token;
  }

  /// Appends tokens to `head` up to the `;` or `{` that ends a declaration's head, and gives that.
  Token read_head(std::vector<Token>& head) {
    int depth = 0;
    for (Token token = next(); token.kind != Token::Kind::end; token = next()) {
      if (token == ";" || (token == "{" && depth == 0)) {
        return token;
      }
      depth += static_cast<int>(token == "(") - static_cast<int>(token == ")");
      head.push_back(token);
    }
    return {};
  }

 private:
  Lexer lexer_;
};

}  // namespace

std::string source_name(const std::string& symbol) {
  std::string name = spelling_of(symbol).value_or(symbol);
  if (name.ends_with(')')) {
    name = name.substr(0, find_opening(name, '('));
  }
  constexpr std::string_view kReturnType = "void ";  // Only a template's symbol holds it.
  return name.starts_with(kReturnType) ? name.substr(kReturnType.size()) : name;
}

std::optional<std::vector<std::string>> parameter_types(const std::string& symbol) {
  const std::string text = spelling_of(symbol).value_or("");
  const std::size_t opening = text.ends_with(')') ? find_opening(text, '(') : kNowhere;
  if (opening == kNowhere) {
    return std::nullopt;
  }

  std::vector<std::string> types;
  std::string type;
  int depth = 0;
  for (const char byte : text.substr(opening + 1, text.size() - opening - 2) + ',') {
    depth += static_cast<int>(byte == '(' || byte == '<');
    depth -= static_cast<int>(byte == ')' || byte == '>');
    if (byte == ',' && depth == 0) {
      if (!type.empty()) {  // An empty pack leaves a gap.
        types.push_back(qualifiers_first(type));
      }
      type.clear();
    } else if (byte != ' ' || !type.empty()) {
      type += byte;
    }
  }
  return depth == 0 ? std::optional(types) : std::nullopt;
}

std::optional<Kind> kind_of_type(std::string_view type) {
  const std::size_t declarator = type.find("(*");  // Of a pointer to an array or a function.
  if ((type.ends_with('*') && !type.ends_with("::*")) || type.ends_with('&') ||
      (declarator != kNowhere && declarator < std::min(type.find('<'), type.find("decltype")))) {
    return Kind::pointer;
  }
  if (type == "bool") {
    return Kind::boolean;
  }
  if (type == "char") {
    return std::is_signed_v<char> ? Kind::signed_integer : Kind::unsigned_integer;
  }
  if (is_one_of(type, {"float", "double"})) {
    return Kind::floating;
  }
  if (is_one_of(type, {"signed char", "short", "int", "long", "long long"})) {
    return Kind::signed_integer;
  }
  if (is_one_of(type, {"unsigned char", "unsigned short", "unsigned int", "unsigned long",
                       "unsigned long long", "char8_t", "char16_t", "char32_t"})) {
    return Kind::unsigned_integer;
  }
  return std::nullopt;
}

void Declarations::scan(std::string_view text) {
  std::string scope;
  std::vector<std::size_t> outer_scopes;  // The size of `scope` outside each open brace.
  Code code(text);
  for (Token token = code.next(); token.kind != Token::Kind::end; token = code.next()) {
    std::vector<Token> head;
    const bool is_kernel = token == "__global__";
    if (is_kernel || token == "namespace") {
      token = code.read_head(head);
    }
    if (token == "{") {
      outer_scopes.push_back(scope.size());
    } else if (token == "}" && !outer_scopes.empty()) {
      scope.resize(outer_scopes.back());
      outer_scopes.pop_back();
    }

    if (is_kernel) {
      Tokens rest = head;
      const Tokens parameters = pop_group(rest, "(", ")");
      pop_group(rest, "<", ">");
      if (!rest.empty()) {
        by_name_.emplace(rest.back().text, Declaration{scope, declared_names(parameters),
                                                       token == "{", ends_in_pack(parameters)});
      }
    } else if (token == "{") {
      for (const Token& part : head) {
        scope += part.kind == Token::Kind::word ? std::string(part.text) + "::" : "";
      }
    }
  }
}

std::vector<std::string> Declarations::parameter_names(std::string_view kernel,
                                                       std::size_t count) const {
  const auto [first, last] = by_name_.equal_range(unqualified(kernel));
  const auto is_in_scope = [&](const auto& entry) {
    const std::string_view name = kernel.substr(0, kernel.find('<'));
    return name == entry.second.scope + entry.first;
  };
  const auto is_definition = [](const auto& entry) { return entry.second.is_definition; };
  const bool any_in_scope = std::any_of(first, last, is_in_scope);
  const bool any_definition = std::any_of(first, last, is_definition);

  std::optional<std::vector<std::string>> agreed;
  for (auto entry = first; entry != last; ++entry) {
    std::vector<std::string> names = entry->second.parameters;
    if (entry->second.ends_in_pack) {
      names.pop_back();
      names.resize(std::max(names.size(), count));
    }
    if (names.size() != count || is_in_scope(*entry) != any_in_scope ||
        is_definition(*entry) != any_definition) {
      continue;
    }
    if (!agreed) {
      agreed = names;
    }
    for (std::size_t index = 0; index < count; ++index) {
      if ((*agreed)[index] != names[index]) {
        (*agreed)[index].clear();
      }
    }
  }
  return agreed.value_or(std::vector<std::string>(count));
}

std::string Declarations::scope(std::string_view kernel) const {
  const auto [first, last] = by_name_.equal_range(kernel);
  return first == last ? std::string() : first->second.scope;
}

}  // namespace ringlane::detail
