// From source to image: choosing the compiler, and going through the cache.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <mutex>
#include <ringlane/code_object.hpp>
#include <ringlane/error.hpp>
#include <ringlane/program.hpp>

#include "compile/amd/assembler.hpp"
#include "compile/amd/recognise.hpp"
#include "compile/amd/target.hpp"
#include "compile/cache.hpp"
#include "compile/cuda_binary.hpp"
#include "compile/files.hpp"
#include "compile/hash.hpp"
#include "compile/host/compiler.hpp"
#include "compile/image.hpp"
#include "compile/includes.hpp"
#include "compile/kernels.hpp"
#include "compile/nvrtc/compiler.hpp"
#include "compile/nvrtc/library.hpp"
#include "compile/opencl/compiler.hpp"
#include "compile/options.hpp"
#include "compile/ptxas.hpp"
#include "compile/signature.hpp"
#include "compile/source.hpp"

namespace ringlane {
namespace detail {
namespace {

constexpr std::string_view kCpu = "cpu";

/// Part of every cache key. Raise it when the same input must give a different image.
constexpr std::string_view kRevision = "2";

bool is_opencl(std::string_view target) { return target.starts_with("opencl:"); }

/// Checked input.
struct Job {
  std::string source;
  std::string target;
  CompileOptions options;
};

std::string clean_target(std::string_view given) {
  std::string target(given);
  std::ranges::transform(target, target.begin(),
                         [](unsigned char byte) { return std::tolower(byte); });
  if (target == "opencl") {
    return "opencl:0";
  }
  if (target != kCpu && !is_opencl(target) && !amd::is_target(target) &&
      !(target.starts_with("sm_") && architecture_number(target))) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("unknown target '{}'; choose cpu, a GPU such as sm_90 or gfx90a, or an "
                            "OpenCL device such as opencl:0",
                            given));
  }
  return target;
}

Image describe_ptx(Job job) {
  if (job.target == kCpu) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("'{}' is PTX, which only a CUDA GPU runs; for the CPU, give the CUDA "
                            "C++ source",
                            job.options.name));
  }
  const auto module = ptx::Module::parse(job.source, job.options.name);
  if (architecture_number(module.target()) > architecture_number(job.target)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("'{}' is PTX for {}, which {} cannot run; generate it for {} or older",
                            job.options.name, module.target(), job.target, job.target));
  }
  Image image;
  image.target = std::move(job.target);
  image.kernels = describe_kernels(module);
  image.variables = describe_variables(module);
  image.ptx = std::move(job.source);
  choose_paths(module, image.kernels);
  return image;
}

Image compile_opencl(Job job) {
  if (job.options.name == CompileOptions{}.name) {
    job.options.name = "source.cl";
  }
  Lexer lexer(job.source);
  Token token;
  while ((token = lexer.next()).kind != Token::Kind::end && token != "__global__") {
  }
  try {
    return opencl::compile(job.source, job.target, job.options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed ||
        (token.kind == Token::Kind::end && !is_ptx(job.source, job.options.name))) {
      throw;
    }
    throw Error(
        ErrorCode::unsupported,
        fmt::format("'{}' is for CUDA, and {} takes only OpenCL C (capability cuda_source); "
                    "use a cuda or cpu device",
                    job.options.name, job.target));
  }
}

Image assemble_amd(Job job) {
  if (job.options.name == CompileOptions{}.name) {
    job.options.name = "source.s";
  }
  if (amd::is_target(job.target)) {
    return amd::assemble(std::move(job.source), job.target, job.options);
  }
  const auto gpu = is_opencl(job.target) ? opencl::amd_target(job.target) : std::nullopt;
  if (!gpu) {
    throw Error(ErrorCode::unsupported,
                fmt::format("'{}' is AMD assembly, which {} does not take; use an AMD GPU under "
                            "ROCm's OpenCL, or a target such as gfx90a",
                            job.options.name, job.target));
  }
  const Image image = amd::assemble_for_device(std::move(job.source), *gpu, job.options);
  return amd::for_opencl(image, job.target, *gpu);
}

