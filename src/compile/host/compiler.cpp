#include "compile/host/compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <ringlane/error.hpp>
#include <utility>

#include "compile/hash.hpp"
#include "compile/headers.hpp"
#include "compile/host/arguments.hpp"
#include "compile/host/call_graph.hpp"
#include "compile/host/describe.hpp"
#include "compile/host/include/ringlane_cpu/abi.hpp"
#include "compile/host/lockstep.hpp"
#include "compile/host/program_text.hpp"
#include "compile/host/toolkit_headers.hpp"
#include "compile/host/translator.hpp"
#include "compile/host/workspace.hpp"

namespace ringlane::host {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// Raise it when the translator or the compiler's arguments change.
constexpr int kRevision = 4;

// Places in the workspace. Headers in memory lie deep, so that their names may start with "../".
constexpr std::string_view kBuiltIn = "ringlane/";
constexpr std::string_view kInMemory = "memory/_/_/_/_/";
constexpr std::string_view kInput = "input/_/_/_/_/";
constexpr std::string_view kSource = "input/_/_/_/_/ringlane-input.cpp";
constexpr std::string_view kPreprocessed = "preprocessed.ii";
constexpr std::string_view kTranslated = "translated.ii";
constexpr std::string_view kObject = "kernels.o";
constexpr std::string_view kFlags = "flags.ld";
constexpr std::string_view kBinary = "kernels.so";

/// CUDA's headers whose contents a kernel has anyway.
constexpr std::array kRuntimeHeaders{"cuda.h"sv,
                                     "cuda_runtime_api.h"sv,
                                     "device_launch_parameters.h"sv,
                                     "device_functions.h"sv,
                                     "device_atomic_functions.h"sv,
                                     "math_functions.h"sv,
                                     "vector_types.h"sv,
                                     "vector_functions.h"sv,
                                     "builtin_types.h"sv};

/// The host's own serve as <cuda/std/...>.
constexpr std::array kStandardHeaders{
    "algorithm"sv, "array"sv,   "atomic"sv,     "bit"sv,         "cassert"sv, "cfloat"sv,
    "climits"sv,   "cmath"sv,   "complex"sv,    "concepts"sv,    "cstddef"sv, "cstdint"sv,
    "cstdlib"sv,   "cstring"sv, "functional"sv, "limits"sv,      "numbers"sv, "numeric"sv,
    "optional"sv,  "span"sv,    "tuple"sv,      "type_traits"sv, "utility"sv};

std::string compiler_name() {
  const char* name = std::getenv("RINGLANE_CXX");
  return name != nullptr && *name != '\0' ? name : "c++";
}

std::string require_compiler() {
  const std::string name = compiler_name();
  if (std::optional<std::string> path = find_program(name)) {
    return std::move(*path);
  }
  throw Error(ErrorCode::unsupported,
              fmt::format("compiling for the CPU needs a C++ compiler, and '{}' was not found; "
                          "install the package g++, or set RINGLANE_CXX to a compiler's path",
                          name));
}

/// A linker script that records the properties of functions as symbols.
std::string flags_of(std::string_view object) {
  const CallGraph graph(object);
  std::string script;
  const auto flag = [&](std::string_view prefix, const std::vector<std::string_view>& functions) {
    for (const std::string_view function : functions) {
      script += fmt::format("\"{}{}\" = 1;\n", prefix, function);
    }
  };
  flag(cpu_abi::kLockstepPrefix,
       graph.callers_of({"__tsan_volatile_", "__tsan_unaligned_volatile_"}));
  flag(cpu_abi::kMayWaitPrefix, graph.callers_of({"__ringlane_wait_", "__tsan_volatile_read",
                                                  "__tsan_unaligned_volatile_read"}));
  // This is how the standard library's atomics wait.
  flag(cpu_abi::kMayBlockPrefix, graph.callers_of({"sched_yield", "syscall"}));
  return script + "/* A script may not be empty. */\n";
}

void write_built_in_headers(const Workspace& workspace) {
  const auto write = [&](std::string_view name, std::string_view text) {
    workspace.write(fmt::format("{}{}", kBuiltIn, name), text);
  };
  for (const auto headers : {detail::cpu_headers(), detail::device_headers()}) {
    for (const auto& [name, text] : headers) {
      write(name, text);
    }
  }
  for (const std::string_view name : kRuntimeHeaders) {
    write(name, "#include <cuda_runtime.h>\n");
  }
  write("cooperative_groups/reduce.h", "#include <cooperative_groups.h>\n");
  write("cooperative_groups/scan.h", "#include <cooperative_groups.h>\n");
  for (const std::string_view name : kStandardHeaders) {
    write(fmt::format("cuda/std/{}", name),
          fmt::format(
              "#include <{}>\nnamespace std {{}}\nnamespace cuda {{ namespace std = ::std; }}\n",
              name));
  }
}

void write_headers_in_memory(const Workspace& workspace, const CompileOptions& options) {
  workspace.write(fmt::format("{}.keep", kInMemory), "");  // Only a folder that exists has a "..".
  for (const auto& [name, text] : options.headers) {
    const std::string file = (fs::path(kInMemory) / name).lexically_normal();
    if (!file.starts_with("memory/")) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("the CPU cannot take a header in memory that is named '{}'; give it "
                              "a relative name with at most four leading '../'",
                              name));
    }
    workspace.write(file, text);
  }
}

