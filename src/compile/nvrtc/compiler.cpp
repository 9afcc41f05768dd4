#include "compile/nvrtc/compiler.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <ringlane/error.hpp>
#include <span>
#include <vector>

#include "compile/hash.hpp"
#include "compile/headers.hpp"
#include "compile/kernels.hpp"
#include "compile/nvrtc/library.hpp"
#include "compile/options.hpp"
#include "compile/source.hpp"

namespace ringlane::nvrtc {
namespace {

using detail::option_values;
using Headers = std::map<std::string, std::string>;

/// A failed probe is split in two and tried again. This bounds the time if many kernels fail.
constexpr int kMaxProbes = 16;

// Options.

/// The newest architecture that NVRTC knows and `target` runs: its own, unless the GPU is newer
/// than NVRTC.
int nearest_architecture(const Library& library, std::string_view target) {
  const std::vector<int> known = library.architectures();
  const auto later =
      std::ranges::upper_bound(known, detail::architecture_number(target).value_or(0));
  if (later == known.begin()) {
    throw Error(ErrorCode::unsupported,
                fmt::format("NVRTC {} cannot compile for {}; choose sm_{}, or cpu",
                            library.version().text(), target, fmt::join(known, ", sm_")));
  }
  return *std::prev(later);
}

/// The target, or the user's own `-arch` if that is a variant of it, such as sm_90a.
std::string requested_architecture(std::string_view target, const std::vector<std::string>& given) {
  std::string chosen(target);
  for (const std::string& value : option_values(given, {"-arch", "--gpu-architecture"})) {
    if (detail::architecture_number(value) != detail::architecture_number(target)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("the option -arch={} does not match the target {}; leave it out",
                              value, target));
    }
    // For compute_XX there would be no cubin.
    chosen = fmt::format("sm{}", value.substr(value.find('_')));
  }
  return chosen;
}

std::string choose_architecture(const Library& library, std::string_view target,
                                const std::vector<std::string>& given) {
  std::string requested = requested_architecture(target, given);
  const int nearest = nearest_architecture(library, target);
  if (nearest == detail::architecture_number(target)) {
    return requested;
  }
  if (requested.ends_with('a') || requested.ends_with('f')) {
    throw Error(ErrorCode::unsupported,
                fmt::format("NVRTC {} does not know the instructions of {}; install a newer one",
                            library.version().text(), requested));
  }
  return fmt::format("sm_{}", nearest);
}

void refuse_partial_output(const std::string& option) {
  for (const std::string_view flag :
       {"-dc", "--device-c", "-rdc", "-rdc=true", "--relocatable-device-code=true", "-dlto",
        "--dlink-time-opt", "-ewp", "--extensible-whole-program", "-optix-ir", "--optix-ir",
        "-fdevice-syntax-only", "--fdevice-syntax-only"}) {
    if (option == flag) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("the option {} does not give a whole program that can be loaded; "
                              "leave it out, and #include the code that the kernels call",
                              option));
    }
  }
}

/// The architecture comes first.
std::vector<std::string> make_options(const Library& library, std::string_view target,
                                      const CompileOptions& options) {
  const std::vector<std::string>& given = options.compiler_options;
  std::vector<std::string> result{
      "-arch=" + choose_architecture(library, target, given), "--ptxas-options=--verbose",
      "--device-as-default-execution-space",  // Plain and constexpr helpers work, as on the CPU.
      "--device-int128", "--pre-include=ringlane_prelude.h"};
  if (library.version() >= CudaVersion{12, 9}) {
    // NVRTC's own cache would start the driver, and a hit in it would run no ptxas to report.
    result.emplace_back("--no-cache");
  }
  if (option_values(given, {"-std", "--std"}).empty()) {
    result.emplace_back("-std=c++20");
  }
  for (const auto& [name, value] : options.defines) {
    result.push_back(fmt::format("-D{}={}", name, value));
  }
  for (const std::string& folder : options.include_directories) {
    result.push_back("--include-path=" + folder);
  }
  for (std::size_t index = 0; index < given.size(); ++index) {
    const std::string& option = given[index];
    refuse_partial_output(option);
    if (option == "-arch" || option == "--gpu-architecture") {
      ++index;
    } else if (!option.starts_with("-arch") && !option.starts_with("--gpu-architecture")) {
      result.push_back(option);
    }
  }
  for (const std::string& folder : library.include_directories()) {
    result.push_back("--include-path=" + folder);
  }
  return result;
}

// Headers. NVRTC tries those in memory before any folder, and only by the exact name in a
// directive.