std::string cache_key(const Job& job, const Includes& includes) {
  const CompileOptions& options = job.options;
  Digest digest;
  digest.add(RINGLANE_VERSION).add(kRevision).add(job.target).add(options.name).add(job.source);
  digest.add(job.target == kCpu ? host::compiler_identity() : nvrtc::compiler_identity());
  for (const auto* list :
       {&options.include_directories, &options.instantiate, &options.compiler_options}) {
    digest.add(std::to_string(list->size()));
    for (const std::string& item : *list) {
      digest.add(item);
    }
  }
  for (const auto* table : {&options.defines, &options.headers, &includes.meanings}) {
    digest.add(std::to_string(table->size()));
    for (const auto& [name, text] : *table) {
      digest.add(name).add(text);
    }
  }
  for (const auto& [path, file] : includes.files) {
    digest.add(path).add(file.text);
  }
  return digest.hex();
}

Declarations find_declarations(const Job& job, const Includes& includes) {
  Declarations declarations;
  declarations.scan(job.source);
  for (const auto& [name, text] : job.options.headers) {
    declarations.scan(text);
  }
  for (const auto& [path, file] : includes.files) {
    declarations.scan(file.text);
  }
  return declarations;
}

void name_parameters(const Declarations& declarations, KernelInfo& kernel) {
  const std::vector<std::string> names =
      declarations.parameter_names(kernel.name, kernel.parameters.size());
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (std::string& name = kernel.parameters[index].name; name.empty()) {
      name = names[index];
    }
  }
}

/// Whether the host's compiler read only files that are in the key. Its own options and environment
/// variables can lead it to others.
bool are_foreseen(const std::vector<std::string>& paths, const Includes& includes) {
  return std::ranges::all_of(paths, [&](const std::string& path) {
    return includes.files.contains(resolve_folder(path));
  });
}

/// For the first compilation in a process, NVRTC installs handlers that exit on Ctrl-C and SIGTERM,
/// and then restores the old ones without their flags. So that one is empty, and takes
/// milliseconds.
void start_nvrtc() {
  static std::once_flag once;
  std::call_once(once, [] {
    const nvrtc::Library& library = nvrtc::Library::get();
    std::array<std::pair<int, struct sigaction>, 2> handlers{{{SIGINT, {}}, {SIGTERM, {}}}};
    for (auto& [number, action] : handlers) {
      ::sigaction(number, nullptr, &action);
    }
    nvrtc::Request request{"#error", "start.cu", {}, {}, {}};
    if (library.version() >= nvrtc::CudaVersion{12, 9}) {
      request.options.emplace_back("--no-cache");  // NVRTC's own cache would start the driver.
    }
    static_cast<void>(library.compile(request));
    for (const auto& [number, action] : handlers) {
      ::sigaction(number, &action, nullptr);
    }
  });
}

/// Runs the compiler. Clears `includes.is_complete` if it proves to be wrong.
Image build(const Job& job, Includes& includes) {
  const Declarations declarations = find_declarations(job, includes);
  Image image;
  if (job.target == kCpu) {
    host::Compilation compilation = host::compile(job.source, job.options);
    includes.is_complete &= are_foreseen(compilation.included_files, includes);
    image = std::move(compilation.image);
  } else {
    start_nvrtc();
    image = nvrtc::compile(job.source, job.target, job.options, includes, declarations);
    const auto fmad = option_values(job.options.compiler_options, {"--fmad", "-fmad"});
    if (!fmad.empty() && fmad.back() == "false") {
      image.ptx += ptx::kUnfusedMark;
    }
  }
  for (KernelInfo& kernel : image.kernels) {
    name_parameters(declarations, kernel);
  }
  return image;
}

Image find_or_build(const Job& job) {
  const Cache cache(CacheOptions::from_environment());
  Includes includes = find_includes(job.source, job.options);
  const std::string key = cache_key(job, includes);
  if (std::optional<Image> found = includes.is_complete ? cache.find(key) : std::nullopt) {
    return std::move(*found);
  }

  Image image = build(job, includes);
  // If a header was saved during the build, the image may be of either version.
  if (includes.is_complete && key == cache_key(job, find_includes(job.source, job.options))) {
    cache.store(key, image);
  }
  image.log += cache.refusal();
  return image;
}

/// NVIDIA's OpenCL stores PTX, and other drivers something that is not text.
bool looks_like_driver_binary(std::string_view bytes) {
  return !has_byte_order_mark(bytes) &&
         (bytes.find('\0') != std::string_view::npos || is_ptx(bytes, {}));
}

