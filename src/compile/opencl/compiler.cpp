#include "compile/opencl/compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <ringlane/error.hpp>

#include "compile/hash.hpp"
#include "compile/headers.hpp"
#include "compile/includes.hpp"
#include "compile/opencl/describe.hpp"
#include "compile/source.hpp"

namespace ringlane::opencl {
namespace {

std::string line_directive(std::size_t line, std::string_view file) {
  std::string escaped;
  for (const char letter : file) {
    escaped += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  }
  return fmt::format("\n#line {} \"{}\"\n", line, escaped);
}

/// Puts the in-memory headers, and ringlane's own, where they are included. Handing them to the
/// driver as files would change its options, and so miss its cache, on every run.
class Paster {
 public:
  explicit Paster(const CompileOptions& options)
      : options_(options), headers_(options.headers.begin(), options.headers.end()) {
    for (const auto& [name, text] : detail::device_headers()) {
      headers_.emplace(name, text);
    }
  }

  std::string take(std::string_view source) {
    paste(source, options_.name);
    return std::move(out_);
  }

 private:
  void paste(std::string_view text, std::string_view name) {
    if (std::ranges::count(open_, name) != 0) {
      return;  // Its guard would leave nothing of it.
    }
    if (out_.size() > detail::kMaxSourceBytes) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("'{}' has over {} bytes with its headers; include them less often",
                              options_.name, detail::kMaxSourceBytes));
    }
    open_.push_back(name);
    out_ += line_directive(1, name);
    const char* copied = text.data();
    std::size_t line = 1;
    const auto replace = [&](std::string_view first, std::string_view last, auto insert) {
      out_.append(copied, first.data());
      line += std::count(copied, last.end(), '\n');
      copied = last.end();
      insert();
      out_ += line_directive(line, name);
    };

    std::string ending;
    detail::Lexer lexer(text);
    for (detail::Token hash; (hash = lexer.next()).kind != detail::Token::Kind::end;) {
      if (!(hash == "#" && hash.starts_line)) {
        continue;
      }
      detail::Lexer ahead = lexer;
      const detail::Token directive = ahead.next();
      const std::string_view operand = ahead.next_header_name().text;
      if (directive == "pragma" && operand == "once") {
        replace(hash.text, operand, [&] {
          out_ += fmt::format("#ifndef RINGLANE_{0}\n#define RINGLANE_{0}",
                              detail::Digest().add(name).hex());
        });
        ending += "\n#endif";
      } else if (directive == "include" && operand.size() > 2) {
        const auto header = headers_.find(operand.substr(1, operand.size() - 2));
        if (header != headers_.end()) {
          replace(hash.text, operand, [&] { paste(header->second, header->first); });
        }
      }
    }
    out_.append(copied, text.end()).append(ending);
    open_.pop_back();
  }

  const CompileOptions& options_;
  std::map<std::string_view, std::string_view> headers_;
  std::vector<std::string_view> open_;
  std::string out_;
};

/// Defines go in the text, since drivers split their options differently.
std::string whole_source(const std::string& source, const CompileOptions& options,
                         const detail::Includes& includes) {
  // NVIDIA's cache does not notice that an included file has changed.
  detail::Digest included;
  for (const auto& [path, file] : includes.files) {
    included.add(file.text);
  }
  if (!includes.is_complete) {
    included.add(std::to_string(std::random_device()()));
  }
  std::string text = fmt::format("#define RINGLANE_INCLUDED _{}\n", included.hex());
  for (const auto& [name, value] : options.defines) {
    text += fmt::format("#define {} {}\n", name, value);
  }
  return text + Paster(options).take(source) + "\n";
}

