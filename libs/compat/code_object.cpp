#include "compat/code_object.hpp"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <ringlane/error.hpp>

#include "embedded/compat_guard_cuh.hpp"

namespace ringlane::compat {
namespace {

/// A second program would have a second copy of such a variable. It looks for a `__device__` or
/// `__managed__` whose declaration has no parameter list.
bool may_define_variables(std::string_view source) {
  for (const std::string_view keyword : {"__device__", "__managed__"}) {
    for (std::size_t at = source.find(keyword); at != std::string_view::npos;
         at = source.find(keyword, at + 1)) {
      const std::size_t end = source.find_first_of("(;=[{", at);
      if (end != std::string_view::npos && source[end] != '(') {
        return true;
      }
    }
  }
  return false;
}

Kernel compile_guard(const LoadedKernel& loaded, const LoadedKernel::Source& source) {
  const KernelInfo& info = loaded.info();
  std::vector<std::size_t> offsets(info.parameters.size());
  std::ranges::transform(info.parameters, offsets.begin(), &Parameter::offset_bytes);
  const std::string text = fmt::format(
      "#include \"ringlane_guard.cuh\"\n"
      "#include \"ringlane_guarded.cuh\"\n"
      "__device__ void ringlane_guard::run(Arguments& given) {{ call<{}>(&::{}, given); }}\n",
      fmt::join(offsets, ", "), info.name);
  const CompileOptions options{
      .name = source.name,
      .defines = {{"RINGLANE_GUARD_BYTES",
                   std::to_string(std::max<std::size_t>(loaded.argument_bytes(), 1))},
                  {"RINGLANE_GUARD_MAX_BLOCK", std::to_string(info.max_block)}},
      .headers = {{"ringlane_guard.cuh", std::string(embedded::compat_guard_cuh())},
                  {"ringlane_guarded.cuh", source.text}}};
  return source.device.compile(text, options).kernel("ringlane_guarded");
}

}  // namespace

bool is_compiled(std::string_view code) {
  return code.starts_with("\x89RNGLANE") || code.starts_with(ELFMAG) ||
         code.starts_with("\x50\xED\x55\xBA") || code.starts_with("__CLANG_OFFLOAD_BUNDLE__");
}

LoadedKernel::LoadedKernel(Kernel kernel, std::shared_ptr<const Source> source)
    : kernel_(std::move(kernel)), source_(std::move(source)) {
  for (const Parameter& parameter : info().parameters) {
    argument_bytes_ = std::max(argument_bytes_, parameter.offset_bytes + parameter.size_bytes);
  }
}

const Kernel* LoadedKernel::guard() const {
  std::call_once(compiled_, [this] {
    try {
      guard_ = source_ ? std::optional(compile_guard(*this, *source_)) : std::nullopt;
    } catch (const Error& error) {
      // PTX does not compile so, nor does an overloaded kernel, which the guard cannot name.
      if (error.code() != ErrorCode::compile_failed) {
        throw;
      }
    }
  });
  return guard_ ? &*guard_ : nullptr;
}

std::vector<KernelPtr> load_code_object(const Device& device, std::string_view code,
                                        const std::string& name) {
  Program program;
  std::shared_ptr<const LoadedKernel::Source> source;
  if (is_compiled(code)) {
    program = device.load(code);
  } else {
    // A string literal's size counts its terminator. UTF-16 has NULs of its own.
    const bool is_wide = code.starts_with("\xFF\xFE");
    const std::string text(is_wide ? code : code.substr(0, code.find_last_not_of('\0') + 1));
    program = device.compile(text, {.name = name});
    if (device.capabilities().cuda_source && !may_define_variables(text)) {
      source = std::make_shared<LoadedKernel::Source>(LoadedKernel::Source{device, name, text});
    }
  }
  std::vector<KernelPtr> kernels;
  for (const Kernel& kernel : program.kernels()) {
    kernels.push_back(std::make_shared<LoadedKernel>(kernel, source));
  }
  return kernels;
}

}  // namespace ringlane::compat