Image read_file_for(std::string_view bytes, const std::string& target, const std::string& path) {
  Image image;
  try {
    image = read_image_for(bytes, target);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("cannot load '{}': {}", path, error.what()));
  }
  if (!suits(image, target)) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("'{}' was compiled for {}, not for {}; choose a device of that kind, or "
                    "compile its source again",
                    path, image.target.empty() ? "a CUDA GPU" : image.target, target));
  }
  return image;
}

Binary to_binary(Image image, const std::string& name) {
  if (amd::is_target(image.target)) {
    return {image.target, image.kernels, image.log, image.binary};
  }
  if (image.binary.empty() && !image.ptx.empty()) {
    check_with_ptxas(image, name);
  }
  if (image.program) {
    image.binary = opencl::binary_of(image);
  }
  return {image.target, image.kernels, image.log, write_image(image)};
}

}  // namespace

bool suits(const Image& image, std::string_view target) {
  if (amd::is_target(image.target) || amd::is_target(target)) {
    return amd::is_target(image.target) && amd::is_target(target) &&
           !amd::contradicts(image.target, target);
  }
  return (image.target == kCpu) == (target == kCpu) && is_opencl(image.target) == is_opencl(target);
}

Image read_image_for(std::string_view bytes, const std::string& target) {
  amd::refuse_foreign_binary(bytes);
  if (is_code_object(bytes)) {
    const auto gpu = is_opencl(target) ? opencl::amd_target(target) : std::nullopt;
    return gpu ? amd::for_opencl(read_image(bytes), target, *gpu) : read_image(bytes);
  }
  const bool is_ours = looks_like_image(bytes) && !looks_like_cuda_binary(bytes);
  if (!is_opencl(target) || is_ours || !looks_like_driver_binary(bytes)) {
    return read_image(bytes);
  }
  Image image;
  image.target = target;
  image.binary = bytes;
  return image;
}

Image compile_image(std::string_view source, std::string_view target,
                    const CompileOptions& options) {
  if (looks_like_image(source)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("'{}' is already compiled; pass it to Device::load", options.name));
  }
  Job job{clean_source(source, options.name), clean_target(target), clean_options(options)};
  if (amd::is_assembly(job.source, options.name)) {
    return assemble_amd(std::move(job));
  }
  if (amd::is_target(job.target)) {
    throw Error(ErrorCode::unsupported,
                fmt::format("'{}' is not AMD assembly, which is all that the target {} takes; name "
                            "assembly with .s, and compile OpenCL C for a device, such as opencl:0",
                            options.name, job.target));
  }
  if (is_opencl(job.target)) {
    return compile_opencl(std::move(job));
  }
  if (options.name.ends_with(".cl")) {
    throw Error(ErrorCode::unsupported,
                fmt::format("'{}' is OpenCL C, which {} does not take (capability opencl_source); "
                            "use an OpenCL device, such as opencl:0",
                            options.name, job.target));
  }
  if (is_ptx(job.source, options.name)) {
    return describe_ptx(std::move(job));
  }
  Image image = find_or_build(job);
  if (!image.ptx.empty()) {
    // Judged afresh, as it will be on loading, so that a cached image follows the adapter.
    choose_paths(ptx::Module::parse(image.ptx, options.name), image.kernels);
  }
  return image;
}

Image compile_image_file(const std::string& path, std::string_view target,
                         const CompileOptions& options) {
  const std::string bytes = read_file(path, kMaxImageBytes);
  const std::string clean = clean_target(target);
  const bool is_source = path.ends_with(".cl") || path.ends_with(".s");
  if (looks_like_image(bytes) ||
      (is_opencl(clean) && !is_source && looks_like_driver_binary(bytes))) {
    return read_file_for(bytes, clean, path);
  }
  CompileOptions named = options;
  named.name = path;  // Errors give it, and `#include "file"` looks beside it.
  return compile_image(bytes, target, named);
}

}  // namespace detail

Binary compile(std::string_view source, std::string_view target, const CompileOptions& options) {
  return detail::to_binary(detail::compile_image(source, target, options), options.name);
}

Binary compile_file(const std::string& path, std::string_view target,
                    const CompileOptions& options) {
  return detail::to_binary(detail::compile_image_file(path, target, options), path);
}

}  // namespace ringlane
