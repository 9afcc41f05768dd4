// Checking PTX with ptxas, for when there is no device whose driver would.
#pragma once

#include <string>

#include "compile/image.hpp"

namespace ringlane::detail {

/// If NVIDIA's ptxas is on the PATH, has it assemble the image's PTX, and fills in the kernels'
/// registers and spills. Throws Error with its log, which calls the text `name`.
void check_with_ptxas(Image& image, const std::string& name);

}  // namespace ringlane::detail
