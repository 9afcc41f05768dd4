#include "backends/cuda/adopter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "backends/cuda/module.hpp"
#include "backends/cuda/registry.hpp"
#include "compile/cuda_binary.hpp"
#include "compile/kernels.hpp"
#include "compile/signature.hpp"
#include "runtime/route.hpp"

namespace ringlane::cuda {
namespace {

/// What adapting needs of a unit. It is a copy, as the application may unload the unit meanwhile.
struct UnitSource {
  std::string text;
  std::map<std::string, void*> variables;  // On this GPU.
  std::optional<ptx::Module> parsed;       // Only the adapting thread uses it.
};

/// One kernel, whose code and variables stay the CUDA runtime's.
struct AdoptedModule final : detail::Module {
  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const override {
    return {&kernel, 1};
  }
  [[nodiscard]] std::span<std::byte> variable(const std::string& /*symbol*/) const override {
    return {};
  }

  detail::LoadedKernel kernel;
  std::shared_ptr<UnitSource> source;  // Null if it cannot be adapted.
  bool ambiguous = false;
  std::shared_ptr<const Residency> residency;
};

[[noreturn]] void refuse_residence(const std::string& reason) {
  throw Error(ErrorCode::unsupported, reason);
}

CUfunction load_function(detail::RuntimeLookup find, const void* address) {
  void* found = nullptr;
  if (const char* error = find(&found, address)) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the CUDA runtime cannot load the function at {} ({}); submit a "
                            "__global__ function that was compiled for this GPU, and if it is in a "
                            "shared library, give that to ringlane_add_kernels",
                            address, error));
  }
  auto* const function = static_cast<CUfunction>(found);
  if (driver().cuFuncLoad != nullptr) {
    driver().cuFuncLoad(function);  // Should this fail, so will the launch, and report it.
  }
  reserve_stack(function);
  return function;
}

std::string symbol_of(CUfunction function, const void* address) {
  const char* symbol = nullptr;
  const bool named = driver().cuFuncGetName != nullptr &&
                     driver().cuFuncGetName(&symbol, function) == CUDA_SUCCESS;
  return named ? symbol : fmt::format("{}", address);
}

KernelInfo describe_function(const std::string& symbol, const detail::GlobalFunction& function) {
  KernelInfo info{.name = detail::source_name(symbol), .symbol = symbol};
  std::size_t end = 0;
  for (const auto& [size_bytes, alignment] : function.parameters) {
    const std::size_t offset = (end + alignment - 1) / alignment * alignment;
    info.parameters.push_back({.size_bytes = size_bytes, .offset_bytes = offset});
    end = offset + size_bytes;
  }
  return info;
}

/// Only the PTX that the loaded machine code was made from will do: under another __CUDA_ARCH__, a
/// kernel may expect other arguments or another block. Throws Error with the reason.
std::string_view choose_ptx(const Unit& unit, std::uint32_t architecture) {
  if (unit.fatbin == nullptr) {
    refuse_residence("it is relocatable device code; turn CUDA_SEPARABLE_COMPILATION off");
  }
  std::vector<detail::EmbeddedPtx> texts = detail::embedded_ptx(unit.fatbin);
  std::erase_if(texts, [&](const auto& each) { return each.architecture != architecture; });
  if (texts.size() != 1) {
    refuse_residence(
        fmt::format("it runs as compute_{0}, for which its program holds {1} PTX; put "
                    "{0}, without -real, in CUDA_ARCHITECTURES",
                    architecture, texts.empty() ? "no" : "more than one"));
  }
  if (texts.front().text.empty()) {
    refuse_residence("its PTX is compressed; give its own target to ringlane_add_kernels");
  }
  return texts.front().text;
}

/// Sets the kernel's path from its PTX. Throws Error with the reason.
void judge(AdoptedModule& module) {
  UnitSource& source = *module.source;
  if (!source.parsed) {
    source.parsed = ptx::Module::parse(source.text);
  }
  KernelInfo& info = module.kernel.info;
  const auto entry = std::ranges::find(source.parsed->entries(), info.symbol, &ptx::Entry::symbol);
  if (entry == source.parsed->entries().end()) {
    refuse_residence("its program's PTX does not hold it");
  }
  if (!entry->resident) {
    refuse_residence(entry->reason);
  }
  const auto alike = [](const Parameter& host, const ptx::Parameter& device) {
    return host.offset_bytes == device.offset_bytes && host.size_bytes == device.size_bytes;
  };
  if (!std::ranges::equal(info.parameters, entry->parameters, alike)) {
    refuse_residence("the host and the GPU lay its parameters out differently");
  }
  info.path = Path::resident;
  info.reason = "the executor can call it";
  detail::apply_register_limit(info);
}

