// A code object's kernels, from their descriptors and its metadata.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <ringlane/code_object.hpp>
#include <unordered_map>

#include "compile/amd/elf.hpp"
#include "compile/amd/metadata.hpp"
#include "compile/element.hpp"
#include "compile/signature.hpp"

namespace ringlane {
namespace amd {
namespace {

constexpr std::uint32_t kMaxBlockThreads = 1024;
constexpr std::uint32_t kMaxKernargBytes = 1 << 20;  // As in ringlane's images.
constexpr std::uint64_t kEntryAlignment = 256;

/// What the GPU reads to start a kernel.
struct Descriptor {
  std::uint32_t shared_bytes;
  std::uint32_t private_bytes;
  std::uint32_t argument_bytes;
  std::uint32_t reserved;
  std::uint64_t entry_offset_bytes;  // From the descriptor.
  std::uint32_t resources[8];
  std::uint16_t properties;
  std::uint16_t more[3];
};
static_assert(sizeof(Descriptor) == 64);

constexpr std::uint16_t kWave32Property = 1 << 10;

[[noreturn]] void refuse_kernel(std::string_view kernel, std::string_view fault) {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("kernel '{}' of the AMD code object is damaged or wrongly declared: {}",
                          kernel, fault));
}

CodeObjectKernel describe(const Symbol& symbol, bool is_linked) {
  const auto descriptor = symbol.rest.read<Descriptor>(0);
  const std::string name(symbol.name.substr(0, symbol.name.rfind('.')));
  if (is_linked && (symbol.address + descriptor.entry_offset_bytes) % kEntryAlignment != 0) {
    refuse_kernel(name, "its code is not aligned to 256 bytes; put `.p2align 8` before its label");
  }
  if (symbol.address % sizeof descriptor != 0) {
    refuse_kernel(name,
                  "its descriptor is not aligned to 64 bytes; put `.p2align 6` before "
                  "`.amdhsa_kernel`");
  }
  const std::uint32_t wavefront_size = (descriptor.properties & kWave32Property) != 0 ? 32 : 64;
  return {.info = {.name = detail::source_name(name),
                   .symbol = name,
                   .max_block = kMaxBlockThreads,
                   .preferred_multiple = wavefront_size,
                   .shared_bytes = descriptor.shared_bytes,
                   .reason = "AMD's driver launches it"},
          .wavefront_size = wavefront_size,
          .argument_bytes = descriptor.argument_bytes,
          .private_bytes = descriptor.private_bytes};
}

Parameter::Kind kind_of(const Metadata& argument) {
  const std::string& value_kind = argument[".value_kind"].text;
  const std::string& type = argument[".type_name"].text;
  if (value_kind == "global_buffer") {
    return Parameter::Kind::pointer;
  }
  if (value_kind == "dynamic_shared_pointer") {
    return Parameter::Kind::local;
  }
  // OpenCL C's own names for numbers, beside those of C.
  if (type == "uchar" || type == "ushort" || type == "uint" || type == "ulong") {
    return Parameter::Kind::unsigned_integer;
  }
  return detail::kind_of_type(type).value_or(Parameter::Kind::unknown);
}

void add_argument(const Metadata& argument, CodeObjectKernel& kernel) {
  const std::string& value_kind = argument[".value_kind"].text;
  const std::string& type = argument[".type_name"].text;
  const bool is_hidden = value_kind.starts_with("hidden_");
  const bool is_const = argument[".is_const"].number == 1U && !type.empty();
  Parameter parameter{.name = argument[".name"].text,
                      .type = is_hidden ? value_kind : (is_const ? "const " : "") + type,
                      .kind = kind_of(argument),
                      .size_bytes = argument[".size"].number.value_or(0),
                      .offset_bytes = argument[".offset"].number.value_or(kMaxKernargBytes)};
  detail::derive_element(parameter);
  const std::size_t place = kernel.info.parameters.size() + kernel.hidden_parameters.size() + 1;
  if (parameter.offset_bytes + parameter.size_bytes > kernel.argument_bytes) {
    refuse_kernel(kernel.info.symbol,
                  fmt::format("argument {} lies outside the .kernarg_segment_size of {}", place,
                              kernel.argument_bytes));
  }
  using enum Parameter::Kind;
  const std::size_t size = parameter.size_bytes;
  const bool is_number = parameter.kind != unknown && parameter.kind != local;
  if (size == 0 || (is_number && (size > 8 || !std::has_single_bit(size))) ||
      (parameter.kind == pointer && size != 8) || (parameter.kind == floating && size < 4)) {
    refuse_kernel(kernel.info.symbol,
                  fmt::format("argument {} cannot have a .size of {}", place, size));
  }
  (is_hidden ? kernel.hidden_parameters : kernel.info.parameters).push_back(std::move(parameter));
}

void apply(const Metadata& entry, CodeObjectKernel& kernel) {
  KernelInfo& info = kernel.info;
  if (kernel.has_metadata || entry[".name"].text.empty()) {
    refuse_kernel(info.symbol, "the metadata must list it once, with a .name");
  }
  kernel.has_metadata = true;
  info.symbol = entry[".name"].text;  // OpenCL knows it by this, whatever its descriptor is called.
  info.name = detail::source_name(info.symbol);
  info.max_block = std::min(entry[".max_flat_workgroup_size"].number.value_or(kMaxBlockThreads),
                            kMaxBlockThreads);
  info.registers = entry[".vgpr_count"].number;
  if (const auto spilled = entry[".vgpr_spill_count"].number) {
    info.spill_bytes = *spilled * sizeof(std::uint32_t);
  }
  kernel.scalar_registers = entry[".sgpr_count"].number;
  kernel.accumulator_registers = entry[".agpr_count"].number;
  kernel.argument_bytes = entry[".kernarg_segment_size"].number.value_or(0);
  if (kernel.argument_bytes >= kMaxKernargBytes) {
    refuse_kernel(info.symbol, "its .kernarg_segment_size must be under 1 MiB");
  }
  for (const Metadata& argument : entry[".args"].items) {
    add_argument(argument, kernel);
  }
}

}  // namespace
}  // namespace amd

CodeObject read_code_object(std::string_view bytes) {
  const amd::Elf elf = amd::read_elf(bytes);
  CodeObject object{elf.target, elf.version, elf.is_linked};
  std::unordered_map<std::string_view, std::size_t> places;  // By the descriptor's name.
  for (const amd::Symbol& descriptor : elf.descriptors) {
    places.emplace(descriptor.name, object.kernels.size());
    object.kernels.push_back(amd::describe(descriptor, elf.is_linked));
  }
  for (const std::string_view note : elf.metadata) {
    const amd::Metadata metadata = amd::Metadata::parse(note);
    for (const amd::Metadata& entry : metadata["amdhsa.kernels"].items) {
      const std::string& symbol = entry[".symbol"].text;
      const auto found = places.find(symbol);
      if (found == places.end()) {
        amd::refuse_kernel(entry[".name"].text,
                           fmt::format("its .symbol is '{}', which no `.amdhsa_kernel` defines; "
                                       "`.amdhsa_kernel NAME` defines NAME.kd",
                                       symbol));
      }
      amd::apply(entry, object.kernels[found->second]);
    }
  }
  return object;
}

}  // namespace ringlane
