// What a pointer parameter's type says about the array that it should be given.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "io/dtype.hpp"

namespace ringlane::cli {

struct Pointee {
  /// Of each number: float32 for `float4*`. Absent for structs, for types that are not known here,
  /// and for `void*` and `char*`, which may point at anything.
  std::optional<io::DType> dtype{};
  bool read_only = false;
};

/// From Parameter::type, such as "const float* __restrict__".
Pointee parse_pointee(std::string_view type);

enum class Agreement : std::uint8_t { same, other_sign, different };

/// Whether a kernel that reads `pointee` finds the numbers of an `array`.
Agreement compare(io::DType array, io::DType pointee);

}  // namespace ringlane::cli