/// NVRTC rejects a byte-order mark in a file, and knows no folders among in-memory headers. So each
/// included name gets a header that forwards to the one that is meant.
void add_forwarding_headers(const detail::Includes& includes, Headers& headers) {
  const bool replaces_files = std::ranges::any_of(
      includes.files, [](const auto& file) { return file.second.has_byte_order_mark; });
  for (const auto& [name, meaning] : includes.meanings) {
    const auto file = includes.files.find(meaning);
    if (replaces_files && file != includes.files.end()) {
      headers.emplace(meaning, file->second.text);
    }
    if (headers.contains(meaning)) {
      headers.emplace(name, fmt::format("#include \"{}\"\n", meaning));
    }
  }
}

Headers make_headers(const Library& library, const CompileOptions& options,
                     const detail::Includes& includes) {
  Headers headers = options.headers;
  add_forwarding_headers(includes, headers);

  const auto offer = [&](const std::string& name, std::string_view text) {
    if (!includes.meanings.contains(name)) {  // The user's own "math.h" comes before ours.
      headers.emplace(name, text);
    }
  };
  for (const auto& [name, text] : detail::device_headers()) {
    offer(std::string(name), text);
  }
  for (const auto& [name, text] : detail::stand_in_headers()) {
    offer(std::string(name), text);
    if (name.starts_with('c') && name.find('.') == std::string_view::npos) {
      offer(fmt::format("{}.h", name.substr(1)), text);  // <cmath> is <math.h> too.
    }
  }
  if (library.include_directories().empty()) {
    // What kernels use of these is built into NVRTC.
    for (const char* name :
         {"cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"}) {
      offer(name, "\n");
    }
  }
  return headers;
}

// The log.

struct Log {
  std::string diagnostics;  ///< For the user.
  std::string statistics;   ///< What ptxas prints only because it was asked to be verbose.
};

/// libcu++, and code written for NVRTC, define some of the prelude's macros for themselves.
bool is_noise(std::string_view line) {
  return line.starts_with("Remark: The warnings can be suppressed") ||
         (line.find("warning #47-D") != std::string_view::npos &&
          line.ends_with("ringlane_prelude.h)"));
}

Log sort_log(std::string_view log) {
  Log sorted;
  bool in_noise = false;  // A diagnostic runs to the next empty line.
  for (const std::string_view line : detail::split(log, '\n')) {
    if (line.starts_with("ptxas info") ||
        line.find(" bytes stack frame, ") != std::string_view::npos) {
      sorted.statistics += fmt::format("{}\n", line);
    } else if (in_noise || is_noise(line)) {
      in_noise = !line.empty();
    } else {
      sorted.diagnostics += fmt::format("{}\n", line);
    }
  }
  sorted.diagnostics.erase(sorted.diagnostics.find_last_not_of(" \n") + 1);
  return sorted;
}

Error failure(const Library& library, const CompileOptions& options, std::string_view target,
              const std::string& log) {
  std::string message = fmt::format("'{}' does not compile for {}:\n{}", options.name, target, log);
  if (!library.has_all_headers() && log.find("open source file") != std::string::npos) {
    message += fmt::format(
        "\nNot all of CUDA's headers are installed beside '{}'; install the whole toolkit (in "
        "Python: pip install 'ringlane[cu{}]').",
        library.path(), library.version().major);
  }
  return {ErrorCode::compile_failed, message};
}

// Kernels.

/// The symbol of an `extern "C"` kernel holds no types, and a template's holds `Traits<T>::type`
/// unresolved. This second, front-end pass instantiates a kernel with the same parameters, whose
/// symbol spells them out.
class TypeProbe {
 public:
  TypeProbe(const Library& library, Request request, const detail::Declarations& declarations)
      : library_(library), request_(std::move(request)), declarations_(declarations) {
    request_.source += "\n\n#include <ringlane_probe.h>\n";
    request_.options.front().replace(0, std::string_view("-arch=sm").size(), "-arch=compute");
    if (library.version() >= CudaVersion{12, 9}) {
      request_.options.emplace_back("--fdevice-syntax-only");
    }
  }

