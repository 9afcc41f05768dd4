// How `inspect` and `compile` show kernels.
#pragma once

#include <ringlane/code_object.hpp>
#include <ringlane/program.hpp>
#include <string>
#include <vector>

#include "cli/json.hpp"

namespace ringlane::cli {

/// "const float* x", or as much of that as is known.
std::string declaration(const Parameter& parameter);

/// "saxpy(float a, const float* x)".
std::string signature(const KernelInfo& kernel);

Json kernels_as_json(const std::vector<KernelInfo>& kernels);
std::string kernels_as_text(const std::vector<KernelInfo>& kernels);

/// The same, with what only a code object says.
Json kernels_as_json(const CodeObject& object);
std::string kernels_as_text(const CodeObject& object);

}  // namespace ringlane::cli
