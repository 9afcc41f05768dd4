// What a pointer parameter's type says about the array that it should be given.
#pragma once

#include <ringlane/program.hpp>

namespace ringlane::detail {

/// Sets `element` and `read_only` from the text of `type`, such as "const float4*". Images store
/// only the text, so every reader and compiler derives them here.
void derive_element(Parameter& parameter);

}  // namespace ringlane::detail
