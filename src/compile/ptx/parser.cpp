#include <fmt/core.h>

#include <array>
#include <bit>
#include <utility>

#include "compile/ptx/adapter.hpp"
#include "compile/ptx/scopes.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {
namespace {

// More than any GPU holds, and small enough that sums of sizes cannot overflow.
constexpr std::uint64_t kMaxVariableBytes = std::uint64_t{1} << 40U;
// CUDA allows 32,764.
constexpr std::uint64_t kMaxParameterBytes = std::uint64_t{1} << 20U;
// CUDA allows 1,024 threads in all.
constexpr std::uint64_t kMaxExtent = 1024;
// No instruction has 20. They are searched for each operand.
constexpr std::size_t kMaxModifiers = 64;

std::optional<Space> space_named(std::string_view directive) {
  static constexpr std::array<std::pair<std::string_view, Space>, 7> kSpaces{{
      {".reg", Space::reg},
      {".param", Space::param},
      {".local", Space::local},
      {".shared", Space::shared},
      {".global", Space::global},
      {".const", Space::constant},
      {".tex", Space::other},
  }};
  for (const auto& [name, space] : kSpaces) {
    if (name == directive) {
      return space;
    }
  }
  return std::nullopt;
}

// 0 for what is not a plain type.
std::uint64_t bytes_of_type(std::string_view type) {
  if (type == ".f16x2" || type == ".bf16x2") {
    return 4;
  }
  const std::size_t digits = std::min(type.find_first_not_of(".busf"), type.size());
  const std::uint64_t bits = integer_value(type.substr(digits)).value_or(0);
  return bits <= 128 ? bits / 8 : 0;
}

bool is_opener(const Token& token) {
  return token.text == "{" || token.text == "(" || token.text == "[";
}

bool is_closer(const Token& token) {
  return token.text == "}" || token.text == ")" || token.text == "]";
}

bool is_word(const Token& token) {
  return token.kind != Token::Kind::punctuation && token.kind != Token::Kind::end;
}

class Parser {
 public:
  Parser(std::string_view source, std::string_view file_name) : lexer_(source, file_name) {}

  Syntax parse() && {
    if (!lexer_.accept(".version")) {
      lexer_.fail("this is not PTX, which starts with '.version'");
    }
    syntax_.version = lexer_.expect(Token::Kind::number, "a version").text;
    lexer_.expect(".target");
    syntax_.target = lexer_.expect(Token::Kind::name, "a target such as sm_90").text;
    while (lexer_.accept(",")) {
      syntax_.is_for_debugging |=
          lexer_.expect(Token::Kind::name, "a target option").text == "debug";
    }
    while (!lexer_.at(Token::Kind::end)) {
      parse_directive();
    }
    return std::move(syntax_);
  }

 private:
  void parse_directive() {
    if (lexer_.accept(";") || skip_debug_directive()) {
      return;
    }
    if (lexer_.accept(".address_size")) {
      syntax_.has_64_bit_addresses = lexer_.expect_integer() == 64;
      return;
    }
    const bool is_extern = parse_linkage();
    if (lexer_.at(".entry") || lexer_.at(".func")) {
      parse_function();
    } else if (space_named(lexer_.peek().text)) {
      parse_variables(is_extern);
    } else {
      const Token directive = lexer_.expect(Token::Kind::dotted, "a directive");
      if (directive.text != ".pragma" && directive.text != ".alias") {
        syntax_.unknown_directive = directive.text;
      }
      skip_statement();
    }
  }

  // Returns whether it is `.extern`.
  bool parse_linkage() {
    bool is_extern = false;
    while (lexer_.at(".extern") || lexer_.at(".visible") || lexer_.at(".weak") ||
           lexer_.at(".common")) {
      is_extern |= lexer_.take().text == ".extern";
    }
    return is_extern;
  }

  // These end in no semicolon.
  bool skip_debug_directive() {
    if (lexer_.accept(".section")) {
      lexer_.take();
      skip_group();
      return true;
    }
    if (!lexer_.accept(".loc") && !lexer_.accept(".file")) {
      return false;
    }
    while (lexer_.accept("function_name") || lexer_.at(Token::Kind::number) ||
           lexer_.at(Token::Kind::string) || lexer_.at(",") || lexer_.at("+") ||
           lexer_.at("inlined_at")) {
      lexer_.take();
    }
    return true;
  }

  // Takes one token, and keeps count of the brackets that are open.
  Token take_nested(std::size_t& depth) {
    if (is_closer(lexer_.peek()) && depth-- == 0) {
      lexer_.fail_expecting("';'");
    }
    if (is_opener(lexer_.peek())) {
      check_depth(++depth);
    }
    return lexer_.take();
  }