void* address_of_variable(const AdoptedModule& module, const std::string& symbol) {
  const auto found = module.source->variables.find(symbol);
  if (module.ambiguous || found == module.source->variables.end()) {
    refuse_residence(fmt::format(
        "the CUDA runtime does not say which variable '{}' it uses; declare that outside any "
        "function, and compile the kernel and the variable in one file only",
        detail::source_name(symbol)));
  }
  return found->second;
}

class RuntimeAdopter final : public detail::Adopter {
 public:
  RuntimeAdopter(const Gpu& gpu, Linker& linker) : gpu_(gpu), linker_(linker) {}

  detail::Adopted adopt(const detail::GlobalFunction& function) override {
    const std::optional<Registration> known = registration_of(function.address);
    auto module = std::make_unique<AdoptedModule>();

    // The runtime works in the current context, and loads code and variables when first asked.
    const ContextScope scope(gpu_.context);
    const Standstill standstill = Standstill::reach("load a kernel for its first task");
    CUfunction loaded =
        load_function(known ? known->unit->find_function : function.find, function.address);
    const std::string symbol = known ? known->symbol : symbol_of(loaded, function.address);
    module->kernel = complete(gpu_, describe_function(symbol, function), loaded);

    std::string& reason = module->kernel.info.reason;
    if (detail::launches_only()) {
      reason = detail::kLaunchesOnlyReason;
    } else if (!known) {
      reason = "its target was not given to ringlane_add_kernels";
    } else {
      try {
        module->source = source_of(known->unit, attribute(loaded, CU_FUNC_ATTRIBUTE_PTX_VERSION));
        module->ambiguous = known->ambiguous;
        reason = "it had not been adapted yet, which starts with its first small grid";
      } catch (const Error& error) {
        reason = error.what();
      }
    }
    const bool adaptable = module->source != nullptr;
    return {.module = std::move(module),
            .adaptable = adaptable,
            .unloaded = known ? std::shared_ptr<const std::atomic<bool>>(known->unit,
                                                                         &known->unit->unloaded)
                              : nullptr};
  }

  std::vector<std::unique_ptr<detail::Module>> adapt(
      std::span<const detail::Module* const> adopted) override {
    const IgnoreCaptures ignore;
    std::vector<std::unique_ptr<detail::Module>> modules;
    std::vector<Applicant> applicants;
    for (const detail::Module* original : adopted) {
      auto module = std::make_unique<AdoptedModule>(static_cast<const AdoptedModule&>(*original));
      try {
        judge(*module);
        // Each kernel gets a text of its own, which the driver finds in its cache whatever the
        // other kernels of the batch are.
        applicants.push_back(
            {.module = *module->source->parsed,
             .identity = module->kernel.info.symbol,
             .address_of = std::bind_front(address_of_variable, std::cref(*module)),
             .kernels = {&module->kernel, 1},
             .residency = module->residency});
      } catch (const Error& error) {
        demote(module->kernel, error.what());
      }
      modules.push_back(std::move(module));
    }
    linker_.admit(applicants);
    return modules;
  }

 private:
  // Only in a Standstill, which also keeps other threads out of sources_.
  std::shared_ptr<UnitSource> source_of(const std::shared_ptr<const Unit>& unit,
                                        std::uint32_t architecture) {
    if (const auto found = sources_.find(unit); found != sources_.end()) {
      return found->second;
    }
    auto source = std::make_shared<UnitSource>();
    source->text = choose_ptx(*unit, architecture);
    for (const auto& [symbol, on_host] : variables_of(*unit)) {
      if (void* address = nullptr; unit->find_variable(&address, on_host) == nullptr) {
        source->variables.emplace(symbol, address);
      }
    }
    return sources_[unit] = std::move(source);
  }

  const Gpu& gpu_;
  Linker& linker_;
  std::map<std::shared_ptr<const Unit>, std::shared_ptr<UnitSource>> sources_;
};

}  // namespace

std::unique_ptr<detail::Adopter> make_adopter(const Gpu& gpu, Linker& linker) {
  return std::make_unique<RuntimeAdopter>(gpu, linker);
}

}  // namespace ringlane::cuda
