#include "cli/kernel_listing.hpp"

#include <fmt/core.h>

#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

std::string_view to_string(Parameter::Kind kind) {
  switch (kind) {
    case Parameter::Kind::pointer:
      return "pointer";
    case Parameter::Kind::signed_integer:
      return "signed_integer";
    case Parameter::Kind::unsigned_integer:
      return "unsigned_integer";
    case Parameter::Kind::integer:
      return "integer";
    case Parameter::Kind::floating:
      return "floating";
    case Parameter::Kind::boolean:
      return "boolean";
    case Parameter::Kind::local:
      return "local";
    case Parameter::Kind::aggregate:
      return "aggregate";
    case Parameter::Kind::unknown:
      break;
  }
  return "unknown";
}

Json parameters_as_json(const std::vector<Parameter>& parameters) {
  std::vector<Json> list;
  list.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    list.push_back(Json::object({{"name", parameter.name},
                                 {"type", parameter.type},
                                 {"kind", to_string(parameter.kind)},
                                 {"size_bytes", parameter.size_bytes},
                                 {"offset_bytes", parameter.offset_bytes}}));
  }
  return list;
}

std::vector<Json::Member> members(const KernelInfo& kernel) {
  return {{"name", kernel.name},
          {"symbol", kernel.symbol},
          {"parameters", parameters_as_json(kernel.parameters)},
          {"max_block", kernel.max_block},
          {"preferred_multiple", kernel.preferred_multiple},
          {"path", ringlane::to_string(kernel.path)},
          {"reason", kernel.reason},
          {"registers", kernel.registers},
          {"shared_bytes", kernel.shared_bytes},
          {"spill_bytes", kernel.spill_bytes}};
}

/// `other_registers` follows the count of KernelInfo::registers.
std::vector<Row> facts(const KernelInfo& kernel, const std::string& other_registers = {}) {
  std::vector<Row> rows{
      {"  path", fmt::format("{}: {}", ringlane::to_string(kernel.path), kernel.reason)},
      {"  max block", fmt::format("{} threads, best as a multiple of {}", kernel.max_block,
                                  kernel.preferred_multiple)},
  };
  if (const auto& block = kernel.required_block) {
    rows.push_back({"  required block", fmt::format("{} x {} x {}", block->x, block->y, block->z)});
  }
  if (kernel.registers) {
    rows.push_back({"  registers", std::to_string(*kernel.registers) + other_registers});
  }
  if (kernel.shared_bytes) {
    rows.push_back({"  shared memory", format_bytes(*kernel.shared_bytes)});
  }
  if (kernel.spill_bytes) {
    rows.push_back({"  spills", format_bytes(*kernel.spill_bytes)});
  }
  if (kernel.symbol != kernel.name) {
    rows.push_back({"  symbol", kernel.symbol});
  }
  return rows;
}

std::vector<Row> facts(const CodeObjectKernel& kernel) {
  std::string registers = fmt::format(" vector, {} scalar", kernel.scalar_registers.value_or(0));
  if (kernel.accumulator_registers) {
    registers += fmt::format(", {} accumulator", *kernel.accumulator_registers);
  }
  std::vector<Row> rows = facts(kernel.info, registers);
  rows.push_back({"  scratch memory", format_bytes(kernel.private_bytes)});
  rows.push_back({"  arguments", format_bytes(kernel.argument_bytes) +
                                     (kernel.has_metadata ? "" : "; no metadata describes them")});
  for (const auto* list : {&kernel.info.parameters, &kernel.hidden_parameters}) {
    for (const Parameter& parameter : *list) {
      rows.push_back({fmt::format("    at {}", parameter.offset_bytes), declaration(parameter)});
    }
  }
  return rows;
}

}  // namespace

std::string declaration(const Parameter& parameter) {
  const std::string type =
      parameter.type.empty() ? format_bytes(parameter.size_bytes) : parameter.type;
  return parameter.name.empty() ? type : type + ' ' + parameter.name;
}

std::string signature(const KernelInfo& kernel) {
  std::string parameters;
  for (const Parameter& parameter : kernel.parameters) {
    parameters += (parameters.empty() ? "" : ", ") + declaration(parameter);
  }
  return fmt::format("{}({})", kernel.name, parameters);
}

Json kernels_as_json(const std::vector<KernelInfo>& kernels) {
  std::vector<Json> list;
  list.reserve(kernels.size());
  for (const KernelInfo& kernel : kernels) {
    list.push_back(Json::object(members(kernel)));
  }
  return list;
}

std::string kernels_as_text(const std::vector<KernelInfo>& kernels) {
  if (kernels.empty()) {
    return "\nNo kernels. A C++ template is compiled only if --instantiate names it.\n";
  }
  std::string text;
  for (const KernelInfo& kernel : kernels) {
    text += fmt::format("\n{}\n{}", signature(kernel), format_table(facts(kernel)));
  }
  return text;
}

Json kernels_as_json(const CodeObject& object) {
  std::vector<Json> list;
  for (const CodeObjectKernel& kernel : object.kernels) {
    std::vector<Json::Member> all = members(kernel.info);
    all.insert(all.end(), {{"scalar_registers", kernel.scalar_registers},
                           {"accumulator_registers", kernel.accumulator_registers},
                           {"wavefront_size", kernel.wavefront_size},
                           {"private_bytes", kernel.private_bytes},
                           {"argument_bytes", kernel.argument_bytes},
                           {"has_metadata", kernel.has_metadata},
                           {"hidden_parameters", parameters_as_json(kernel.hidden_parameters)}});
    list.push_back(Json::object(all));
  }
  return list;
}

std::string kernels_as_text(const CodeObject& object) {
  std::string text =
      object.kernels.empty() ? "\nNo kernels. Each needs an `.amdhsa_kernel`.\n" : "";
  for (const CodeObjectKernel& kernel : object.kernels) {
    text += fmt::format("\n{}\n{}", signature(kernel.info), format_table(facts(kernel)));
  }
  return text;
}

}  // namespace ringlane::cli
