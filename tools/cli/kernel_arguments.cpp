#include "cli/kernel_arguments.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <set>
#include <utility>

#include "base/output_file.hpp"
#include "cli/kernel_listing.hpp"
#include "cli/parse.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {

const char* const kArgumentHelp = R"(Give --arg once for each of the kernel's parameters, in order:
  in:x.npy                      an array that the kernel reads
  out:y.npy:float32:64x64       an array that starts as zeros, and is saved
  inout:x.npy:result.npy        an array that starts as x.npy, and is saved as result.npy
  int32:1000, float32:2.5       a number, of any of NumPy's types
  struct:int32:3,float32:2.5    a struct, by its members
  local:1024                    that many bytes for each block, for a __local pointer of OpenCL C
  null                          a null pointer)";

namespace {

/// Removes the last field from `text`. A file's name, which comes first, may then hold colons.
std::string_view take_last_field(std::string_view option, std::string_view& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) {
    refuse(option, "write out:FILE:TYPE:SHAPE, such as out:y.npy:float32:64x64");
  }
  const std::string_view field = text.substr(colon + 1);
  text = text.substr(0, colon);
  return field;
}

ArrayArgument parse_out(std::string_view option, std::string_view text) {
  const std::string_view extents = take_last_field(option, text);
  const io::DType dtype = parse_type(option, take_last_field(option, text));
  const io::Shape shape = parse_shape(option, extents);
  check_writable(std::string(text));
  return {.array = io::Array::zeros(dtype, shape), .output_path = std::string(text)};
}

ArrayArgument parse_inout(std::string_view option, std::string_view text) {
  constexpr std::string_view kEnding = ".npy:";
  const std::size_t ending = text.find(kEnding);
  const std::size_t colon = text.find(':', ending == std::string_view::npos ? 0 : ending);
  if (colon == std::string_view::npos) {
    refuse(option, "write inout:FILE:RESULT, such as inout:x.npy:result.npy");
  }
  const std::string output_path(text.substr(colon + 1));
  check_writable(output_path);
  return {.array = io::read_npy(std::string(text.substr(0, colon))), .output_path = output_path};
}

std::variant<Value, ArrayArgument> parse_argument(std::string_view option, std::string_view text) {
  if (text == "null") {
    return Value{std::vector<std::byte>(sizeof(void*)), Argument(nullptr)};
  }
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos) {
    refuse(option, fmt::format("say what it is\n{}", kArgumentHelp));
  }
  const std::string_view kind = text.substr(0, colon);
  const std::string_view rest = text.substr(colon + 1);
  if (kind == "in") {
    return ArrayArgument{.array = io::read_npy(std::string(rest)), .input_path = std::string(rest)};
  }
  if (kind == "out") {
    return parse_out(option, rest);
  }
  if (kind == "inout") {
    return parse_inout(option, rest);
  }
  if (kind == "struct") {
    return parse_struct(option, rest);
  }
  if (kind == "local") {
    const std::size_t size_bytes = parse_unsigned(option, rest, 1);
    return Value{.number = local(size_bytes), .constant = stream::Constant::Local{size_bytes}};
  }
  if (!io::parse_dtype(kind)) {
    refuse(option, fmt::format("'{}' is not in, out, inout, local, struct or one of the types {}",
                               kind, io::dtype_names()));
  }
  return parse_scalar(option, text);
}

void check_type(std::string_view option, ElementType array, const Parameter& parameter) {
  const ElementMatch match = match_element(parameter, array);
  if (match == ElementMatch::same) {
    return;
  }
  const std::string clash =
      fmt::format("the array is {}, but the kernel's '{}' takes {}", to_string(array),
                  declaration(parameter), to_string(parameter.element.value_or(array)));
  if (match == ElementMatch::different) {
    refuse(option, clash + "; convert the array, or pass its bytes as they are with --reinterpret");
  }
  warn(fmt::format("{}: {}", option, clash));
}

void check_local(std::string_view option, bool is_local, const Parameter& parameter) {
  if (is_local != (parameter.kind == Parameter::Kind::local)) {
    refuse(option, fmt::format("the kernel's '{}' {}", declaration(parameter),
                               is_local ? "is no __local pointer; are the arguments in order?"
                                        : "takes local:BYTES"));
  }
}

}  // namespace

KernelArguments::KernelArguments(const std::vector<std::string>& texts) {
  std::set<std::filesystem::path> outputs;
  for (const std::string& text : texts) {
    const std::string option = "--arg " + text;
    entries_.push_back({option, parse_argument(option, text)});
    const auto* array = std::get_if<ArrayArgument>(&entries_.back().value);
    if (array == nullptr || array->output_path.empty()) {
      continue;
    }
    const std::filesystem::path path = std::filesystem::absolute(array->output_path);
    if (!std::filesystem::is_other(path) &&
        !outputs.insert(std::filesystem::weakly_canonical(path)).second) {
      refuse(option, "an earlier output has the same file, and would be lost");
    }
  }
}