  void check_depth(std::size_t depth) const {
    if (depth > kMaxNesting) {
      lexer_.fail(fmt::format("brackets are nested more than {} deep", kMaxNesting));
    }
  }

  void skip_group() {
    std::size_t depth = 0;
    take_nested(depth);
    while (depth > 0) {
      take_nested(depth);
    }
  }

  void skip_statement() {
    while (!lexer_.accept(";")) {
      skip_group();
    }
  }

  // Declarations.

  void parse_variables(bool is_extern) {
    Declaration common = parse_space();
    const Token first = lexer_.peek();
    parse_type(common);
    common.is_extern = is_extern;
    const std::size_t first_index = syntax_.declarations.size();
    parse_declarator(common);
    while (lexer_.accept(",")) {
      parse_declarator(common);
    }
    if (syntax_.declarations.size() == first_index + 1) {
      syntax_.declarations.back().definition = lexer_.text_since(first);
    }
    lexer_.expect(";");
  }

  Declaration parse_space() {
    const auto space = space_named(lexer_.peek().text);
    if (!space) {
      lexer_.fail_expecting("'.param'");
    }
    lexer_.take();
    Declaration declaration;
    declaration.space = *space;
    declaration.is_in_function = scopes_.depth() > 0;
    return declaration;
  }

  void parse_type(Declaration& declaration) {
    std::uint64_t elements = 1;
    std::uint64_t alignment = 1;
    while (lexer_.at(Token::Kind::dotted)) {
      const std::string_view word = lexer_.take().text;
      if (word == ".align") {
        // After `.ptr`, it describes what is pointed at.
        const std::uint64_t bytes = parse_alignment();
        alignment = declaration.is_pointer ? alignment : bytes;
      } else if (word == ".ptr") {
        declaration.is_pointer = true;
      } else if (word == ".attribute") {
        declaration.is_opaque = true;
        skip_group();
      } else if (word == ".v2" || word == ".v4" || word == ".v8") {
        elements = static_cast<std::uint64_t>(word.back() - '0');
      } else if (!space_named(word)) {
        declaration.type = word;
      }
    }
    if (declaration.type.empty()) {
      lexer_.fail_expecting("a type");
    }
    declaration.size_bytes = elements * bytes_of_type(declaration.type);
    declaration.alignment_bytes = std::max(alignment, declaration.size_bytes);
    declaration.is_opaque |= declaration.size_bytes == 0;
  }

  std::uint64_t parse_alignment() {
    const std::uint64_t bytes = lexer_.expect_integer();
    if (!std::has_single_bit(bytes) || bytes > kMaxVariableBytes) {
      lexer_.fail(fmt::format("{} is not an alignment; use a power of two", bytes));
    }
    return bytes;
  }

  void parse_declarator(Declaration declaration) {
    declaration.name = lexer_.expect(Token::Kind::name, "a name").text;
    note_name(declaration.name);
    if (lexer_.accept("<")) {
      const std::uint64_t count = lexer_.expect_integer();
      lexer_.expect(">");
      if (declaration.space == Space::reg && scopes_.depth() > 0) {
        scopes_.declare_registers(declaration.name, count);
      }
      return;
    }
    const bool is_unsized = parse_extents(declaration);
    if (lexer_.accept("=")) {
      const std::uint64_t values = parse_initialiser(declaration);
      declaration.size_bytes =
          is_unsized ? values * bytes_of_type(declaration.type) : declaration.size_bytes;
    }
    declare(declaration);
  }

  // Returns whether an extent was left out, which leaves the size 0.
  bool parse_extents(Declaration& declaration) {
    bool is_unsized = false;
    while (lexer_.accept("[")) {
      declaration.is_array = true;
      is_unsized |= lexer_.at("]");
      const std::uint64_t extent = lexer_.at("]") ? 0 : lexer_.expect_integer();
      if (extent != 0 && declaration.size_bytes > kMaxVariableBytes / extent) {
        lexer_.fail(fmt::format("'{}' is larger than any GPU's memory", declaration.name));
      }
      declaration.size_bytes *= extent;
      lexer_.expect("]");
    }
    return is_unsized;
  }

  // Returns the number of values.
  std::uint64_t parse_initialiser(Declaration& declaration) {
    std::uint64_t values = 1;
    std::size_t depth = 0;
    bool is_generic = false;
    while (depth > 0 || !(lexer_.at(",") || lexer_.at(";"))) {
      const Token token = take_nested(depth);
      if (token.text == ",") {
        ++values;
        is_generic = false;
      } else if (token.text == "generic") {
        is_generic = true;
      } else if (token.kind == Token::Kind::name) {
        declaration.holds_addresses = true;
        const Term term = scopes_.resolve(token.text, function_.register_count);
        syntax_.stores_constant_offsets |=
            !is_generic && term.kind == Term::Kind::declaration &&
            syntax_.declarations[term.index].space == Space::constant;
      }
    }
    return values;
  }

