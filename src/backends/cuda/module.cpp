#include "backends/cuda/module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <vector>

#include "backends/cuda/application.hpp"
#include "backends/cuda/context.hpp"
#include "compile/kernels.hpp"
#include "compile/signature.hpp"

namespace ringlane::cuda {
namespace {

std::unique_ptr<Code> load_code(const Gpu& gpu, const detail::Image& image,
                                const Quiescence& quiescence) {
  if (!image.binary.empty()) {
    try {
      return std::make_unique<Code>(gpu, image.binary, quiescence);
    } catch (const Error& error) {
      // PTX serves every later architecture too.
      if (image.ptx.empty() || error.code() == ErrorCode::device_lost) {
        throw;
      }
    }
  }
  return std::make_unique<Code>(gpu, image.ptx, quiescence);
}

/// All that a plain cubin says of a kernel's signature.
KernelInfo describe_plain_kernel(const std::string& symbol, CUfunction function) {
  KernelInfo info{.name = detail::source_name(symbol), .symbol = symbol};
  for (Parameter parameter;; info.parameters.push_back(parameter)) {
    const CUresult result = driver().cuFuncGetParamInfo(
        function, info.parameters.size(), &parameter.offset_bytes, &parameter.size_bytes);
    if (result == CUDA_ERROR_INVALID_VALUE) {
      break;  // Past the last parameter.
    }
    check(result, "list a kernel's parameters");
  }
  detail::apply_types(info, symbol);
  return info;
}

/// Kernels of one source.
class Kernels : public detail::Module {
 public:
  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const final { return loaded_; }

 protected:
  /// Needs the context current.
  void add(const Gpu& gpu, KernelInfo info, CUfunction function) {
    info.max_block = attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    info.preferred_multiple = executor::kWarpThreads;
    info.registers = attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS);
    info.shared_bytes = attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    allow_large_shared_memory(gpu, function);

    Kernel::Description description{function, nullptr, info.symbol, {}, 0, source_};
    check(driver().cuFuncGetModule(&description.module, function), "find a kernel's module");
    for (const Parameter& parameter : info.parameters) {
      description.offsets.push_back(parameter.offset_bytes);
      description.argument_bytes = parameter.offset_bytes + parameter.size_bytes;
    }
    own_.push_back(std::make_shared<Kernel>(std::move(description)));
    loaded_.push_back({.info = std::move(info)});
  }

  /// After the last add(). Reads the source, or without one refuses every kernel for `reason`.
  void choose_paths(const char* reason) {
    for (std::size_t index = 0; index < own_.size(); ++index) {
      Kernel& kernel = *own_[index];
      KernelInfo& info = loaded_[index].info;
      loaded_[index].handle = &own_[index];
      if (!source_) {
        kernel.refuse(reason);
      } else if (const ptx::Entry* entry = kernel.read_source()) {
        if (const auto& block = entry->required_block; !block.empty()) {
          info.required_block = Dim3{block[0], block[1], block[2]};
        }
      }
      if (launches_only()) {
        kernel.refuse(kLaunchesOnlyReason);
      }
      const bool is_refused = kernel.stage() == Kernel::Stage::refused;
      info.path = is_refused ? Path::launch : Path::resident;
      info.reason = is_refused ? kernel.refusal() : "the executor can call it";
    }
  }

  std::shared_ptr<Source> source_;
  std::vector<std::shared_ptr<Kernel>> own_;

 private:
  std::vector<detail::LoadedKernel> loaded_;
};

class LoadedModule final : public Kernels {
 public:
  LoadedModule(Context& context, const detail::Image& image) {
    if (!image.ptx.empty()) {
      source_ = std::make_shared<Source>([text = image.ptx] { return text; });
    }
    load(context.gpu, image);
    choose_paths("a plain cubin or fatbin has no PTX that ringlane can adapt");
    context.linker.note_loaded(own_);
  }

  ~LoadedModule() override {
    if (source_) {
      source_->mark_unloaded();
    }
  }

  [[nodiscard]] std::span<std::byte> variable(const std::string& symbol) const override {
    return code_->variable(symbol);
  }

