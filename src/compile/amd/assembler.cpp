#include "compile/amd/assembler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <ringlane/code_object.hpp>
#include <ringlane/error.hpp>

#include "compile/amd/comgr.hpp"
#include "compile/amd/elf.hpp"
#include "compile/amd/metadata.hpp"
#include "compile/amd/target.hpp"
#include "compile/source.hpp"

namespace ringlane::amd {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kOldestVersion = 3;
constexpr std::uint32_t kUsualVersion = 4;  // Every ROCm from 4.1 loads it.
constexpr std::uint32_t kNewestVersion = 6;

/// LLVM wants `.amdgcn_target` to spell the target exactly, which differs with the version and the
/// settings. So a directive that agrees with `target` becomes a comment, and its settings hold.
void reconcile(std::string& source, std::string& target) {
  constexpr std::string_view kPrefix = "\"amdgcn-amd-amdhsa--";
  for (const std::string_view line : detail::split(source, '\n')) {
    detail::Lexer lexer(line);
    const detail::Token dot = lexer.next();
    if (dot != "." || lexer.next() != "amdgcn_target") {
      continue;
    }
    const std::string_view literal = lexer.next().text;
    if (!literal.starts_with(kPrefix)) {
      continue;
    }
    const auto named = literal.substr(kPrefix.size(), literal.size() - kPrefix.size() - 1);
    if (processor_of(named) == target) {
      target = named;
    }
    if (named == target || named == processor_of(target)) {
      source[dot.text.data() - source.data()] = ';';
    }
  }
}

std::vector<std::string> command_for(const CompileOptions& options, std::uint32_t version,
                                     const host::Workspace& workspace) {
  std::vector<std::string> command{"assemble", (fs::absolute(".") / options.name).parent_path(),
                                   fmt::format("-mcode-object-version={}", version),
                                   "-I" + workspace.path("headers")};
  for (const auto& [name, text] : options.headers) {
    workspace.write("headers/" + name, text);
  }
  for (const std::string& folder : options.include_directories) {
    command.push_back("-I" + fs::absolute(folder).string());
  }
  for (const auto& [name, value] : options.defines) {
    if (value.empty() ||
        value.find_first_not_of("-0123456789abcdefxABCDEFX") != std::string::npos) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("cannot define {} as '{}': in AMD assembly a define is a symbol, so "
                              "give it a whole number",
                              name, value));
    }
    command.push_back(fmt::format("-Wa,-defsym,{}={}", name, value));
  }
  command.insert(command.end(), options.compiler_options.begin(), options.compiler_options.end());
  return command;
}

/// Gives the source and the headers in memory their own names, in place of the temporary ones.
std::string rename_files(std::string log, const host::Workspace& workspace,
                         const std::string& name) {
  const std::string root = workspace.path("");
  const std::string headers = workspace.path("headers/");
  for (std::size_t at = 0; (at = log.find(root, at)) != std::string::npos;) {
    if (log.compare(at, headers.size(), headers) == 0) {
      log.erase(at, headers.size());
    } else {
      log.replace(at, log.find_first_of(":)\n", at + root.size()) - at, name);
      at += name.size();
    }
  }
  return log;
}

detail::Image assemble_version(const std::string& source, const std::string& target,
                               const CompileOptions& options, std::uint32_t version) {
  const host::Workspace workspace;
  const auto outcome =
      run_comgr(workspace, target, command_for(options, version, workspace), source + '\n');
  const std::string log = rename_files(outcome.log, workspace, options.name);
  const std::string heading = fmt::format("cannot assemble '{}' for {}", options.name, target);
  if (!outcome.product) {
    throw Error(ErrorCode::compile_failed, fmt::format("{}:\n{}", heading, log));
  }
  try {
    detail::Image image = image_of(*outcome.product);
    image.log.insert(0, log);
    return image;
  } catch (const Error& error) {
    throw Error(ErrorCode::compile_failed, fmt::format("{}: {}", heading, error.what()));
  }
}

