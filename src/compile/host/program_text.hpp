// A preprocessed translation unit, as tokens that can be rewritten in place.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::host {

/// The tokens in [first, last).
struct Range {
  std::size_t first;
  std::size_t last;
};

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices);

/// Whether parentheses after this word hold something other than parameters.
bool takes_operands(std::string_view word);

/// Edits keep every token on its line, so that the compiler's messages still point at the source.
class ProgramText {
 public:
  /// `text` must outlive this. Files under `built_in_folder`, like system headers, are not the
  /// user's.
  ProgramText(std::string_view text, std::string_view built_in_folder);

  [[nodiscard]] std::size_t size() const { return tokens_.size(); }

  /// The token as it was written. Empty out of range, so that callers may look around freely.
  std::string_view operator[](std::size_t index) const;
  [[nodiscard]] bool is_word(std::size_t index) const;
  [[nodiscard]] bool is_users(std::size_t index) const { return tokens_[index].is_users; }
  /// Whether a pragma that render() keeps comes right before the token.
  [[nodiscard]] bool follows_pragma(std::size_t index) const {
    return after_pragmas_.contains(index);
  }

  /// For one of `()[]{}`, its partner. For any other token, or an unmatched bracket, `index`.
  [[nodiscard]] std::size_t partner(std::size_t index) const;

  /// The next token, or the one after the brackets that `index` opens.
  [[nodiscard]] std::size_t after(std::size_t index) const;

  /// The first `spelling` in [first, last) that is in no brackets opened there, or else `last`.
  [[nodiscard]] std::size_t find(std::string_view spelling, std::size_t first,
                                 std::size_t last) const;

  [[nodiscard]] bool has(std::string_view spelling, Range range) const;

  /// The parts of a list. A comma between angle brackets does not count.
  [[nodiscard]] std::vector<Range> split_list(Range list) const;

  /// In a declaration, the first word after the type, or `range.last` if there is none.
  [[nodiscard]] std::size_t declared_name(Range range) const;

  /// The tokens as they were written, on one line.
  [[nodiscard]] std::string spell(Range range) const;

  /// These throw Error once the edits are out of all proportion to the text.
  void replace(std::size_t index, std::string text);
  void erase(std::size_t first, std::size_t last);
  void insert_after(std::size_t index, std::string text);

  /// The text with all edits made, and without CUDA's pragmas.
  [[nodiscard]] std::string render() const;

  /// The files that the preprocessor entered, as it spelled them.
  [[nodiscard]] const std::set<std::string>& user_files() const { return user_files_; }
  [[nodiscard]] const std::set<std::string>& other_files() const { return other_files_; }

  /// Whether the user's code has `#pragma pack`.
  [[nodiscard]] bool has_pack_pragma() const { return has_pack_pragma_; }

 private:
  struct Item {
    std::string_view text;
    std::size_t partner;
    bool is_word;
    bool is_users;
  };

  struct Edit {
    std::size_t offset;
    std::size_t removed;
    std::string added;
  };

  void add(Edit edit);
  void read_directive(std::string_view line, std::string_view built_in_folder);
  [[nodiscard]] std::size_t offset_of(std::string_view part) const;

  std::string_view text_;
  std::vector<Item> tokens_;
  std::vector<Edit> edits_;
  std::size_t edit_bytes_ = 0;
  std::set<std::string> user_files_;
  std::set<std::string> other_files_;
  std::set<std::size_t> after_pragmas_;
  bool in_users_file_ = true;
  bool has_pack_pragma_ = false;
};

}  // namespace ringlane::host
