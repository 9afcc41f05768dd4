#include "compile/host/arguments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <ringlane/error.hpp>
#include <span>
#include <string_view>

namespace ringlane::host {
namespace {

/// AVX-512 would gain little, and would keep stored binaries off many machines.
constexpr unsigned kHighestDefaultLevel = 3;

using Names = std::initializer_list<std::string_view>;

/// Goes through options as NVRTC reads them: with one dash or two, and a value after `=`, after a
/// space or in the next option.
class OptionReader {
 public:
  explicit OptionReader(std::span<const std::string> options) : rest_(options) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }

  std::string take() {
    const std::string& option = rest_.front();
    rest_ = rest_.subspan(1);
    return option;
  }

  bool take_flag(Names names) {
    const bool matches = std::ranges::find(names, undashed()) != names.end();
    rest_ = rest_.subspan(matches ? 1 : 0);
    return matches;
  }

  std::optional<std::string> take_value(Names names) {
    const std::string_view option = undashed();
    for (const std::string_view name : names) {
      if (option == name && rest_.size() > 1) {
        take();
        return take();
      }
      // A one-letter name, as in -DN, needs no separator.
      const bool is_letter = name.size() == 1 && !rest_.front().starts_with("--");
      if (option.starts_with(name) && option.size() > name.size() &&
          (is_letter || option[name.size()] == '=' || option[name.size()] == ' ')) {
        take();
        const std::size_t start = option.find_first_not_of("= ", name.size());
        return std::string(option.substr(std::min(start, option.size())));
      }
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] std::string_view undashed() const {
    const std::string_view option = rest_.front();
    return option.starts_with('-') ? option.substr(option.starts_with("--") ? 2 : 1) : "";
  }

  std::span<const std::string> rest_;
};

/// Takes an option that only matters to a GPU. Those that allow less accuracy are among them.
bool take_gpu_option(OptionReader& reader) {
  return reader.take_flag({"use_fast_math", "restrict", "extra-device-vectorization",
                           "default-device", "device-as-default-execution-space", "device-int128",
                           "expt-relaxed-constexpr", "expt-extended-lambda", "extended-lambda",
                           "minimal", "no-cache", "pch"}) ||
         reader.take_value({"arch", "gpu-architecture", "maxrregcount", "ftz", "prec-div",
                            "prec-sqrt", "dopt", "Xptxas", "ptxas-options", "diag-suppress",
                            "diag-warn", "diag-error", "split-compile", "Ofc", "Ofast-compile"});
}

std::string contraction_option(const std::string& fmad) {
  if (fmad != "true" && fmad != "false") {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the option --fmad takes true or false, not '{}'", fmad));
  }
  return fmad == "true" ? "-ffp-contract=fast" : "-ffp-contract=off";
}

std::string standard_option(const std::string& standard) {
  const bool is_too_old = standard == "c++03" || standard == "c++11" || standard == "c++14";
  return "-std=" + (is_too_old ? "c++17" : standard);  // The built-in header needs C++17.
}

std::string define_directive(std::string_view name, std::string_view value) {
  // The blank line ends the directive even if the value ends in a backslash.
  return fmt::format("#define {} {}\n\n", name, value);
}

std::string define_directive(std::string_view definition) {
  const std::size_t equals = definition.find('=');
  return define_directive(definition.substr(0, equals),
                          equals == std::string_view::npos ? "1" : definition.substr(equals + 1));
}

std::vector<std::string> default_options() {
  std::vector<std::string> options{
      "-std=c++20", "-O3", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-ffp-contract=fast",
      // A GPU has neither errno nor floating-point traps, and both stop vectorisation.
      "-fno-math-errno", "-fno-trapping-math",
      // Kernels read memory as other types, and may loop for ever.
      "-fno-strict-aliasing", "-fno-finite-loops",
      // A large frame must touch a fiber's guard page, not step over it.
      "-fstack-clash-protection", "-fno-stack-protector", "-Wno-deprecated", "-Wno-psabi",
      "-fdiagnostics-color=never"};
  if (const unsigned level = std::min(x86_64_level(), kHighestDefaultLevel); level > 1) {
    options.push_back(fmt::format("-march=x86-64-v{}", level));
  }
  return options;
}

}  // namespace

Arguments make_arguments(const CompileOptions& options) {
  Arguments arguments{default_options(), ""};
  for (const auto& [name, value] : options.defines) {
    arguments.directives += define_directive(name, value);
  }
  for (const std::string& folder : options.include_directories) {
    arguments.options.insert(arguments.options.end(), {"-I", folder});
  }

  std::string includes;
  for (OptionReader reader(options.compiler_options); !reader.done();) {
    if (const auto definition = reader.take_value({"define-macro", "D"})) {
      arguments.directives += define_directive(*definition);
    } else if (const auto name = reader.take_value({"undefine-macro", "U"})) {
      arguments.directives += fmt::format("#undef {}\n\n", *name);
    } else if (const auto folder = reader.take_value({"include-path", "I"})) {
      arguments.options.insert(arguments.options.end(), {"-I", *folder});
    } else if (const auto file = reader.take_value({"pre-include", "include"})) {
      std::error_code ignored;
      const bool is_here =
          !options.headers.contains(*file) && std::filesystem::exists(*file, ignored);
      includes += fmt::format("#include \"{}\"\n",
                              is_here ? std::filesystem::absolute(*file).string() : *file);
    } else if (const auto fmad = reader.take_value({"fmad"})) {
      arguments.options.push_back(contraction_option(*fmad));
    } else if (const auto standard = reader.take_value({"std"})) {
      arguments.options.push_back(standard_option(*standard));
    } else if (reader.take_flag({"G", "device-debug"})) {
      arguments.options.insert(arguments.options.end(), {"-g", "-O0"});
    } else if (reader.take_flag({"lineinfo", "generate-line-info"})) {
      arguments.options.emplace_back("-g1");
    } else if (reader.take_flag({"disable-warnings"})) {
      arguments.options.emplace_back("-w");
    } else if (!take_gpu_option(reader)) {
      arguments.options.push_back(reader.take());
    }
  }
  arguments.directives += includes;

  // The back end ends a trapped thread by throwing through the kernel. With tables for unwinding
  // but none for handlers, that costs nothing beforehand, and no `noexcept` or destructor
  // intervenes.
  arguments.options.insert(arguments.options.end(),
                           {"-fno-exceptions", "-fasynchronous-unwind-tables"});
  arguments.options.emplace_back("-fno-lto");  // The call graph is read from machine code.
  return arguments;
}

unsigned x86_64_level() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) {
    return 4;
  }
  if (__builtin_cpu_supports("x86-64-v3")) {
    return 3;
  }
  return __builtin_cpu_supports("x86-64-v2") ? 2 : 1;
#else
  return 0;
#endif
}

}  // namespace ringlane::host