/// One compilation: preprocess, translate, then compile and link.
class Job {
 public:
  Job(std::string_view source, const CompileOptions& options)
      : source_(source),
        options_(options),
        compiler_(require_compiler()),
        arguments_(make_arguments(options)) {}

  Compilation run() && {
    write_inputs();
    std::string preprocessed = preprocess("-U__RINGLANE_LOCKSTEP__");
    ProgramText text(preprocessed, workspace_.path(kBuiltIn));
    std::vector<std::string> step{"-c", "-pipe", "-ffunction-sections", "-fdata-sections",
                                  workspace_.path(kTranslated)};
    if (needs_lockstep(text)) {
      log_.clear();
      preprocessed = preprocess("-D__RINGLANE_LOCKSTEP__");
      text = ProgramText(preprocessed, workspace_.path(kBuiltIn));
      std::ranges::copy(lockstep_options(text), std::back_inserter(step));
    }
    const Translation translation = translate(text, options_.instantiate);
    workspace_.write(kTranslated, translation.text);
    workspace_.write(kFlags, flags_of(run_compiler(step, kObject)));
    // Nothing may be left undefined, and the host writes to variables that hold addresses.
    std::string binary = run_compiler({"-shared", workspace_.path(kObject), workspace_.path(kFlags),
                                       "-Wl,--as-needed,-z,defs,-z,norelro"},
                                      kBinary);

    Compilation compilation{describe(std::move(binary), translation), included_files(text)};
    compilation.image.log = std::move(log_);
    return compilation;
  }

 private:
  void write_inputs() const {
    write_built_in_headers(workspace_);
    write_headers_in_memory(workspace_, options_);
    workspace_.write(kSource, fmt::format("#include <ringlane_cpu/prelude.cuh>{}{}{}{}\n{}",
                                          line_directive("<options>"), arguments_.directives,
                                          line_directive(options_.name), source_,
                                          request_instances(options_.instantiate)));
  }

  std::string preprocess(const std::string& definition) {
    const std::string in_memory = workspace_.path(kInMemory);
    const fs::path beside = fs::path(options_.name).parent_path();
    return run_compiler(
        {"-E", "-U_FORTIFY_SOURCE", definition, workspace_.path(kSource), "-iquote", in_memory,
         "-iquote", beside.empty() ? "." : beside.string(), "-I", in_memory, "-I",
         workspace_.path(kBuiltIn), "-fmacro-prefix-map=" + in_memory + "="},
        kPreprocessed);
  }

  std::string run_compiler(std::vector<std::string> command, std::string_view product) {
    command.insert(command.begin(), compiler_);
    command.insert(command.end(), arguments_.options.begin(), arguments_.options.end());
    command.insert(command.end(), {"-o", workspace_.path(product)});
    Workspace::Outcome outcome = workspace_.run(std::move(command), product);
    add_to_log(std::move(outcome.log));
    if (!outcome.product) {
      const std::string_view log =
          std::string_view(log_).substr(0, log_.find_last_not_of('\n') + 1);
      const std::optional<std::string> header = explain_toolkit_header(log, source_);
      throw Error(ErrorCode::compile_failed,
                  fmt::format("'{}' does not compile for the CPU:{}{}", options_.name,
                              header ? ' ' : '\n', header.value_or(std::string(log))));
    }
    return std::move(*outcome.product);
  }

  /// Without the workspace's path, which is gone by the time that anyone reads it.
  void add_to_log(std::string text) {
    for (const std::string_view folder : {kInMemory, kBuiltIn, kInput, ""sv}) {
      const std::string prefix = workspace_.path(folder);
      std::string shortened;
      std::size_t done = 0;
      for (auto at = text.find(prefix); at != std::string::npos; at = text.find(prefix, done)) {
        shortened.append(text, done, at - done);
        done = at + prefix.size();
      }
      text = shortened.append(text, done);
    }
    log_ += text;
  }

  [[nodiscard]] std::vector<std::string> included_files(const ProgramText& text) const {
    std::vector<std::string> files;
    for (const auto* group : {&text.user_files(), &text.other_files()}) {
      for (const std::string& file : *group) {
        // A folder of the user's that was given with -isystem counts too.
        const bool is_compilers = group == &text.other_files() && file.starts_with("/usr/");
        if (!is_compilers && !file.starts_with('<') && !file.starts_with(workspace_.path(""))) {
          files.push_back(fs::absolute(file));
        }
      }
    }
    return files;
  }

  std::string_view source_;
  const CompileOptions& options_;
  std::string compiler_;
  Arguments arguments_;
  Workspace workspace_;
  std::string log_;
};

}  // namespace

Compilation compile(std::string_view source, const CompileOptions& options) {
  return Job(source, options).run();
}

std::string compiler_identity() {
  static const std::string built_in = [] {
    detail::Digest digest;
    for (const auto headers : {detail::cpu_headers(), detail::device_headers()}) {
      for (const auto& [name, text] : headers) {
        digest.add(name).add(text);
      }
    }
    return fmt::format("{} {} {}", kRevision, digest.hex(), x86_64_level());
  }();

  // Asking for the version would start a process. Another version is another file.
  std::error_code ignored;
  const fs::path file = fs::canonical(find_program(compiler_name()).value_or(""), ignored);
  return fmt::format("{} {} {} {}", built_in, file.string(), fs::file_size(file, ignored),
                     fs::last_write_time(file, ignored).time_since_epoch().count());
}

}  // namespace ringlane::host