  void note_name(std::string_view name) {
    syntax_.has_reserved_names |= name.starts_with("%rl_") || name.starts_with("$rl_");
  }

  void declare(const Declaration& declaration) {
    if (declaration.space == Space::reg && declaration.is_in_function) {
      scopes_.declare(
          {.text = declaration.name, .index = function_.register_count++, .kind = Term::Kind::reg});
      return;
    }
    if (declaration.space == Space::local && declaration.is_in_function) {
      function_.local_bytes += declaration.size_bytes;
    }
    scopes_.declare({.text = declaration.name,
                     .index = static_cast<Index>(syntax_.declarations.size()),
                     .kind = Term::Kind::declaration});
    syntax_.declarations.push_back(declaration);
  }

  // Functions.

  void parse_function() {
    function_ = {};
    function_.is_kernel = lexer_.take().text == ".entry";
    if (lexer_.accept(".attribute")) {
      skip_group();
    }
    scopes_.open();
    if (const Token first = lexer_.peek(); !function_.is_kernel && lexer_.at("(")) {
      parse_parameters();
      function_.result_text = lexer_.text_since(first);
    }
    function_.name = lexer_.expect(Token::Kind::name, "the function's name").text;
    const Index index = function_index(function_.name);
    if (lexer_.at("(")) {
      function_.parameter_text = parse_parameters();
    }
    for (const Token first = lexer_.peek(); lexer_.at(Token::Kind::dotted);) {
      parse_function_directive();
      function_.directive_text = lexer_.text_since(first);
    }
    if (!lexer_.accept(";")) {
      if (syntax_.functions[index].is_defined) {
        lexer_.fail(fmt::format("'{}' is defined twice", function_.name));
      }
      parse_body();
    }
    scopes_.close(function_.body);
    if (!syntax_.functions[index].is_defined) {
      syntax_.functions[index] = std::exchange(function_, {});
    }
  }

  Index function_index(std::string_view name) {
    const auto [found, is_new] =
        function_indices_.try_emplace(name, static_cast<Index>(syntax_.functions.size()));
    if (is_new) {
      syntax_.functions.emplace_back();
    }
    return found->second;
  }

  // Returns the text between the parentheses.
  std::string_view parse_parameters() {
    lexer_.expect("(");
    if (lexer_.accept(")")) {
      return {};
    }
    const Token first = lexer_.peek();
    std::uint64_t end_bytes = 0;
    parse_parameter(end_bytes);
    while (lexer_.accept(",")) {
      parse_parameter(end_bytes);
    }
    const std::string_view text = lexer_.text_since(first);
    lexer_.expect(")");
    return text;
  }

  void parse_parameter(std::uint64_t& end_bytes) {
    Declaration parameter = parse_space();
    parse_type(parameter);
    parameter.name = lexer_.expect(Token::Kind::name, "the parameter's name").text;
    parse_extents(parameter);
    if (function_.is_kernel) {
      parameter.space = Space::kernel_param;
      parameter.offset_bytes = round_up(end_bytes, parameter.alignment_bytes);
      end_bytes = parameter.offset_bytes + parameter.size_bytes;
      if (end_bytes > kMaxParameterBytes) {
        lexer_.fail("the parameters are larger than any GPU takes; pass a pointer instead");
      }
      function_.parameters.push_back(static_cast<Index>(syntax_.declarations.size()));
    }
    declare(parameter);
  }

  void parse_function_directive() {
    const std::string_view name = lexer_.take().text;
    if (name == ".pragma") {
      skip_statement();
      return;
    }
    std::vector<std::uint32_t> numbers;
    while (lexer_.at(Token::Kind::number)) {
      numbers.push_back(static_cast<std::uint32_t>(std::min(lexer_.expect_integer(), kMaxExtent)));
      lexer_.accept(",");
    }
    numbers.resize(3, 1);
    if (name == ".maxntid") {
      function_.max_block = numbers;
    } else if (name == ".reqntid") {
      function_.required_block = numbers;
    } else if (name != ".minnctapersm" && name != ".maxnctapersm" && name != ".maxnreg" &&
               name != ".noreturn") {
      function_.unknown_directive = name;
    }
  }

  void parse_body() {
    lexer_.expect("{");
    function_.is_defined = true;
    function_.parameter_registers = function_.register_count;
    while (scopes_.depth() > 1 || !lexer_.accept("}")) {
      if (lexer_.at("{")) {
        scopes_.open();
        check_depth(scopes_.depth());
        function_.body.push_back({.text = lexer_.take().text});
      } else if (lexer_.at("}")) {
        scopes_.close(function_.body);
        function_.body.push_back({.text = lexer_.take().text});
      } else if (lexer_.at(Token::Kind::dotted)) {
        parse_body_directive();
      } else if (!lexer_.accept(";")) {
        parse_label_or_instruction();
      }
    }
  }

