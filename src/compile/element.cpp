#include "compile/element.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

namespace ringlane {
namespace detail {
namespace {

constexpr ElementType signed_type(std::size_t bytes) {
  return {ElementType::Kind::signed_integer, bytes};
}
constexpr ElementType unsigned_type(std::size_t bytes) {
  return {ElementType::Kind::unsigned_integer, bytes};
}
constexpr ElementType floating_type(std::size_t bytes) {
  return {ElementType::Kind::floating, bytes};
}

// C++'s names without `signed`, `unsigned` and `int`, OpenCL C's names, and the stems of vectors.
// Types of one byte are absent but for bool, because `char*` may point at anything.
constexpr auto kNumberTypes = std::to_array<std::pair<std::string_view, ElementType>>({
    {"bool", {ElementType::Kind::boolean, 1}},
    {"short", signed_type(2)},
    {"int16_t", signed_type(2)},
    {"int", signed_type(4)},
    {"int32_t", signed_type(4)},
    {"long", signed_type(8)},
    {"longlong", signed_type(8)},
    {"int64_t", signed_type(8)},
    {"ptrdiff_t", signed_type(8)},
    {"ushort", unsigned_type(2)},
    {"uint16_t", unsigned_type(2)},
    {"uint", unsigned_type(4)},
    {"uint32_t", unsigned_type(4)},
    {"ulong", unsigned_type(8)},
    {"ulonglong", unsigned_type(8)},
    {"uint64_t", unsigned_type(8)},
    {"size_t", unsigned_type(8)},
    {"half", floating_type(2)},
    {"__half", floating_type(2)},
    {"__nv_half", floating_type(2)},
    {"float", floating_type(4)},
    {"cuComplex", floating_type(4)},
    {"cuFloatComplex", floating_type(4)},
    {"complex<float>", floating_type(4)},
    {"double", floating_type(8)},
    {"cuDoubleComplex", floating_type(8)},
    {"complex<double>", floating_type(8)},
});

/// "complex<float>" from "cuda::std::__4::complex<float>". A name in a namespace of the user's own
/// stays whole, since it may be any type.
std::string_view without_library_scope(std::string_view name) {
  name.remove_prefix(name.starts_with("::") ? 2 : 0);
  const std::size_t scope = name.substr(0, name.find('<')).rfind("::");
  const bool is_library =
      name.starts_with("std::") || name.starts_with("cuda::std::") || name.starts_with("thrust::");
  return is_library && scope != std::string_view::npos ? name.substr(scope + 2) : name;
}

/// "float" from "float4", and "double" from "double4_32a".
std::string_view without_vector_length(std::string_view name) {
  for (const std::string_view length : {"4_16a", "4_32a", "16", "1", "2", "3", "4", "8"}) {
    if (name.ends_with(length)) {
      return name.substr(0, name.size() - length.size());
    }
  }
  return name;
}

/// The words of a type. A template's arguments stay part of its name.
std::vector<std::string> words_of(std::string_view type) {
  std::vector<std::string> words(1);
  int depth = 0;
  for (const char byte : type) {
    depth += static_cast<int>(byte == '<') - static_cast<int>(byte == '>');
    if (depth == 0 && std::string_view("*&(").find(byte) != std::string_view::npos) {
      words.insert(words.end(), {std::string(1, byte), ""});
    } else if (depth == 0 && byte == ' ') {
      words.emplace_back();
    } else if (byte != ' ') {
      words.back() += byte;
    }
  }
  std::erase(words, "");
  return words;
}

bool is_integer(ElementType type) {
  return type.kind == ElementType::Kind::signed_integer ||
         type.kind == ElementType::Kind::unsigned_integer;
}

}  // namespace

void derive_element(Parameter& parameter) {
  parameter.element.reset();
  parameter.read_only = false;
  if (parameter.kind != Parameter::Kind::pointer) {
    return;
  }
  std::string name;
  int pointers = 0;
  bool is_const = false;
  bool is_unsigned = false;
  bool says_int = false;
  for (const std::string& word : words_of(parameter.type)) {
    if (word == "*" || word == "&") {
      ++pointers;
      parameter.read_only = std::exchange(is_const, false);
    } else if (word == "const" || word == "__constant") {
      is_const = true;
    } else if (word == "unsigned" || word == "signed" || word == "int") {
      says_int = true;
      is_unsigned |= word == "unsigned";
    } else if (pointers == 0 && word != "volatile" && word != "__global" && word != "(") {
      name += without_library_scope(word);
    }
  }
  // `float (*) [4]` points at numbers, and `float (*)(int)` does not.
  if (pointers != 1 || parameter.type.ends_with(')')) {
    return;
  }
  const std::string_view stem = name.empty() && says_int ? "int" : without_vector_length(name);
  const auto* found =
      std::ranges::find(kNumberTypes, stem, [](const auto& entry) { return entry.first; });
  if (found != kNumberTypes.end()) {
    parameter.element = is_unsigned ? unsigned_type(found->second.size_bytes) : found->second;
  }
}

}  // namespace detail

ElementMatch match_element(const Parameter& parameter, ElementType array) {
  using enum ElementType::Kind;
  if (!parameter.element) {
    return ElementMatch::same;
  }
  const ElementType wanted = *parameter.element;
  if (array.kind == complex) {
    array = {floating, array.size_bytes / 2};
  }
  if (array.size_bytes != wanted.size_bytes) {
    return ElementMatch::different;
  }
  // Bytes serve as flags, and kernels without cuda_fp16.h carry float16 in 16-bit integers.
  if (array.kind == wanted.kind || array.size_bytes == 1 ||
      (array == ElementType{floating, 2} && wanted.kind == unsigned_integer)) {
    return ElementMatch::same;
  }
  return detail::is_integer(array) && detail::is_integer(wanted) ? ElementMatch::other_sign
                                                                 : ElementMatch::different;
}

std::string to_string(ElementType type) {
  const std::size_t bits = 8 * type.size_bytes;
  switch (type.kind) {
    case ElementType::Kind::signed_integer:
      return fmt::format("int{}", bits);
    case ElementType::Kind::unsigned_integer:
      return fmt::format("uint{}", bits);
    case ElementType::Kind::floating:
      return fmt::format("float{}", bits);
    case ElementType::Kind::complex:
      return fmt::format("complex{}", bits);
    case ElementType::Kind::boolean:
      break;
  }
  return "bool";
}

}  // namespace ringlane