  /// Leaves a kernel as it is if it cannot be named, as when a device function shares its name.
  void run(std::span<KernelInfo* const> kernels) {
    if (kernels.empty() || probes_++ >= kMaxProbes) {
      return;
    }
    request_.expressions.clear();
    for (const KernelInfo* kernel : kernels) {
      const std::string address =
          fmt::format("&{}{}", declarations_.scope(kernel->symbol), kernel->name);
      request_.expressions.push_back(address);
      request_.expressions.push_back(fmt::format("ringlane_probe::twin_of({})", address));
    }

    const Output output = library_.compile(request_);
    if (output.succeeded) {
      for (std::size_t index = 0; index < kernels.size(); ++index) {
        if (output.symbols[2 * index] == kernels[index]->symbol) {  // It named this kernel.
          detail::apply_types(*kernels[index], output.symbols[2 * index + 1]);
        }
      }
    } else if (kernels.size() > 1) {
      run(kernels.first(kernels.size() / 2));
      run(kernels.subspan(kernels.size() / 2));
    }
  }

 private:
  const Library& library_;
  Request request_;
  const detail::Declarations& declarations_;
  int probes_ = 0;
};

bool needs_probe(const KernelInfo& kernel) {
  return std::ranges::any_of(kernel.parameters, [&](const Parameter& parameter) {
    const bool is_unresolved =
        parameter.kind == Parameter::Kind::integer && parameter.type.find('<') != std::string::npos;
    return is_unresolved || !kernel.symbol.starts_with("_Z");
  });
}

/// The user will look for "fill<N>" as they spelled it, not as "fill<256u>".
void name_instances(const Request& request, const Output& output,
                    std::vector<KernelInfo>& kernels) {
  std::map<std::string_view, std::string_view> spellings;
  for (std::size_t index = 0; index < request.expressions.size(); ++index) {
    const std::string_view expression = request.expressions[index];
    spellings.emplace(output.symbols[index],
                      expression.substr(expression.starts_with('&') ? 1 : 0));
  }
  for (KernelInfo& kernel : kernels) {
    if (const auto spelling = spellings.find(kernel.symbol); spelling != spellings.end()) {
      kernel.name = spelling->second;
    }
  }
}

/// Changes whenever a package replaces the file.
std::string stamp(const std::string& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  return fmt::format("{} {} {}", path, status.st_size, status.st_mtime);
}

}  // namespace

detail::Image compile(std::string_view source, std::string_view target,
                      const CompileOptions& options, const detail::Includes& includes,
                      const detail::Declarations& declarations) {
  const Library& library = Library::get();
  Request request{.source = std::string(source),
                  .name = options.name,
                  .headers = make_headers(library, options, includes),
                  .options = make_options(library, target, options),
                  .expressions = options.instantiate};
  Output output = library.compile(request);
  const Log log = sort_log(output.log);
  if (!output.succeeded) {
    throw failure(library, options, target, log.diagnostics);
  }

  const auto module = ptx::Module::parse(output.ptx, options.name + " (as PTX)");
  std::vector<KernelInfo> kernels = detail::describe_kernels(module);
  detail::read_resources(log.statistics, kernels);
  name_instances(request, output, kernels);
  std::vector<KernelInfo*> untyped;
  for (KernelInfo& kernel : kernels) {
    if (needs_probe(kernel)) {
      untyped.push_back(&kernel);
    }
  }
  TypeProbe(library, std::move(request), declarations).run(untyped);

  std::string remarks = log.diagnostics.empty() ? "" : log.diagnostics + '\n';
  if (const int nearest = nearest_architecture(library, target);
      nearest != detail::architecture_number(target)) {
    output.cubin.clear();  // It was made only to count registers.
    remarks += fmt::format("note: NVRTC {} does not know {}, so the driver gets PTX for sm_{}\n",
                           library.version().text(), target, nearest);
  }
  if (library.too_new()) {
    remarks += fmt::format("warning: these kernels cannot run resident here: '{}' is {}\n",
                           library.path(), *library.too_new());
  }
  return {.target = std::string(target),
          .kernels = std::move(kernels),
          .variables = detail::describe_variables(module),
          .ptx = std::move(output.ptx),
          .binary = std::move(output.cubin),
          .log = std::move(remarks)};
}

std::string compiler_identity() {
  const Library& library = Library::get();
  detail::Digest digest;
  // An image's log holds the warning about the driver.
  digest.add(library.version().text())
      .add(stamp(library.path()))
      .add(library.too_new().value_or(""));
  for (const std::string& folder : library.include_directories()) {
    digest.add(stamp(folder + "/cuda_fp16.h")).add(stamp(folder + "/cuda/std/version"));
  }
  for (const auto headers : {detail::device_headers(), detail::stand_in_headers()}) {
    for (const auto& [name, text] : headers) {
      digest.add(name).add(text);
    }
  }
  return digest.hex();
}

}  // namespace ringlane::nvrtc