  void parse_body_directive() {
    if (skip_debug_directive()) {
      return;
    }
    const bool is_extern = parse_linkage();
    const Token first = lexer_.peek();
    if (const auto space = space_named(first.text)) {
      parse_variables(is_extern);
      if (space == Space::reg || space == Space::local || space == Space::param) {
        function_.body.push_back(
            {.kind = Statement::Kind::declaration, .text = lexer_.text_since(first)});
      }
      return;
    }
    lexer_.take();
    // Other pragmas tune a whole kernel, or a load that adapting may change.
    const bool is_kept = lexer_.at("\"nounroll\"");
    skip_statement();
    if (first.text != ".pragma") {
      function_.unknown_directive = first.text;
    } else if (is_kept) {
      function_.body.push_back({.text = lexer_.text_since(first)});
    }
  }

  void parse_label_or_instruction() {
    Statement statement{.kind = Statement::Kind::instruction, .text = {}};
    if (lexer_.accept("@")) {
      const bool is_negated = lexer_.accept("!");
      statement.guard = {.predicate = resolve(lexer_.expect(Token::Kind::name, "a predicate")),
                         .is_negated = is_negated};
    }
    statement.text = lexer_.expect(Token::Kind::name, "an instruction or '}'").text;
    const auto index = static_cast<Index>(function_.body.size());
    if (!statement.guard && lexer_.accept(":")) {
      statement.kind = Statement::Kind::label;
      scopes_.declare_label(statement.text, index);
      note_name(statement.text);
      if (lexer_.accept(".branchtargets")) {
        statement.kind = Statement::Kind::targets;
        parse_operands(statement);
      } else if (lexer_.at(".callprototype") || lexer_.at(".calltargets")) {
        skip_statement();
      }
    } else {
      while (lexer_.at(Token::Kind::dotted)) {
        if (statement.modifiers.size() == kMaxModifiers) {
          lexer_.fail(fmt::format("this instruction has more than {} modifiers", kMaxModifiers));
        }
        statement.modifiers.push_back(lexer_.take().text);
      }
      parse_operands(statement);
    }
    note_branches(statement, index);
    function_.body.push_back(std::move(statement));
  }

  void note_branches(const Statement& statement, Index index) {
    const auto count = static_cast<Index>(statement.operands.size());
    if (statement.kind == Statement::Kind::targets) {
      for (Index operand = 0; operand < count; ++operand) {
        scopes_.add_branch(index, operand);
      }
    } else if (count > 0 && (statement.text == "bra" || statement.text == "brx")) {
      scopes_.add_branch(index, count - 1);
    }
  }

  void parse_operands(Statement& statement) {
    while (!lexer_.accept(";")) {
      if (!statement.operands.empty()) {
        lexer_.expect(",");
      }
      statement.operands.push_back(parse_operand());
    }
  }

  Operand parse_operand() {
    Operand operand;
    std::size_t depth = 0;
    while (!lexer_.at(";") && (depth > 0 || !lexer_.at(","))) {
      const Token token = take_nested(depth);
      if (is_word(token) && (lexer_.at(Token::Kind::name) || lexer_.at(Token::Kind::number))) {
        lexer_.fail_expecting("',' or ';'");
      }
      operand.push_back(resolve(token));
    }
    if (operand.empty() || depth > 0) {
      lexer_.fail_expecting(operand.empty() ? "an operand" : "a closing bracket");
    }
    return operand;
  }

  Term resolve(const Token& token) {
    if (token.kind != Token::Kind::name || token.text == "_" || token.text == "WARP_SZ") {
      return {.text = token.text};
    }
    const Term term = scopes_.resolve(token.text, function_.register_count);
    if (term.kind == Term::Kind::undeclared) {
      if (const auto found = function_indices_.find(token.text); found != function_indices_.end()) {
        return {.text = token.text, .index = found->second, .kind = Term::Kind::function};
      }
    }
    return term;
  }

  Lexer lexer_;
  Scopes scopes_;
  Syntax syntax_;
  Function function_;  // The one being parsed.
  std::unordered_map<std::string_view, Index> function_indices_;
};

}  // namespace

Syntax parse_syntax(std::string_view source, std::string_view file_name) {
  Syntax syntax = Parser(source, file_name).parse();
  syntax.is_unfused = source.ends_with(kUnfusedMark);
  return syntax;
}

}  // namespace ringlane::ptx
