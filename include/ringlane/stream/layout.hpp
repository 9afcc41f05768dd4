#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/program.hpp>
#include <vector>

namespace ringlane::stream {

/// What a page or a stage's output holds. Stages are checked against it, and recordings take their
/// type and shape from it.
struct Layout {
  std::optional<ElementType> element{};             ///< Without it, bytes that suit any stage.
  std::optional<std::vector<std::size_t>> shape{};  ///< Without it, one row of all its elements.

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace ringlane::stream