std::vector<std::string> KernelArguments::paths(std::string ArrayArgument::* which) const {
  std::vector<std::string> paths;
  for (const Entry& entry : entries_) {
    const auto* array = std::get_if<ArrayArgument>(&entry.value);
    if (array != nullptr && !(array->*which).empty()) {
      paths.push_back(array->*which);
    }
  }
  return paths;
}

void KernelArguments::upload(const Device& device, const KernelInfo& kernel,
                             const std::vector<Parameter>& parameters, bool reinterpret) {
  if (entries_.size() != parameters.size()) {
    refuse("--arg", fmt::format("kernel {} takes {}, and was given {}", signature(kernel),
                                parameters.size(), entries_.size()));
  }
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    auto& [option, value] = entries_[index];
    auto* array = std::get_if<ArrayArgument>(&value);
    const Parameter& parameter = parameters[index];
    check_local(option, array == nullptr && std::get<Value>(value).is_local(), parameter);
    if (array == nullptr) {
      continue;
    }
    if (!reinterpret) {
      check_type(option, array->array.dtype, parameter);
    }
    if (parameter.read_only && !array->output_path.empty()) {
      warn(fmt::format("{}: the kernel does not write to '{}'; are the arguments in order?", option,
                       declaration(parameter)));
    }
    array->read_only = parameter.read_only;
    array->memory = stream::GuardedBuffer(device, array->array.bytes);
  }
}

std::vector<Argument> KernelArguments::bind(const Device& device, const KernelInfo& kernel,
                                            bool reinterpret) {
  upload(device, kernel, kernel.parameters, reinterpret);
  std::vector<Argument> arguments;
  for (const Entry& entry : entries_) {
    const auto* array = std::get_if<ArrayArgument>(&entry.value);
    const Parameter& parameter = kernel.parameters[arguments.size()];
    arguments.push_back(array != nullptr ? Argument(array->memory.buffer())
                                         : std::get<Value>(entry.value).argument_for(parameter));
  }
  return arguments;
}

std::vector<stream::Constant> KernelArguments::bind_stage(const Device& device,
                                                          const KernelInfo& kernel,
                                                          bool reinterpret) {
  constexpr std::size_t kPageParameters = 4;
  std::vector<Parameter> own;
  for (std::size_t index = kPageParameters; index < kernel.parameters.size(); ++index) {
    if (!stream::is_page_ref(kernel.parameters[index])) {
      own.push_back(kernel.parameters[index]);
    }
  }
  upload(device, kernel, own, reinterpret);
  std::vector<stream::Constant> constants;
  for (const Entry& entry : entries_) {
    const auto* array = std::get_if<ArrayArgument>(&entry.value);
    const Parameter& parameter = own[constants.size()];
    constants.push_back(array != nullptr ? stream::Constant(array->memory.buffer())
                                         : std::get<Value>(entry.value).constant_for(parameter));
  }
  return constants;
}

bool KernelArguments::reread(const Device& device, std::vector<stream::Constant>& constants) const {
  bool any = false;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const auto* old = std::get_if<ArrayArgument>(&entries_[index].value);
    if (old == nullptr || old->input_path.empty()) {
      continue;
    }
    const io::Array array = io::read_npy(old->input_path);
    if (array.dtype != old->array.dtype || array.shape != old->array.shape) {
      refuse(entries_[index].option,
             fmt::format("it was {}, and is now {}", describe(old->array), describe(array)));
    }
    constants[index] = device.upload(std::span{array.bytes});
    any = true;
  }
  return any;
}

void KernelArguments::restore() const {
  for (const Entry& entry : entries_) {
    const auto* array = std::get_if<ArrayArgument>(&entry.value);
    if (array != nullptr && !array->read_only) {
      array->memory.buffer().upload(std::span{array->array.bytes});
    }
  }
}

std::vector<const ArrayArgument*> KernelArguments::save() {
  std::vector<const ArrayArgument*> saved;
  for (Entry& entry : entries_) {
    auto* array = std::get_if<ArrayArgument>(&entry.value);
    if (array == nullptr) {
      continue;
    }
    if (!array->memory.margins_intact()) {
      warn(fmt::format("{}: the kernel wrote outside this array ({}); check its shape and --grid",
                       entry.option, describe(array->array)));
    }
    if (!array->output_path.empty()) {
      array->memory.buffer().download(std::span{array->array.bytes});
      io::write_npy(array->output_path, array->array);
      saved.push_back(array);
    }
  }
  return saved;
}

}  // namespace ringlane::cli
