#include "compile/host/describe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <ringlane/error.hpp>
#include <utility>

#include "compile/element.hpp"
#include "compile/host/shared_object.hpp"
#include "compile/signature.hpp"

namespace ringlane::host {
namespace {

Parameter::Kind to_kind(cpu_abi::Kind kind) {
  switch (kind) {
    case cpu_abi::Kind::pointer:
      return Parameter::Kind::pointer;
    case cpu_abi::Kind::signed_integer:
      return Parameter::Kind::signed_integer;
    case cpu_abi::Kind::unsigned_integer:
      return Parameter::Kind::unsigned_integer;
    case cpu_abi::Kind::floating:
      return Parameter::Kind::floating;
    case cpu_abi::Kind::boolean:
      return Parameter::Kind::boolean;
    case cpu_abi::Kind::aggregate:
      break;
  }
  return Parameter::Kind::aggregate;
}

std::vector<Parameter> describe_parameters(const SharedObject& object,
                                           const cpu_abi::Kernel& kernel,
                                           std::vector<std::string> names) {
  const std::string& signature = object.function_symbol(kernel.addresses().signature);
  auto types = detail::parameter_types(signature).value_or(std::vector<std::string>());
  types.resize(kernel.parameter_count);
  names.resize(kernel.parameter_count);

  std::vector<Parameter> parameters;
  for (std::size_t index = 0; index < kernel.parameter_count; ++index) {
    const cpu_abi::Parameter& parameter = kernel.parameters[index];
    parameters.push_back({names[index], types[index], to_kind(parameter.kind), parameter.size_bytes,
                          parameter.offset_bytes});
    detail::derive_element(parameters.back());
  }
  return parameters;
}

/// From the kernel's static variable, whose symbol is _ZZ, the function, E and its own name.
std::uint32_t max_block(const SharedObject& object, const std::string& kernel) {
  const std::string function =
      kernel.starts_with("_Z") ? kernel.substr(2) : std::to_string(kernel.size()) + kernel;
  const auto found = object.variables().find(
      fmt::format("_ZZ{}E{}{}", function, kMaxBlockVariable.size(), kMaxBlockVariable));
  std::uint32_t threads = 0;
  if (found != object.variables().end()) {
    std::memcpy(&threads, found->second.bytes.data(), sizeof threads);
  }
  return threads == 0 ? cpu_abi::kMaxBlock : std::min(threads, cpu_abi::kMaxBlock);
}

std::vector<KernelInfo> describe_kernels(const SharedObject& object,
                                         const Translation& translation) {
  std::vector<KernelInfo> kernels;
  std::set<std::string_view> seen;
  for (std::size_t index = 0; index < translation.kernels.size(); ++index) {
    const KernelSource& source = translation.kernels[index];
    const cpu_abi::Kernel& kernel = *object.module().kernels[index];
    const std::string& symbol = object.function_symbol(kernel.addresses().kernel);
    if (seen.insert(symbol).second) {
      kernels.push_back({.name = source.name.empty() ? detail::source_name(symbol) : source.name,
                         .symbol = symbol,
                         .parameters = describe_parameters(object, kernel, source.parameter_names),
                         .max_block = max_block(object, symbol),
                         .preferred_multiple = cpu_abi::kWarpSize,
                         .path = Path::resident,
                         .reason = "every kernel runs on the CPU's workers"});
    }
  }
  return kernels;
}

std::vector<detail::VariableSymbol> describe_variables(const SharedObject& object,
                                                       const Translation& translation) {
  std::vector<detail::VariableSymbol> variables;
  for (const auto& [symbol, variable] : object.variables()) {
    const std::string name = detail::source_name(symbol);
    const std::string_view word = std::string_view(name).substr(name.rfind(':') + 1);
    const bool is_local = symbol.starts_with("_ZZ") || name.starts_with("__ringlane");
    if (!is_local && translation.variable_words.contains(word)) {
      variables.push_back({name, symbol});
    }
  }
  return variables;
}

/// Every worker gets a copy on first use, and the C library aborts if it cannot allocate one.
void check_shared_arrays(const SharedObject& object) {
  for (const auto& [symbol, size_bytes] : object.thread_local_bytes()) {
    if (size_bytes > cpu_abi::kMaxSharedBytes) {
      throw Error(ErrorCode::compile_failed,
                  fmt::format("a __shared__ variable ({}) has {} bytes, and the CPU allows {}; "
                              "make it smaller, or use global memory",
                              symbol, size_bytes, cpu_abi::kMaxSharedBytes));
    }
  }
}

}  // namespace

detail::Image describe(std::string binary, const Translation& translation) {
  const SharedObject object(binary);
  check_shared_arrays(object);
  detail::Image image;
  image.target = "cpu";
  image.kernels = describe_kernels(object, translation);
  image.variables = describe_variables(object, translation);
  image.binary = std::move(binary);
  return image;
}

}  // namespace ringlane::host
