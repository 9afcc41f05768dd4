// Writes a kernel again, for programmatic dependent launch.
#pragma once

#include <string>
#include <string_view>

#include "compile/ptx/survey.hpp"

namespace ringlane::ptx {

/// See Module::dependent_copy.
std::string write_dependent_copy(const Syntax& syntax, const Summary& summary, Index function,
                                 std::string_view name);

}  // namespace ringlane::ptx