std::string driver_options(const CompileOptions& options) {
  std::vector<std::string> folders = options.include_directories;
  if (std::error_code absent; std::filesystem::is_regular_file(options.name, absent)) {
    folders.insert(folders.begin(), std::filesystem::absolute(options.name).parent_path());
  }
  std::string text;
  for (const std::string& folder : folders) {
    if (folder.find('"') != std::string::npos) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("OpenCL cannot be given the folder '{}', whose name holds a double "
                              "quote; rename it",
                              folder));
    }
    // Some drivers take quotes for part of the name, so they are used only where needed.
    text += folder.find_first_of(" \t") == std::string::npos ? " -I " + folder
                                                             : fmt::format(" -I \"{}\"", folder);
  }
  for (const std::string& option : options.compiler_options) {
    text += " " + option;
  }
  return text;
}

struct Builder {
  std::shared_ptr<const Context> context;
  const std::string& text;
  const std::string& flags;
  std::string_view name;

  [[nodiscard]] RecentPrograms::Entry build() const {
    try {
      const BuiltProgram program = with_types(text);
      return {{}, program.handle(), describe(program, text), program.log()};
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("ptxas") == std::string_view::npos) {
        throw;
      }
    }
    // Asked for the parameters' types, NVIDIA's compiler writes broken PTX for a kernel that has
    // none. So the types come from a second build, in which each such kernel has one.
    const BuiltProgram program = BuiltProgram::from_source(context, text, flags, name);
    std::vector<std::string> bare;
    std::string padded;
    for (const std::string& kernel : program.kernel_names()) {
      if (query<cl_uint>(api().clGetKernelInfo, program.make_kernel(kernel).get(),
                         CL_KERNEL_NUM_ARGS) == 0) {
        bare.push_back(kernel);
        padded += fmt::format("#define {0}(none) {0}(int ringlane_unused)\n", kernel);
      }
    }
    padded += text;
    std::vector<KernelInfo> kernels;
    try {
      kernels = describe(with_types(padded), padded);
    } catch (const Error&) {
      kernels = describe_kernels(program);  // The source calls one of those kernels, so only the
                                            // parameters' sizes can be found.
    }
    for (KernelInfo& kernel : kernels) {
      if (std::ranges::count(bare, kernel.name) != 0) {
        kernel.parameters.clear();
      }
    }
    return {{}, program.handle(), std::move(kernels), program.log()};
  }

  [[nodiscard]] BuiltProgram with_types(const std::string& source) const {
    return BuiltProgram::from_source(context, source, "-cl-kernel-arg-info" + flags, name);
  }

  [[nodiscard]] std::vector<KernelInfo> describe(const BuiltProgram& program,
                                                 const std::string& source) const {
    return describe_kernels(
        program, [&](const std::string& appendix) { return with_types(source + appendix); });
  }
};

}  // namespace

detail::Image compile(const std::string& source, const std::string& target,
                      const CompileOptions& options) {
  const std::shared_ptr<const Context> context = Context::of(target);
  const detail::Includes includes = detail::find_includes(source, options);
  const std::string text = whole_source(source, options, includes);
  const std::string flags = driver_options(options);
  const std::string key = detail::Digest().add(text).add(flags).hex();
  std::optional<RecentPrograms::Entry> built = context->recent_programs().find(key);
  if (!built) {
    built = Builder{context, text, flags, options.name}.build();
    built->key = key;
    // From OpenCL C 2.0 on, a program may have variables, which must be its own.
    if (includes.is_complete && flags.find("-cl-std=") == std::string::npos) {
      context->recent_programs().add(*built);
    }
  }
  detail::Image image;
  image.target = target;
  image.kernels = std::move(built->kernels);
  image.program = std::make_shared<BuiltProgram>(context, std::move(built->program));
  image.log = std::move(built->log);
  return image;
}

std::string binary_of(const detail::Image& image) { return image.program->binary(); }

std::optional<std::string> amd_target(const std::string& target) {
  constexpr cl_uint kAmd = 0x1002;
  const std::shared_ptr<const Context> context = Context::of(target);
  auto name = context->property<std::string>(CL_DEVICE_NAME);
  const bool is_amd = context->property<cl_uint>(CL_DEVICE_VENDOR_ID) == kAmd;
  return is_amd && name.starts_with("gfx") ? std::optional(std::move(name)) : std::nullopt;
}

}  // namespace ringlane::opencl
