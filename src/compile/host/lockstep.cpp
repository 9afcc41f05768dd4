#include "compile/host/lockstep.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ringlane::host {
namespace {

// Statements that are nested deeper get no marks of their own.
constexpr int kMaxStatementDepth = 200;

class StatementMarker {
 public:
  explicit StatementMarker(ProgramText& text) : text_(text) {}

  void mark_all() && {
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (text_.is_users(at) && is_one_of(text_[at], {"__device__", "__global__"})) {
        at = mark_function(at);
      }
    }
  }

 private:
  /// Returns the last token of the declaration's head.
  std::size_t mark_function(std::size_t keyword) {
    constexpr std::size_t kLongestStart = 200;  // In tokens, such as a template's head.
    std::size_t at = keyword;
    while (at > 0 && !is_one_of(text_[at - 1], {";", "{", "}"}) && keyword - at < kLongestStart) {
      --at;
    }
    bool has_parameters = false;
    bool is_constant = false;
    for (; at < text_.size() && text_[at] != ";"; at = at < keyword ? at + 1 : text_.after(at)) {
      is_constant |= is_one_of(text_[at], {"constexpr", "consteval"});
      has_parameters |= at > keyword && text_[at] == "(" && !takes_operands(text_[at - 1]);
      if (text_[at] != "{" || !has_parameters) {
        continue;
      }
      if (holds_statements(at)) {
        if (!is_constant) {
          text_.insert_after(at, "::__ringlane::Frame __ringlane_frame;");
          mark_block(at, 0, 0);
        }
        break;
      }
      if (!is_one_of(text_[text_.after(at)], {",", "{"})) {
        break;  // The braces do not initialise a member, so no body follows.
      }
    }
    return at;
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
    const std::string repeat = fmt::format("__ringlane_frame.repeat({});", loops);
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
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == "__ringlane_compiler_is_clang") {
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
  }
  return {"-fsanitize=thread", "--param=tsan-distinguish-volatile=1",
          "--param=tsan-instrument-func-entry-exit=0", "-Wno-tsan"};
}

void mark_statements(ProgramText& text) { StatementMarker(text).mark_all(); }

}  // namespace ringlane::host
