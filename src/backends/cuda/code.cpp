#include "backends/cuda/code.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "backends/cuda/garbage.hpp"
#include "base/thread.hpp"
#include "base/wait.hpp"
#include "compile/nvrtc/versions.hpp"

namespace ringlane::cuda {
namespace {

/// Options for the driver's compiler, which writes to them for as long as it is in use.
struct JitOptions {
  /// 0 leaves the registers to the compiler.
  explicit JitOptions(std::uintptr_t max_registers = 0)
      : size(max_registers != 0 ? 3 : 2),
        values{log.data(), std::bit_cast<void*>(log.size() - 1),
               std::bit_cast<void*>(max_registers)} {}
  JitOptions(const JitOptions&) = delete;
  JitOptions& operator=(const JitOptions&) = delete;

  /// Throws with the log, and with `code` unless the fault is not the input's.
  [[noreturn]] void refuse(CUresult result, ErrorCode code, std::string_view action) const {
    if (is_fatal(result) || result == CUDA_ERROR_OUT_OF_MEMORY) {
      fail(result, action);
    }
    throw Error(code, fmt::format("cannot {} ({}){}{}", action, describe(result),
                                  log[0] == '\0' ? "" : ":\n", log.c_str()));
  }

  std::string log = std::string(16 << 10, '\0');
  unsigned size;
  std::array<CUjit_option, 3> keys{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                   CU_JIT_MAX_REGISTERS};
  std::array<void*, 3> values;
};

/// For a text that the driver has refused.
void refuse_if_too_new(std::string_view ptx, std::string_view action) {
  const std::optional<nvrtc::CudaVersion> version = nvrtc::installed_driver();
  if (const auto cause = version ? nvrtc::ptx_too_new_for_driver(ptx, *version) : std::nullopt) {
    throw Error(ErrorCode::compile_failed, fmt::format("cannot {}: {}", action, *cause));
  }
}

/// Needs the context current. Throws Error.
class Link {
 public:
  explicit Link(unsigned max_registers) : options_(max_registers) {
    CUlinkState state = nullptr;
    check_step(
        driver().cuLinkCreate(options_.size, options_.keys.data(), options_.values.data(), &state));
    state_.reset(state);
  }

  void add(const LinkInput& input) {
    const auto& [bytes, is_fatbin, max_registers, is_new] = input;
    CUjit_option key = CU_JIT_MAX_REGISTERS;
    auto* value = std::bit_cast<void*>(std::uintptr_t{max_registers});
    check_step(
        driver().cuLinkAddData(state_.get(), is_fatbin ? CU_JIT_INPUT_FATBINARY : CU_JIT_INPUT_PTX,
                               const_cast<char*>(bytes.data()), bytes.size() + (is_fatbin ? 0 : 1),
                               "resident", 1, &key, &value),
        is_fatbin ? "" : bytes);
  }

  std::string complete() {
    void* cubin = nullptr;
    std::size_t size_bytes = 0;
    check_step(driver().cuLinkComplete(state_.get(), &cubin, &size_bytes));
    return {static_cast<const char*>(cubin), size_bytes};
  }

 private:
  void check_step(CUresult result, std::string_view ptx = {}) const {
    if (result != CUDA_SUCCESS) {
      refuse_if_too_new(ptx, "adapt the kernel");
      options_.refuse(result, ErrorCode::compile_failed, "link the resident executor");
    }
  }

  JitOptions options_;
  std::unique_ptr<CUlinkState_st, decltype(Driver::cuLinkDestroy)> state_{nullptr,
                                                                          driver().cuLinkDestroy};
};

/// A link compiles its texts one after another, at 7 ms or more each. This compiles the new ones
/// side by side first, on up to half of the cores, so that it finds them in the driver's cache.
void fill_cache(const Gpu& gpu, std::span<const LinkInput> inputs, unsigned max_registers,
                const std::function<bool()>& is_cancelled) {
  constexpr std::size_t kMaxThreads = 8;
  const std::size_t count =
      std::min<std::size_t>({std::size_t(std::ranges::count_if(inputs, &LinkInput::is_new)),
                             detail::usable_cores() / 2, kMaxThreads});
  std::atomic<std::size_t> next{0};
  const auto compile = [&] {
    const ContextScope scope(gpu.context);
    for (std::size_t index = next++; index < inputs.size() && !is_cancelled(); index = next++) {
      try {
        if (inputs[index].is_new) {
          Link(max_registers).add(inputs[index]);
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the link itself will report it.
      }
    }
  };
  std::vector<std::jthread> threads;
  while (count > 1 && threads.size() < count) {
    threads.push_back(start_thread<std::jthread>("compile", compile));
  }
}

}  // namespace

// The driver would do this at the first launch, after waiting for every running kernel. If there is
// no room, that launch reports it.
void reserve_stack(CUfunction function) {
  const std::size_t needed_bytes = attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  std::size_t reserved_bytes = 0;
  check(driver().cuCtxGetLimit(&reserved_bytes, CU_LIMIT_STACK_SIZE), "read the stack's size");
  if (needed_bytes > reserved_bytes) {
    driver().cuCtxSetLimit(CU_LIMIT_STACK_SIZE, needed_bytes);
  }
}

CUfunction allow_large_shared_memory(const Gpu& gpu, CUfunction function) {
  const unsigned most =
      gpu.max_shared_bytes - attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(most)),
        "allow a kernel large shared memory");
  return function;
}

