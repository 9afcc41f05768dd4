// What users are told about a GPU kernel: its parameters, its limits and the path that it takes.
#pragma once

#include <cstdint>
#include <ringlane/program.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "compile/image.hpp"
#include "compile/ptx/adapter.hpp"

namespace ringlane::detail {

/// A multiprocessor's 65,536 registers, shared among the 512 threads of the smaller worker.
inline constexpr std::uint32_t kMaxResidentRegisters = 128;

/// All that PTX and its symbols say about each kernel, in the order of Module::entries(), but for
/// the path. Registers and spills are unknown until the PTX is assembled.
std::vector<KernelInfo> describe_kernels(const ptx::Module& module);

/// Gives the kernel's parameters the C++ types in a mangled `symbol` that has the same signature.
void apply_types(KernelInfo& kernel, const std::string& symbol);

/// The module's variables, less those of NVIDIA's header libraries.
std::vector<VariableSymbol> describe_variables(const ptx::Module& module);

/// Fills in registers, static shared memory and spills from the output of `ptxas --verbose`.
void read_resources(std::string_view ptxas_log, std::vector<KernelInfo>& kernels);

/// Sets KernelInfo::required_block, which an image does not store, from the image's PTX.
void restore_required_blocks(Image& image);

/// Sets each kernel's path and reason, from the adapter's verdict and the register limit.
void choose_paths(const ptx::Module& module, std::vector<KernelInfo>& kernels);

/// Moves a resident kernel to the launch path if it is known to need too many registers.
void apply_register_limit(KernelInfo& kernel);

}  // namespace ringlane::detail
