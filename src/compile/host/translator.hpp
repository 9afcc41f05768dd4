// Turns preprocessed CUDA C++ into C++ that defines a cpu_abi::Module.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compile/host/program_text.hpp"

namespace ringlane::host {

/// The static variable in which a kernel with `__launch_bounds__` keeps its largest block.
inline constexpr std::string_view kMaxBlockVariable = "__ringlane_max_block";

/// What only the source says about one entry of the module's table.
struct KernelSource {
  std::string name{};  ///< Only for one that CompileOptions::instantiate asked for.
  std::vector<std::string> parameter_names{};
};

struct Translation {
  std::string text;
  std::vector<KernelSource> kernels;  ///< In the order of the table, where a kernel may recur.
  /// Every word in the declarations of `__device__` and `__constant__` variables.
  std::set<std::string, std::less<>> variable_words;
};

/// The lines to put after the source, before preprocessing, to compile these template kernels.
std::string request_instances(const std::vector<std::string>& instances);

/// Malformed source is left for the compiler to report. Throws Error only as ProgramText does.
Translation translate(ProgramText& text, const std::vector<std::string>& instances);

/// The message for a feature that only a GPU has, with the way out.
std::string cannot_run(std::string_view what);

/// `#line 1 "name"`, on a line of its own.
std::string line_directive(std::string_view name);

}  // namespace ringlane::host
