#include "compile/host/lockstep.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ringlane::host {
namespace {

// Statements that are nested deeper get no marks of their own.
constexpr int kMaxStatementDepth = 200;
// What comes before the braces of a function or a class, in tokens and bracketed groups.
constexpr int kLongestHead = 200;

bool is_for_clang(const ProgramText& text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == "__ringlane_compiler_is_clang") {
      return true;
    }
  }
  return false;
}

/// Whether the braces at `open` hold the members of a class, and one of them is a bit-field.
bool has_bit_field(const ProgramText& text, std::size_t open) {
  bool follows_colon = false;
  for (std::size_t at = open + 1; at < text.partner(open); at = text.after(at)) {
    if (follows_colon && text[at] == ";") {
      return true;
    }
    // The colon of a base class or of a constructor's initialisers has braces before the next `;`.
    follows_colon =
        (follows_colon && text[at] != "{") ||
        (text[at] == ":" && !is_one_of(text[at - 1], {"public", "protected", "private"}));
  }
  return false;
}

class StatementMarker {
 public:
  explicit StatementMarker(ProgramText& text)
      : text_(text), is_marked_(text.size()), opens_members_(text.size()) {}

  void mark_all() && {
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (text_.is_users(at) && is_one_of(text_[at], {"struct", "class", "union", "enum"})) {
        find_members(at);
      }
    }
    watches_loops_ = may_miss_volatile_loads();
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (text_.is_users(at) && text_[at] == "{" && !is_marked_[at] && !opens_members_[at] &&
          opens_body(at) && holds_statements(at)) {
        text_.insert_after(
            at, "__attribute__((cleanup(__ringlane_leave))) ::__ringlane::Frame __ringlane_frame;");
        mark_block(at, 0, 0);
      }
    }
  }

 private:
  /// g++ calls no hook for a volatile bit-field or a misaligned member. Errs towards true.
  [[nodiscard]] bool may_miss_volatile_loads() const {
    bool is_possible = text_.has_pack_pragma();
    for (std::size_t at = 0; at < text_.size() && !is_possible; ++at) {
      is_possible = text_.is_users(at) && (is_one_of(text_[at], {"packed", "__packed__"}) ||
                                           (opens_members_[at] && has_bit_field(text_, at)));
    }
    return is_possible && !is_for_clang(text_);
  }

  /// Notes the braces of the type that `keyword` defines, if it defines one. This reads forwards,
  /// because template arguments may hold a `<` or `>` that is no bracket.
  void find_members(std::size_t keyword) {
    std::size_t at = keyword + 1;
    while (text_[at] == "[" || takes_operands(text_[at])) {  // Attributes.
      at = text_.after(text_[at] == "[" ? at : at + 1);
    }
    at += text_.is_word(at) ? 1 : 0;
    while (text_[at] == "::") {
      at += 2;
    }
    if (!is_one_of(text_[at], {"{", ":", "<", "final"})) {
      return;
    }
    bool has_base = false;
    for (int left = kLongestHead; left > 0 && at < text_.size(); --left, at = text_.after(at)) {
      has_base |= text_[at] == ":";
      // In `struct S<T> f() {`, the keyword only starts a function's return type.
      const bool is_function = text_[at] == "{" && !has_base &&
                               is_one_of(text_[at - 1], {")", "const", "noexcept"}) &&
                               !takes_operands(text_[text_.partner(at - 1) - 1]);
      if (is_function || is_one_of(text_[at], {";", ")", "}"})) {
        return;
      }
      if (text_[at] == "{" && holds_statements(at)) {  // And so is no template argument.
        opens_members_[at] = true;
        return;
      }
    }
  }

  /// Whether these braces are the body of a function, a lambda or a statement expression. Reads
  /// backwards, past qualifiers and a trailing return type, to the parameters or the captures.
  [[nodiscard]] bool opens_body(std::size_t open) const {
    if (is_one_of(text_[open - 1], {"(", "}"})) {
      return true;  // A `}` ends a constructor's last initialiser, or a constraint.
    }
    int angles = 0;
    std::size_t at = open - 1;
    for (int left = kLongestHead; left > 0 && at < open; --left) {
      const std::string_view token = text_[at];
      const std::size_t first = std::min(at, text_.partner(at));
      angles +=
          static_cast<int>(token == ">" && text_[at - 1] != "-") - static_cast<int>(token == "<");
      if (is_one_of(token, {";", "{", "(", "["}) ||
          starts_requirements(first - (token == ")" ? 1 : 0), open)) {
        return false;
      }
      if (angles <= 0) {
        if (token == ")" && !takes_operands(text_[first - 1])) {
          return !is_one_of(text_[first - 1], {"if", "constexpr", "for", "while", "switch"});
        }
        if (token == "]" && text_[first + 1] != "[") {
          return true;
        }
        if (is_one_of(token, {"struct", "class", "union", "enum", "namespace", "extern", "}"})) {
          return false;
        }
      }
      at = first - 1;
    }
    return false;
  }

  /// Whether `at` starts a requires-expression whose braces are at `open`, and not a clause.
  [[nodiscard]] bool starts_requirements(std::size_t at, std::size_t open) const {
    return text_[at] == "requires" &&
           (at + 1 == open ||
            (text_.after(at + 1) == open &&
             is_one_of(text_[at - 1], {"requires", "return", "=", "&", "|", "!", "(", ",", "<", "?",
                                       ":", "and", "or", "not"})));
  }

  /// As opposed to an initialiser's values.
  [[nodiscard]] bool holds_statements(std::size_t open) const {
    while (text_[open + 1] == "{") {
      ++open;
    }
    const Range inside{open + 1, std::max(open + 1, text_.partner(open))};
    return text_.has(";", inside) || is_one_of(text_[open + 1], {"if", "for", "while", "switch"});
  }

  void mark_block(std::size_t open, unsigned loops, int depth) {
    is_marked_[open] = true;
    const std::size_t close = text_.partner(open);
    for (std::size_t at = open + 1; at < close;) {
      at = std::max(mark_statement(at, loops, depth + 1), at + 1);  // Past a stray brace too.
    }
  }

  /// The statement that an `if`, `else` or loop governs. Returns the token after it.
  std::size_t mark_body(std::size_t first, unsigned loops, int depth,
                        const std::string& start = {}) {
    if (first >= text_.size() || is_one_of(text_[first], {"case", "default"})) {
      return first;
    }
    text_.insert_after(first - 1, "{" + start);
    const std::size_t end = std::min(mark_statement(first, loops, depth + 1), text_.size());
    text_.insert_after(end - 1, "}");
    return end;
  }

  /// Returns the token after the statement that starts at `at`.
  std::size_t mark_statement(std::size_t at, unsigned loops, int depth) {
    at = skip_labels(at);
    if (at >= text_.size() || text_[at] == "}") {
      return at;
    }
    if (text_[at] == "{") {
      if (depth < kMaxStatementDepth) {
        mark_block(at, loops, depth);
      }
      return text_.after(at);
    }
    // An attribute, such as [[likely]], stays with the statement that it precedes.
    const std::size_t first = at;
    while (text_[at] == "[" && text_[at + 1] == "[") {
      at = text_.after(at);
    }
    if (text_[at] == "{" && first != at) {
      return mark_statement(at, loops, depth);
    }
    if (text_[at] == ";" || depth >= kMaxStatementDepth) {
      return skip_statement(at);
    }
    text_.insert_after(first - 1, fmt::format(" __ringlane_frame.at({}, {});", loops, at));
    const std::string_view watch = watches_loops_ ? "__ringlane_frame.watch();" : "";
    if (text_[at] == "goto") {
      text_.insert_after(first - 1, std::string(watch));
    }
    const std::string repeat = fmt::format("__ringlane_frame.repeat({});{}", loops, watch);
    if (is_one_of(text_[at], {"for", "while"})) {
      return mark_body(text_.after(at + 1), loops + 1, depth, repeat);
    }
    if (text_[at] == "do") {
      return text_.find(";", mark_body(at + 1, loops + 1, depth, repeat), text_.size()) + 1;
    }
    if (text_[at] == "switch") {
      const std::size_t body = text_.after(at + 1);
      return text_[body] == "{" ? mark_statement(body, loops, depth + 1) : skip_statement(body);
    }
    return text_[at] == "if" ? mark_choices(at, loops, depth) : skip_statement(at);
  }

  /// A chain of `else if` counts as one level of nesting.
  std::size_t mark_choices(std::size_t at, unsigned loops, int depth) {
    while (true) {
      at = mark_body(text_.after(text_.find("(", at, at + 2)), loops, depth);
      if (text_[at] != "else") {
        return at;
      }
      if (text_[++at] != "if") {
        return mark_body(at, loops, depth);
      }
    }
  }

  [[nodiscard]] std::size_t skip_labels(std::size_t at) const {
    while (at < text_.size()) {
      if (text_[at] == "case") {
        for (int colons = 1; colons > 0 && at < text_.size(); at = text_.after(at)) {
          colons += static_cast<int>(text_[at] == "?") - static_cast<int>(text_[at] == ":");
        }
      } else if (text_.is_word(at) && text_[at + 1] == ":") {
        at += 2;
      } else {
        break;
      }
    }
    return at;
  }

  [[nodiscard]] std::size_t skip_statement(std::size_t at) const {
    while (at < text_.size() && !is_one_of(text_[at], {";", "}"})) {
      at = text_.after(at);
    }
    return text_[at] == ";" ? at + 1 : at;
  }

  ProgramText& text_;
  bool watches_loops_ = false;
  std::vector<bool> is_marked_;  ///< By token: it opens a block whose statements have their marks.
  std::vector<bool> opens_members_;  ///< By token: it opens the definition of a type.
};

}  // namespace

bool needs_lockstep(const ProgramText& text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_assembly = is_one_of(text[at - 1], {"asm", "__asm", "__asm__"});
    if (text.is_users(at) && text.is_word(at) && !is_assembly &&
        is_one_of(text[at], {"volatile", "__volatile", "__volatile__", "add_volatile",
                             "add_volatile_t", "add_cv", "add_cv_t"})) {
      return true;
    }
  }
  return false;
}

std::vector<std::string> lockstep_options(const ProgramText& text) {
  if (is_for_clang(text)) {
    return {"-fsanitize=thread",
            "-mllvm",
            "-tsan-distinguish-volatile=1",
            "-mllvm",
            "-tsan-instrument-func-entry-exit=0",
            "-mllvm",
            "-tsan-instrument-atomics=0",
            "-mllvm",
            "-tsan-instrument-memintrinsics=0"};
  }
  return {"-fsanitize=thread", "--param=tsan-distinguish-volatile=1",
          "--param=tsan-instrument-func-entry-exit=0", "-Wno-tsan"};
}

void mark_statements(ProgramText& text) { StatementMarker(text).mark_all(); }

}  // namespace ringlane::host
