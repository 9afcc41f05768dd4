// Arguments that a kernel takes by value, as they are typed after --arg.
#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/argument.hpp>
#include <ringlane/program.hpp>
#include <ringlane/stream/stage.hpp>
#include <string_view>
#include <vector>

#include "io/dtype.hpp"

namespace ringlane::cli {

struct Value {
  std::vector<std::byte> bytes{};              ///< As the type that was named holds it.
  std::optional<Argument> number{};            ///< If the runtime can convert it to other types.
  std::optional<stream::Constant> constant{};  ///< The same, for a stream's stage.

  /// `local:BYTES`, which alone has no bytes of its own.
  [[nodiscard]] bool is_local() const { return bytes.empty(); }

  /// Refers to this object.
  [[nodiscard]] Argument argument_for(const Parameter& parameter) const;
  [[nodiscard]] stream::Constant constant_for(const Parameter& parameter) const;
};

/// A type's name. Throws Error, with the choices.
io::DType parse_type(std::string_view option, std::string_view name);

/// "TYPE:VALUE". A complex value is "REAL,IMAGINARY". Throws Error if the type cannot hold it.
Value parse_scalar(std::string_view option, std::string_view text);

/// "TYPE:VALUE,TYPE:VALUE,...", laid out as a C struct with those members.
Value parse_struct(std::string_view option, std::string_view text);

}  // namespace ringlane::cli
