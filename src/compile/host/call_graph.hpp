// Which functions of an object file can reach which others.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::host {

/// Read from the relocations of an ELF object that has a section for each function and variable.
/// Taking a function's address counts as calling it.
class CallGraph {
 public:
  /// `object` must outlive this. Throws Error if it is damaged.
  explicit CallGraph(std::string_view object);

  /// The functions that can reach a symbol which starts with one of these.
  [[nodiscard]] std::vector<std::string_view> callers_of(
      std::initializer_list<std::string_view> prefixes) const;

 private:
  struct Symbol {
    std::string_view name;
    std::size_t section;  ///< 0 if the object does not define it.
    bool is_function;
    std::vector<std::size_t> referring_sections{};
  };

  std::vector<Symbol> symbols_;
  std::vector<std::vector<std::size_t>> symbols_by_section_;
};

}  // namespace ringlane::host