Code::Code(const Gpu& gpu, std::string_view image, const Quiescence& /*proof*/)
    : context_(gpu.context), size_bytes_(image.size()) {
  const ContextScope scope(context_);
  JitOptions options;
  const CUresult result = driver().cuModuleLoadDataEx(&module_, image.data(), options.size,
                                                      options.keys.data(), options.values.data());
  switch (result) {
    case CUDA_SUCCESS:
      return;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      options.refuse(result, ErrorCode::unsupported,
                     fmt::format("load code that was compiled for another GPU than cuda:{}; "
                                 "compile it for this one's target",
                                 gpu.ordinal));
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      refuse_if_too_new(image, "compile the program");
      options.refuse(result, ErrorCode::compile_failed, "compile the PTX");
    default:
      options.refuse(result, ErrorCode::invalid_argument, "load the program");
  }
}

Code::~Code() {
  garbage::add(context_, size_bytes_, [module = module_](const Quiescence& quiescence) {
    quiescence.drop_graphs();
    driver().cuModuleUnload(module);
  });
}

CUfunction Code::kernel(const std::string& symbol, const Quiescence& /*proof*/) const {
  // Under lazy loading too, asking for a function by name loads it.
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module_, symbol.c_str()),
        fmt::format("load kernel '{}'", symbol));
  reserve_stack(function);
  return function;
}

std::vector<std::string> Code::kernel_symbols() const {
  if (driver().cuModuleEnumerateFunctions == nullptr || driver().cuFuncGetParamInfo == nullptr) {
    throw Error(ErrorCode::unsupported,
                "a plain cubin or fatbin needs a driver for CUDA 12.4 or later; update the driver, "
                "or load the source, its PTX, or what `ringlane compile` writes");
  }
  constexpr std::string_view kAction = "list the program's kernels";
  unsigned count = 0;
  check(driver().cuModuleGetFunctionCount(&count, module_), kAction);
  std::vector<CUfunction> functions(count);
  if (count > 0) {
    check(driver().cuModuleEnumerateFunctions(functions.data(), count, module_), kAction);
  }
  std::vector<std::string> symbols;
  for (CUfunction function : functions) {
    const char* symbol = nullptr;
    check(driver().cuFuncGetName(&symbol, function), kAction);
    symbols.emplace_back(symbol);
  }
  std::ranges::sort(symbols);
  return symbols;
}

std::span<std::byte> Code::variable(const std::string& symbol) const {
  const ContextScope scope(context_);
  return find_variable(module_, symbol);
}

std::span<std::byte> find_variable(CUmodule module, const std::string& symbol) {
  CUdeviceptr address = 0;
  std::size_t size_bytes = 0;
  const CUresult result = driver().cuModuleGetGlobal(&address, &size_bytes, module, symbol.c_str());
  if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_INVALID_VALUE) {
    return {};
  }
  check(result, fmt::format("find variable '{}'", symbol));
  return {std::bit_cast<std::byte*>(address), size_bytes};
}

void throw_link_cancelled() {
  throw Error(ErrorCode::cancelled, "the process is exiting, or the GPU was reset");
}

std::string link(const Gpu& gpu, std::span<const LinkInput> inputs,
                 const std::function<bool()>& is_cancelled) {
  const unsigned max_registers =
      std::ranges::max(inputs, {}, &LinkInput::max_registers).max_registers;
  fill_cache(gpu, inputs, max_registers, is_cancelled);
  const ContextScope scope(gpu.context);
  Link link(max_registers);
  const auto check_cancelled = [&] {
    if (is_cancelled()) {
      throw_link_cancelled();
    }
  };
  for (const LinkInput& input : inputs) {
    check_cancelled();
    link.add(input);
  }
  std::string cubin = link.complete();
  check_cancelled();
  return cubin;
}

}  // namespace ringlane::cuda
