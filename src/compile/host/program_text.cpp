#include "compile/host/program_text.hpp"

#include <algorithm>
#include <ringlane/error.hpp>
#include <utility>

#include "compile/source.hpp"

namespace ringlane::host {
namespace {

using detail::Lexer;
using detail::Token;

std::string unquote(std::string_view literal) {
  std::string text;
  for (std::size_t index = 1; index + 1 < literal.size(); ++index) {
    index += literal[index] == '\\' ? 1 : 0;
    text += literal[index];
  }
  return text;
}

bool is_qualifier(std::string_view word) {
  return is_one_of(word, {"const", "volatile", "__restrict", "__restrict__", "struct", "class",
                          "union", "enum", "typename", "template"});
}

bool is_built_in_type(std::string_view word) {
  return is_one_of(word, {"void", "bool", "char", "short", "int", "long", "signed", "unsigned",
                          "float", "double", "auto", "__int128", "decltype"});
}

}  // namespace

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, token) != choices.end();
}

bool takes_operands(std::string_view word) {
  return is_one_of(word, {"__attribute__", "__launch_bounds__", "alignas", "decltype", "noexcept",
                          "requires", "sizeof", "__typeof__"});
}

ProgramText::ProgramText(std::string_view text, std::string_view built_in_folder) : text_(text) {
  std::vector<std::size_t> open_brackets;
  Lexer lexer(text);
  for (Token token = lexer.next(); token.kind != Token::Kind::end; token = lexer.next()) {
    if (token.starts_line && token == "#") {
      const std::string_view rest = text.substr(offset_of(token.text));
      const std::string_view line = rest.substr(0, rest.find('\n'));
      read_directive(line, built_in_folder);
      lexer = Lexer(rest.substr(line.size()));
      continue;
    }
    const std::size_t index = tokens_.size();
    tokens_.push_back({token.text, index, token.kind == Token::Kind::word, in_users_file_});
    if (token == "(" || token == "[" || token == "{") {
      open_brackets.push_back(index);
    } else if ((token == ")" || token == "]" || token == "}") && !open_brackets.empty()) {
      std::swap(tokens_[index].partner, tokens_[open_brackets.back()].partner);
      open_brackets.pop_back();
    }
  }
}

void ProgramText::read_directive(std::string_view line, std::string_view built_in_folder) {
  Lexer lexer(line.substr(1));
  const Token first = lexer.next();
  const Token second = lexer.next();
  if (first == "pragma") {
    has_pack_pragma_ |= in_users_file_ && second == "pack";
    if (second == "unroll" || second == "nounroll" || second.text.starts_with("nv_")) {
      edits_.push_back({offset_of(line), line.size(), ""});
    } else {
      after_pragmas_.insert(tokens_.size());
    }
    return;
  }
  if (first.kind != Token::Kind::literal) {
    return;
  }

  // A line marker: # LINE "FILE" FLAG..., where flag 1 enters the file and 3 marks a system header.
  const std::string file = unquote(second.text);
  if (lexer.next() == "1") {
    const bool is_other = lexer.next() == "3" || file.starts_with(built_in_folder);
    (is_other ? other_files_ : user_files_).insert(file);
  }
  in_users_file_ = !other_files_.contains(file);
}

std::size_t ProgramText::offset_of(std::string_view part) const {
  return static_cast<std::size_t>(part.data() - text_.data());
}

std::string_view ProgramText::operator[](std::size_t index) const {
  return index < size() ? tokens_[index].text : std::string_view();
}

bool ProgramText::is_word(std::size_t index) const {
  return index < size() && tokens_[index].is_word;
}

std::size_t ProgramText::partner(std::size_t index) const {
  return index < size() ? tokens_[index].partner : index;
}

std::size_t ProgramText::after(std::size_t index) const {
  return std::max(index, partner(index)) + 1;
}

std::size_t ProgramText::find(std::string_view spelling, std::size_t first,
                              std::size_t last) const {
  while (first < last && (*this)[first] != spelling) {
    first = after(first);
  }
  return std::min(first, last);
}

bool ProgramText::has(std::string_view spelling, Range range) const {
  return find(spelling, range.first, range.last) != range.last;
}

std::vector<Range> ProgramText::split_list(Range list) const {
  std::vector<Range> parts{list};
  int depth = 0;
  for (std::size_t at = list.first; at < list.last; at = after(at)) {
    depth = std::max(0, depth + ((*this)[at] == "<" ? 1 : 0) - ((*this)[at] == ">" ? 1 : 0));
    if (depth == 0 && (*this)[at] == ",") {
      parts.back().last = at;
      parts.push_back({at + 1, list.last});
    }
  }
  return parts;
}

std::size_t ProgramText::declared_name(Range range) const {
  bool has_type = false;
  int depth = 0;
  for (std::size_t at = range.first; at < range.last; ++at) {
    const std::string_view token = (*this)[at];
    depth += (token == "<" ? 1 : 0) - (token == ">" ? 1 : 0);
    if (token == "[" || (token == "(" && (depth > 0 || takes_operands((*this)[at - 1])))) {
      at = partner(at);
    } else if (is_one_of(token, {")", ";", ",", "=", "{"}) && depth <= 0) {
      break;
    } else if (depth == 0 && is_word(at) && !is_qualifier(token) &&
               (token == "decltype" || !takes_operands(token)) && token != "__shared__") {
      if (has_type && !is_built_in_type(token) && (*this)[at - 1] != "::") {
        return at;
      }
      has_type = true;
    }
  }
  return range.last;
}

std::string ProgramText::spell(Range range) const {
  const auto [first, last] = range;
  std::string text;
  for (std::size_t index = first; index < last; ++index) {
    // The lexer splits operators such as `>>`, so tokens that touched must touch again.
    if (index != first && tokens_[index - 1].text.end() != tokens_[index].text.begin()) {
      text += ' ';
    }
    text += tokens_[index].text;
  }
  return text;
}

void ProgramText::add(Edit edit) {
  // C++ has each token edited a few times at most. Nonsense such as `asm(asm(asm(` has no bound.
  constexpr std::size_t kMaxGrowth = 256;
  edit_bytes_ += sizeof edit + edit.added.size();
  if (edit_bytes_ > kMaxGrowth * text_.size()) {
    throw Error(ErrorCode::compile_failed,
                "the source is not CUDA C++: it repeats or nests keywords such as asm and "
                "__shared__ hundreds of times in one statement");
  }
  edits_.push_back(std::move(edit));
}

void ProgramText::replace(std::size_t index, std::string text) {
  const std::string_view token = tokens_[index].text;
  add({offset_of(token), token.size(), std::move(text)});
}

void ProgramText::erase(std::size_t first, std::size_t last) {
  for (std::size_t index = first; index < last; ++index) {
    replace(index, std::string(tokens_[index].text.size(), ' '));  // Keeps the columns too.
  }
}

void ProgramText::insert_after(std::size_t index, std::string text) {
  const std::string_view token = tokens_[index].text;
  add({offset_of(token) + token.size(), 0, std::move(text)});
}

std::string ProgramText::render() const {
  std::vector<Edit> edits = edits_;
  std::ranges::stable_sort(edits, {},
                           [](const Edit& edit) { return std::pair(edit.offset, edit.removed); });
  std::string text;
  std::size_t done = 0;
  for (const Edit& edit : edits) {
    if (edit.offset >= done) {  // Of two replacements of one token, the first holds.
      text.append(text_.substr(done, edit.offset - done)).append(edit.added);
      done = edit.offset + edit.removed;
    }
  }
  return text.append(text_.substr(done));
}

}  // namespace ringlane::host
