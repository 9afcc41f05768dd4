#include "cli/pointee.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "cli/parse.hpp"

namespace ringlane::cli {
namespace {

using Kind = io::DType::Kind;

// C++'s names without `signed`, `unsigned` and a needless `int`, OpenCL C's, and the stems of
// vectors.
constexpr std::array<std::pair<std::string_view, std::string_view>, 20> kNames{{
    {"", "int32"},
    {"short", "int16"},
    {"long", "int64"},
    {"longlong", "int64"},
    {"int", "int32"},
    {"ushort", "uint16"},
    {"uint", "uint32"},
    {"ulong", "uint64"},
    {"ulonglong", "uint64"},
    {"size_t", "uint64"},
    {"ptrdiff_t", "int64"},
    {"bool", "bool"},
    {"half", "float16"},
    {"__half", "float16"},
    {"float", "float32"},
    {"double", "float64"},
    {"cuComplex", "float32"},
    {"cuFloatComplex", "float32"},
    {"cuDoubleComplex", "float64"},
    {"__nv_half", "float16"},
}};

std::optional<io::DType> number_type(std::string_view name) {
  if (name.ends_with("_t") && name.find("int") <= 1) {
    const auto fixed_width = io::parse_dtype(name.substr(0, name.size() - 2));
    return fixed_width && fixed_width->size_bytes > 1 ? fixed_width : std::nullopt;
  }
  for (const std::string_view lanes : {"1", "2", "3", "4", "8", "16"}) {
    if (name.size() > lanes.size() && name.ends_with(lanes)) {
      name.remove_suffix(lanes.size());
      break;
    }
  }
  const auto* found =
      std::ranges::find(kNames, name, [](const auto& entry) { return entry.first; });
  return found == kNames.end() ? std::nullopt : io::parse_dtype(found->second);
}

bool is_integer(io::DType dtype) {
  return dtype.kind == Kind::signed_integer || dtype.kind == Kind::unsigned_integer;
}

}  // namespace

Pointee parse_pointee(std::string_view type) {
  if (std::ranges::count(type, '*') != 1 || type.find('<') != std::string_view::npos) {
    return {};
  }
  Pointee pointee;
  bool is_unsigned = false;
  std::string name;
  for (std::string_view word : split(type.substr(0, type.find('*')), " ")) {
    for (const std::string_view prefix : {"::", "cuda::", "std::"}) {
      word.remove_prefix(word.starts_with(prefix) ? prefix.size() : 0);
    }
    if (word == "const" || word == "__constant") {
      pointee.read_only = true;
    } else if (word == "unsigned") {
      is_unsigned = true;
    } else if (word != "volatile" && word != "signed" && word != "int") {
      name += word;
    }
  }
  pointee.dtype = number_type(name);
  if (pointee.dtype && is_unsigned) {
    pointee.dtype->kind = Kind::unsigned_integer;
  }
  return pointee;
}

Agreement compare(io::DType array, io::DType pointee) {
  if (array.kind == Kind::complex) {
    array = {Kind::floating, array.size_bytes / 2};
  }
  if (array.size_bytes != pointee.size_bytes) {
    return Agreement::different;
  }
  // Bytes serve as flags, and kernels without cuda_fp16.h carry float16 in 16-bit integers.
  if (array.kind == pointee.kind || array.size_bytes == 1 ||
      (array == io::DType{Kind::floating, 2} && pointee.kind == Kind::unsigned_integer)) {
    return Agreement::same;
  }
  return is_integer(array) && is_integer(pointee) ? Agreement::other_sign : Agreement::different;
}

}  // namespace ringlane::cli
