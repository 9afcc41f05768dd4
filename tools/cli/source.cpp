#include "cli/source.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <ringlane/code_object.hpp>

#include "cli/parse.hpp"
#include "io/file.hpp"

namespace ringlane::cli {
namespace {

std::string read_start(const std::string& path, std::size_t size_bytes) {
  std::string bytes(size_bytes, '\0');
  bytes.resize(io::InputFile(path).read(std::as_writable_bytes(std::span{bytes})));
  return bytes;
}

}  // namespace

std::vector<Option> Source::options_with_file(std::vector<Option> others) {
  others.insert(others.begin(),
                {"file", &path_, "FILE",
                 "CUDA C++, PTX, OpenCL C, AMD assembly, or a compiled program", true});
  others.push_back({"--code-object-version", &code_object_version_, "N",
                    "For AMD assembly, 3 to 6 (default: its metadata's, else 4)"});
  return options(std::move(others));
}

std::vector<Option> CompilerFlags::options(std::vector<Option> others) {
  others.insert(others.end(), {{"-D,--define", &defines_, "K[=V]", "Define a macro"},
                               {"-I,--include", &options_.include_directories, "DIR",
                                "Look for headers in this folder"},
                               {"-X,--compiler-option", &options_.compiler_options, "OPTION",
                                "Pass an option to the compiler, such as --fmad=false"},
                               {"--instantiate", &options_.instantiate, "NAME",
                                "Compile a template kernel, such as 'scale<float>'"}});
  return others;
}

CompileOptions CompilerFlags::compile_options() const {
  CompileOptions options = options_;
  if (!code_object_version_.empty()) {
    options.code_object_version =
        parse_unsigned("--code-object-version", code_object_version_, 3, 6);
  }
  for (const std::string& define : defines_) {
    const std::size_t equals = define.find('=');
    const std::string name = define.substr(0, equals);
    if (name.empty()) {
      refuse("-D", fmt::format("'{}' names no macro; write K or K=V", define));
    }
    options.defines[name] = equals == std::string::npos ? "1" : define.substr(equals + 1);
  }
  return options;
}

Kernel CompilerFlags::compile_kernel(const Device& device, const std::string& path,
                                     const std::string& name, std::string_view how_to_name) const {
  CompileOptions options = compile_options();
  if (name.find('<') != std::string::npos) {
    options.instantiate.push_back(name);
  }
  const Program program = device.compile_file(path, options);
  show_log(program.log());
  if (!name.empty()) {
    return program.kernel(name);
  }
  const std::vector<Kernel> kernels = program.kernels();
  if (kernels.empty() && !device.capabilities().cuda_source) {
    refuse(path, "it has no kernel");
  }
  if (kernels.empty()) {
    refuse(path,
           fmt::format("it has no __global__ function; name a template as in {}'scale<float>'",
                       how_to_name));
  }
  if (kernels.size() > 1) {
    std::string names;
    for (const Kernel& kernel : kernels) {
      names += (names.empty() ? "" : ", ") + kernel.info().name;
    }
    refuse(path, fmt::format("choose one of its kernels with {}NAME: {}", how_to_name, names));
  }
  return kernels.front();
}

bool holds_code_object(const std::string& path) {
  constexpr std::size_t kHeaderBytes = 64;
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) &&
         is_code_object(read_start(path, kHeaderBytes));
}

std::string read_code_object_file(const std::string& path) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 30;
  const std::size_t size_bytes = std::filesystem::file_size(path);
  if (size_bytes > kMaxBytes) {
    refuse(path, "it is larger than the limit of 1 GiB for a compiled file");
  }
  return read_start(path, size_bytes);
}

void show_log(const std::string& log) {
  if (const std::string_view text = trim(log); !text.empty()) {
    fmt::print(stderr, "{}\n", text);
  }
}

}  // namespace ringlane::cli
