#pragma once

#include <cstddef>
#include <optional>

#include "io/dtype.hpp"

namespace ringlane::cli {

/// What a page, or a stage's output, holds.
struct PageLayout {
  std::size_t bytes = 0;  ///< At most.
  std::optional<io::DType> dtype{};
  std::optional<io::Shape> shape{};  ///< Without it, one row of all its elements.
};

}  // namespace ringlane::cli
