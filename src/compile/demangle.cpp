#include "compile/demangle.hpp"

#include <cstddef>
#include <string_view>
#include <utility>

// What abi::__cxa_demangle is built on, in g++'s libsupc++. It allocates nothing, and passes on its
// output in pieces, so it can be stopped.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __gcclibcxx_demangle_callback(const char* symbol,
                                             void (*write)(const char*, std::size_t, void*),
                                             void* context);

namespace ringlane::detail {
namespace {

constexpr std::size_t kMaxSpellingBytes = std::size_t{256} << 10U;

struct SpellingTooLong {};

std::optional<std::string> spell_out(const std::string& symbol) {
  const auto append = [](const char* piece, std::size_t size, void* context) {
    if (static_cast<std::string*>(context)->append(piece, size).size() > kMaxSpellingBytes) {
      throw SpellingTooLong();
    }
  };
  try {
    std::string text;
    const bool is_valid = __gcclibcxx_demangle_callback(symbol.c_str(), append, &text) == 0;
    return is_valid ? std::optional(std::move(text)) : std::nullopt;
  } catch (const SpellingTooLong&) {
    return std::nullopt;
  }
}

/// The demangler searches a pack's pattern without writing anything, and an empty pack writes
/// nothing either. This gives a symbol of the same shape in which all of that is written.
std::string without_packs(std::string symbol) {
  using Codes = std::pair<std::string_view, std::string_view>;
  for (const auto& [pack, plain] : {Codes{"Dp", "VK"}, {"sp", "ng"}, {"sZ", "sz"}, {"JE", "Dn"}}) {
    for (std::size_t at = symbol.find(pack); at != std::string::npos; at = symbol.find(pack, at)) {
      symbol.replace(at, pack.size(), plain);
    }
  }
  return symbol;
}

}  // namespace

std::optional<std::string> demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) {  // Or a variable called `i` would become "int".
    return std::nullopt;
  }
  const std::string trial = without_packs(symbol);
  return trial == symbol || spell_out(trial) ? spell_out(symbol) : std::nullopt;
}

}  // namespace ringlane::detail
