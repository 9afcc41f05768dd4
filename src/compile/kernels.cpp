#include "compile/kernels.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "base/integers.hpp"
#include "compile/element.hpp"
#include "compile/signature.hpp"
#include "compile/source.hpp"

namespace ringlane::detail {
namespace {

using Kind = Parameter::Kind;

constexpr std::uint32_t kWarpThreads = 32;
constexpr std::uint32_t kMaxBlockThreads = 1024;

/// Compilers declare signed integers as `.u32` too, so PTX never tells the sign.
Kind kind_in_ptx(const ptx::Parameter& parameter) {
  if (parameter.is_array || parameter.size_bytes > sizeof(std::uint64_t)) {
    return Kind::aggregate;
  }
  if (parameter.is_pointer) {
    return Kind::pointer;
  }
  if (parameter.type == "f32" || parameter.type == "f64") {
    return Kind::floating;
  }
  if (parameter.type.starts_with('u') || parameter.type.starts_with('s')) {
    return Kind::integer;
  }
  return Kind::unknown;  // Such as `.b32`, which may hold a float.
}

Parameter describe_parameter(const ptx::Parameter& parameter, const std::string& kernel) {
  const bool is_generated = parameter.name.starts_with(kernel + "_param_");
  return {.name = is_generated ? "" : parameter.name,
          .type = parameter.is_array ? fmt::format("b8[{}]", parameter.size_bytes) : parameter.type,
          .kind = kind_in_ptx(parameter),
          .size_bytes = parameter.size_bytes,
          .offset_bytes = parameter.offset_bytes};
}

std::optional<Dim3> required_block_of(const ptx::Entry& entry) {
  const std::vector<std::uint32_t>& block = entry.required_block;
  return block.empty() ? std::nullopt : std::optional(Dim3(block[0], block[1], block[2]));
}

std::unordered_map<std::string_view, const ptx::Entry*> entries_by_symbol(
    const ptx::Module& module) {
  std::unordered_map<std::string_view, const ptx::Entry*> by_symbol;
  for (const ptx::Entry& entry : module.entries()) {
    by_symbol[entry.symbol] = &entry;
  }
  return by_symbol;
}

/// The largest block whose registers fit in a multiprocessor.
std::uint32_t max_block_for(std::uint32_t registers) {
  constexpr std::uint32_t kPartitions = 4;  // Each holds whole warps.
  constexpr std::uint32_t kPartitionRegisters = 16384;
  constexpr std::uint32_t kGranule = 8;  // Registers come to a thread in these steps.
  const std::uint32_t granted = round_up(std::max(registers, 1U), kGranule);
  return kPartitionRegisters / (granted * kWarpThreads) * kPartitions * kWarpThreads;
}

/// The number that precedes `unit` in `line`.
std::optional<std::uint32_t> number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) {
    return std::nullopt;
  }
  const std::size_t start = line.substr(0, end).rfind(' ') + 1;
  std::uint32_t number = 0;
  const bool is_number =
      std::from_chars(line.data() + start, line.data() + end, number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

}  // namespace

void apply_types(KernelInfo& kernel, const std::string& symbol) {
  const auto types = parameter_types(symbol);
  if (!types || types->size() != kernel.parameters.size()) {
    return;
  }
  for (std::size_t index = 0; index < types->size(); ++index) {
    Parameter& parameter = kernel.parameters[index];
    parameter.type = (*types)[index];
    if (parameter.kind != Kind::aggregate) {
      parameter.kind = kind_of_type(parameter.type).value_or(parameter.kind);
    }
    derive_element(parameter);
  }
}

std::vector<KernelInfo> describe_kernels(const ptx::Module& module) {
  std::vector<KernelInfo> kernels;
  for (const ptx::Entry& entry : module.entries()) {
    KernelInfo& kernel = kernels.emplace_back();
    kernel.name = source_name(entry.symbol);
    kernel.symbol = entry.symbol;
    kernel.max_block =
        entry.max_threads == 0 ? kMaxBlockThreads : std::min(entry.max_threads, kMaxBlockThreads);
    kernel.preferred_multiple = kWarpThreads;
    kernel.shared_bytes = entry.static_shared_bytes;
    kernel.required_block = required_block_of(entry);
    for (const ptx::Parameter& parameter : entry.parameters) {
      kernel.parameters.push_back(describe_parameter(parameter, entry.symbol));
    }
    apply_types(kernel, entry.symbol);
  }
  return kernels;
}

std::vector<VariableSymbol> describe_variables(const ptx::Module& module) {
  std::vector<VariableSymbol> variables;
  for (const ptx::Variable& variable : module.variables()) {
    std::string name = source_name(variable.symbol);
    if (!name.starts_with("cuda::") && !name.starts_with("cub::") &&
        !name.starts_with("thrust::")) {
      variables.push_back({std::move(name), variable.symbol});
    }
  }
  return variables;
}

void read_resources(std::string_view ptxas_log, std::vector<KernelInfo>& kernels) {
  std::unordered_map<std::string_view, KernelInfo*> by_symbol;
  for (KernelInfo& kernel : kernels) {
    by_symbol[kernel.symbol] = &kernel;
  }

  constexpr std::string_view kHeading = "Function properties for ";
  KernelInfo* kernel = nullptr;  // Null under the heading of a function that is no kernel.
  for (const std::string_view line : split(ptxas_log, '\n')) {
    if (const std::size_t at = line.find(kHeading); at != std::string_view::npos) {
      kernel = by_symbol[line.substr(at + kHeading.size())];
    } else if (kernel == nullptr) {
      continue;
    } else if (const auto spilled = number_before(line, " bytes spill stores")) {
      kernel->spill_bytes = spilled;
    } else if (const auto registers = number_before(line, " registers")) {
      kernel->registers = registers;
      kernel->shared_bytes = number_before(line, " bytes smem").value_or(0);
      kernel->max_block = std::min(kernel->max_block, max_block_for(*registers));
    }
  }
}

void restore_required_blocks(Image& image) {
  if (image.ptx.find(".reqntid") == std::string::npos) {
    return;  // As for nearly all of nvcc's output, which then need not be parsed.
  }
  const auto module = ptx::Module::parse(image.ptx);
  auto by_symbol = entries_by_symbol(module);
  for (KernelInfo& kernel : image.kernels) {
    if (const ptx::Entry* entry = by_symbol[kernel.symbol]) {
      kernel.required_block = required_block_of(*entry);
    }
  }
}

void choose_paths(const ptx::Module& module, std::vector<KernelInfo>& kernels) {
  auto by_symbol = entries_by_symbol(module);
  for (KernelInfo& kernel : kernels) {
    if (const ptx::Entry* entry = by_symbol[kernel.symbol]) {
      kernel.path = entry->resident ? Path::resident : Path::launch;
      kernel.reason = entry->resident ? "the executor can call it" : entry->reason;
      apply_register_limit(kernel);
    }
  }
}

void apply_register_limit(KernelInfo& kernel) {
  const std::uint32_t registers = kernel.registers.value_or(0);
  if (kernel.path == Path::resident && registers > kMaxResidentRegisters) {
    kernel.path = Path::launch;
    kernel.reason = fmt::format("it needs {} registers, and the executor's threads have {}",
                                registers, kMaxResidentRegisters);
  }
}

}  // namespace ringlane::detail