/// The version of code object that the metadata is written for; 0 if it does not say.
std::uint32_t version_of_metadata(const Elf& elf) {
  if (elf.metadata.empty()) {
    return 0;
  }
  const Metadata metadata = Metadata::parse(elf.metadata.front());
  const std::vector<Metadata>& parts = metadata["amdhsa.version"].items;
  const bool is_known = parts.size() == 2 && parts[0].number == 1U && parts[1].number <= 2U;
  return is_known ? kOldestVersion + parts[1].number.value_or(0) : 0;
}

/// OpenCL's objects other than buffers, which ringlane cannot pass.
bool is_opaque(std::string_view type) {
  return type == "sampler_t" || type == "queue_t" || type.starts_with("image1d_") ||
         type.starts_with("image2d_") || type.starts_with("image3d_");
}

}  // namespace

detail::Image assemble(std::string source, std::string target, const CompileOptions& options) {
  const std::uint32_t asked = options.code_object_version;
  if (asked != 0 && (asked < kOldestVersion || asked > kNewestVersion)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("cannot make a code object of version {}; choose from {} to {}", asked,
                            kOldestVersion, kNewestVersion));
  }
  reconcile(source, target);
  detail::Image image =
      assemble_version(source, target, options, asked != 0 ? asked : kUsualVersion);

  // Version 6 has version 5's metadata. From LLVM 18, a directive in the source may have chosen.
  const Elf elf = read_elf(image.binary);
  const std::uint32_t written_for = version_of_metadata(elf);
  if (written_for == 0 || written_for == std::min(elf.version, 5U)) {
    return image;
  }
  if (asked == 0) {
    return assemble_version(source, target, options, written_for);
  }
  image.log += fmt::format(
      "{}: warning: the code object has version {}, but its amdhsa.version is that of version {}\n",
      options.name, elf.version, written_for);
  return image;
}

detail::Image assemble_for_device(std::string source, std::string_view device_target,
                                  const CompileOptions& options) {
  if (options.code_object_version != kOldestVersion) {
    detail::Image image = assemble(source, std::string(processor_of(device_target)), options);
    if (read_elf(image.binary).version != kOldestVersion) {
      return image;
    }
  }
  // Version 3 cannot leave a setting open.
  return assemble(std::move(source), std::string(device_target), options);
}

detail::Image image_of(std::string_view code_object) {
  CodeObject object = read_code_object(code_object);
  if (!object.is_linked) {
    throw Error(ErrorCode::invalid_argument,
                "the AMD code object is not linked; link it with `ld.lld -shared`, or give its "
                "source");
  }
  detail::Image image;
  image.target = std::move(object.target);
  image.binary = code_object;
  for (CodeObjectKernel& kernel : object.kernels) {
    if (!kernel.has_metadata) {
      image.log += fmt::format(
          "warning: kernel '{}' is not in the .amdgpu_metadata, so OpenCL does not see it\n",
          kernel.info.name);
    } else {
      image.kernels.push_back(std::move(kernel.info));
    }
  }
  return image;
}

detail::Image for_opencl(detail::Image image, const std::string& id,
                         std::string_view device_target) {
  if (contradicts(image.target, device_target)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the AMD code object is for {}, and {} is a {}; assemble it for that",
                            image.target, id, device_target));
  }
  image.target = id;
  for (KernelInfo& kernel : image.kernels) {
    kernel.name = kernel.symbol;
    // The driver takes arguments one by one, and lays them out itself. A local() needs 8 bytes
    // here.
    std::size_t offset = 0;
    for (Parameter& parameter : kernel.parameters) {
      if (parameter.kind == Parameter::Kind::local) {
        parameter.size_bytes = sizeof(std::uint64_t);
      } else if (is_opaque(parameter.type)) {
        parameter.size_bytes = 0;
      }
      parameter.offset_bytes = offset;
      offset += (parameter.size_bytes + 7) / 8 * 8;
    }
  }
  return image;
}

}  // namespace ringlane::amd
