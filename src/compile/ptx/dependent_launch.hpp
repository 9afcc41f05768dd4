// Prepares kernels for programmatic dependent launch, in which a kernel starts before the one that
// it follows has ended, and waits for it on the GPU.
#pragma once

#include <string>
#include <vector>

#include "compile/ptx/survey.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

/// A module of these kernels and all that they use. They must hold nothing that refusal_of refuses,
/// and use no variables of global or constant memory but the compiler's own tables.
std::string write_for_dependent_launch(const Syntax& syntax, const std::vector<Summary>& summaries,
                                       const std::vector<Index>& kernels);

}  // namespace ringlane::ptx
