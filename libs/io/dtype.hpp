// The types of an array's elements, named as NumPy names them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/program.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::io {

using DType = ElementType;
using ringlane::to_string;

inline constexpr DType kFloat32{DType::Kind::floating, 4};
inline constexpr DType kFloat64{DType::Kind::floating, 8};

using Shape = std::vector<std::size_t>;

/// Of a matrix, or of a vector, which stands as one column.
inline std::size_t count_columns(const Shape& shape) { return shape.size() == 2 ? shape[1] : 1; }

/// The bytes that an array takes, or SIZE_MAX if they are more.
std::size_t size_of(DType dtype, const Shape& shape);

/// Whether it is bool, an integer of 8 to 64 bits, float16 to float64, complex64 or complex128.
bool is_supported(DType dtype);

/// What to_string gives, in any letter case.
std::optional<DType> parse_dtype(std::string_view name);

/// The names that parse_dtype takes, for messages.
std::string dtype_names();

}  // namespace ringlane::io