 private:
  void load(const Gpu& gpu, const detail::Image& image) {
    const ContextScope scope(gpu.context);
    const Quiescence quiescence = Quiescence::reach("load the program");
    code_ = load_code(gpu, image, quiescence);
    for (const KernelInfo& info : image.kernels) {
      add(gpu, info, code_->kernel(info.symbol, quiescence));
    }
    if (image.ptx.empty() && image.kernels.empty()) {
      for (const std::string& symbol : code_->kernel_symbols()) {
        CUfunction function = code_->kernel(symbol, quiescence);
        add(gpu, describe_plain_kernel(symbol, function), function);
      }
    }
    // The driver may load a module's data only when it is first asked for, and would wait then.
    if (!image.variables.empty()) {
      static_cast<void>(code_->variable(image.variables.front().symbol));
    }
  }

  std::unique_ptr<Code> code_;
};

/// That of the shared library which holds the function, if it offers one; else the submitter's.
detail::RuntimeLookup lookup_for(const detail::GlobalFunction& global) {
  Dl_info holder{};
  void* library = dladdr(global.address, &holder) != 0
                      ? dlopen(holder.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                      : nullptr;
  if (library == nullptr) {
    return global.find;
  }
  void* offered = dlsym(library, "ringlane_find_function");
  dlclose(library);
  Dl_info offerer{};  // dlsym searches the library's dependencies too.
  return dladdr(offered, &offerer) != 0 && offerer.dli_fbase == holder.dli_fbase
             ? reinterpret_cast<detail::RuntimeLookup>(offered)
             : global.find;
}

/// One kernel, whose code and variables stay the CUDA runtime's.
class AdoptedFunction final : public Kernels {
 public:
  AdoptedFunction(const Gpu& gpu, const detail::GlobalFunction& global) {
    // The runtime works in the current context, and loads code and variables when first asked.
    const ContextScope scope(gpu.context);
    CUfunction function = load(global);
    if (Application* application = Application::get()) {
      source_ = application->source_of(function);
    }

    const char* symbol = nullptr;
    const bool is_named = driver().cuFuncGetName != nullptr &&
                          driver().cuFuncGetName(&symbol, function) == CUDA_SUCCESS;
    KernelInfo info{.symbol = is_named ? symbol : fmt::format("{}", global.address)};
    info.name = detail::source_name(info.symbol);
    std::size_t end = 0;
    for (const auto& [size_bytes, alignment] : global.parameters) {
      const std::size_t offset = round_up(end, alignment);
      info.parameters.push_back({.size_bytes = size_bytes, .offset_bytes = offset});
      end = offset + size_bytes;
    }
    add(gpu, std::move(info), function);
    choose_paths("its target was not given to ringlane_add_kernels");
  }

  [[nodiscard]] std::span<std::byte> variable(const std::string& /*symbol*/) const override {
    return {};
  }
  [[nodiscard]] bool is_unloaded() const override { return source_ && source_->is_unloaded(); }

 private:
  static CUfunction load(const detail::GlobalFunction& global) {
    const Quiescence quiescence = Quiescence::reach("load a kernel for its first task");
    const NestedCalls calls;
    void* found = nullptr;
    if (const char* error = lookup_for(global)(&found, global.address)) {
      throw Error(
          ErrorCode::invalid_argument,
          fmt::format("the CUDA runtime cannot load the function at {} ({}); submit a "
                      "__global__ function that was compiled for this GPU, from the program "
                      "or the shared library that holds it",
                      global.address, error));
    }
    auto* const function = static_cast<CUfunction>(found);
    if (driver().cuFuncLoad != nullptr) {
      driver().cuFuncLoad(function);  // Should this fail, so will the launch, and report it.
    }
    reserve_stack(function);
    return function;
  }
};

}  // namespace

bool launches_only() {
  const char* value = std::getenv("RINGLANE_PATH");
  const std::string_view path = value != nullptr ? value : "";
  if (!path.empty() && path != to_string(Path::automatic) && path != to_string(Path::launch)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("RINGLANE_PATH is '{}'; set it to launch or auto", path));
  }
  return path == to_string(Path::launch);
}

std::unique_ptr<detail::Module> load_module(Context& context, const detail::Image& image) {
  return std::make_unique<LoadedModule>(context, image);
}

std::unique_ptr<detail::Module> adopt_function(const Gpu& gpu,
                                               const detail::GlobalFunction& function) {
  return std::make_unique<AdoptedFunction>(gpu, function);
}

}  // namespace ringlane::cuda
