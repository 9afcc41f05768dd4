#include "backends/cuda/module.hpp"

#include <optional>
#include <vector>

#include "compile/kernels.hpp"
#include "compile/signature.hpp"
#include "runtime/route.hpp"

namespace ringlane::cuda {
namespace {

constexpr std::uint32_t kWarpThreads = 32;

std::unique_ptr<Code> load_code(const Gpu& gpu, const detail::Image& image,
                                const Standstill& standstill) {
  if (!image.binary.empty()) {
    try {
      return std::make_unique<Code>(gpu, image.binary, standstill);
    } catch (const Error& error) {
      // PTX serves every later architecture too.
      if (image.ptx.empty() || error.code() == ErrorCode::device_lost) {
        throw;
      }
    }
  }
  return std::make_unique<Code>(gpu, image.ptx, standstill);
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

class LoadedModule final : public detail::Module {
 public:
  LoadedModule(const Gpu& gpu, const detail::Image& image, Linker& linker) {
    load_unadapted(gpu, image);
    if (detail::launches_only()) {
      demote_all(detail::kLaunchesOnlyReason);
    } else if (image.ptx.empty()) {
      demote_all("a plain cubin or fatbin has no PTX that ringlane can adapt");
    } else if (const std::optional<ptx::Module> module = parse(image.ptx)) {
      choose_paths(*module);
      residency_ = linker.admit(*module, image.ptx, *code_, kernels_);
    }
  }

  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const override { return kernels_; }

  [[nodiscard]] std::span<std::byte> variable(const std::string& symbol) const override {
    return code_->variable(symbol);
  }

 private:
  void load_unadapted(const Gpu& gpu, const detail::Image& image) {
    const ContextScope scope(gpu.context);
    const Standstill standstill = Standstill::reach("load the program");
    code_ = load_code(gpu, image, standstill);
    for (const KernelInfo& info : image.kernels) {
      kernels_.push_back(complete(gpu, info, code_->kernel(info.symbol, standstill)));
    }
    if (image.ptx.empty() && image.kernels.empty()) {
      for (const std::string& symbol : code_->kernel_symbols()) {
        CUfunction function = code_->kernel(symbol, standstill);
        kernels_.push_back(complete(gpu, describe_plain_kernel(symbol, function), function));
      }
    }
    // The driver may load a module's data only when it is first asked for, and would wait then.
    if (!image.variables.empty()) {
      static_cast<void>(code_->variable(image.variables.front().symbol));
    }
  }

  std::optional<ptx::Module> parse(const std::string& text) {
    try {
      return ptx::Module::parse(text);
    } catch (const Error& error) {
      demote_all(error.what());
      return std::nullopt;
    }
  }

  void choose_paths(const ptx::Module& module) {
    std::vector<KernelInfo> infos;
    infos.reserve(kernels_.size());
    for (detail::LoadedKernel& kernel : kernels_) {
      infos.push_back(std::move(kernel.info));
    }
    detail::choose_paths(module, infos);
    for (std::size_t index = 0; index < infos.size(); ++index) {
      kernels_[index].info = std::move(infos[index]);
    }
  }

  void demote_all(const std::string& reason) {
    for (detail::LoadedKernel& kernel : kernels_) {
      demote(kernel, reason);
    }
  }

  std::unique_ptr<Code> code_;
  std::vector<detail::LoadedKernel> kernels_;
  std::shared_ptr<const Residency> residency_;
};

}  // namespace

detail::LoadedKernel complete(const Gpu& gpu, KernelInfo info, CUfunction function) {
  info.max_block = attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  info.preferred_multiple = kWarpThreads;
  info.registers = attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS);
  info.shared_bytes = attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  // Only a limit: each launch takes what it asks for.
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(gpu.max_shared_bytes - *info.shared_bytes)),
        "allow a kernel large shared memory");
  return {.info = std::move(info), .handle = function, .resident = std::nullopt};
}

std::unique_ptr<detail::Module> load_module(const Gpu& gpu, const detail::Image& image,
                                            Linker& linker) {
  return std::make_unique<LoadedModule>(gpu, image, linker);
}

}  // namespace ringlane::cuda
