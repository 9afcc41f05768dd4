#include "io/dtype.hpp"

#include <strings.h>

#include <algorithm>
#include <array>

namespace ringlane::io {
namespace {

using enum DType::Kind;

struct NamedType {
  std::string_view name;
  DType dtype;
};

constexpr std::array<NamedType, 14> kTypes{{
    {"bool", {boolean, 1}},
    {"int8", {signed_integer, 1}},
    {"int16", {signed_integer, 2}},
    {"int32", {signed_integer, 4}},
    {"int64", {signed_integer, 8}},
    {"uint8", {unsigned_integer, 1}},
    {"uint16", {unsigned_integer, 2}},
    {"uint32", {unsigned_integer, 4}},
    {"uint64", {unsigned_integer, 8}},
    {"float16", {floating, 2}},
    {"float32", {floating, 4}},
    {"float64", {floating, 8}},
    {"complex64", {complex, 8}},
    {"complex128", {complex, 16}},
}};

}  // namespace

std::size_t size_of(DType dtype, const Shape& shape) {
  std::size_t bytes = dtype.size_bytes;
  for (const std::size_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      bytes = SIZE_MAX;
    }
  }
  return bytes;
}

bool is_supported(DType dtype) {
  return std::ranges::find(kTypes, dtype, &NamedType::dtype) != kTypes.end();
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const NamedType& type : kTypes) {
    if (name.size() == type.name.size() &&
        strncasecmp(name.data(), type.name.data(), name.size()) == 0) {
      return type.dtype;
    }
  }
  return std::nullopt;
}

std::string dtype_names() {
  return "bool, int8 to int64, uint8 to uint64, float16 to float64, complex64 and complex128";
}

}  // namespace ringlane::io
