#include "backends/cpu/kernel.hpp"

#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <deque>
#include <map>
#include <ringlane/error.hpp>
#include <vector>

#include "backends/cpu/block.hpp"
#include "compile/host/arguments.hpp"
#include "compile/host/shared_object.hpp"

namespace ringlane::cpu {

static_assert(kMaxBlock == cpu_abi::kMaxBlock && kMaxSharedBytes == cpu_abi::kMaxSharedBytes);

struct Kernel {
  const cpu_abi::Kernel* code;
  std::string name;
  bool may_wait;
  bool may_wait_unseen;
  bool in_lockstep;
  bool gives_samples;
};

namespace {

/// What the calling system thread is running. A signal handler reads it, so it is plain data.
struct Running {
  const Kernel* kernel;
  const cpu_abi::Launch* launch;
  Block* block;  ///< Null until the thread has run a kernel.
};
constinit thread_local Running running{};

/// A stack for signal handlers, so that one can still run when a kernel has overflowed its own.
class SignalStack {
 public:
  SignalStack() {
    stack_t stack{};
    sigaltstack(nullptr, &stack);
    if ((stack.ss_flags & SS_DISABLE) != 0) {
      stack = {.ss_sp = pages_.bytes().data(), .ss_flags = 0, .ss_size = pages_.bytes().size()};
      sigaltstack(&stack, nullptr);
    }
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;

  ~SignalStack() {
    stack_t stack{};
    sigaltstack(nullptr, &stack);
    if (stack.ss_sp == pages_.bytes().data()) {
      stack.ss_flags = SS_DISABLE;
      sigaltstack(&stack, nullptr);
    }
  }

 private:
  static constexpr std::size_t kSizeBytes = std::size_t{128} * 1024;
  GuardedPages pages_{kSizeBytes};
};

struct ThreadMemory {
  SignalStack signal_stack;
  GuardedPages dynamic_shared{kMaxSharedBytes};
};

ThreadMemory& thread_memory() {
  thread_local ThreadMemory memory;
  return memory;
}

void fail(const char* assertion, const char* file, std::uint32_t line, cpu_abi::Extent block,
          cpu_abi::Extent thread) {
  const std::string what = file == nullptr
                               ? "__trap() was called"
                               : fmt::format("{}:{}: assertion `{}` failed", file, line, assertion);
  running.block->fail(fmt::format("{} in block ({}, {}, {}), thread ({}, {}, {})", what, block.x,
                                  block.y, block.z, thread.x, thread.y, thread.z));
}

constexpr cpu_abi::Runtime kRuntime{
    .split =
        [](std::uint32_t thread) {
          running.block->split(*running.kernel->code, *running.launch, thread);
        },
    .join = [] { running.block->join(); },
    .barrier = [](bool vote) { return running.block->barrier(vote); },
    .collective =
        [](std::uint32_t mask, cpu_abi::Combine combine, cpu_abi::u64 value,
           std::uint32_t operand) {
          return running.block->collective(mask, combine, value, operand);
        },
    .converge = [](std::uint32_t site) { return running.block->converge(site); },
    .yield = [] { running.block->yield(); },
    .sleep =
        [](std::uint32_t duration_ns) {
          running.block->sleep(std::chrono::nanoseconds(duration_ns));
        },
    .fail = fail,
    .dynamic_shared = []() -> void* { return thread_memory().dynamic_shared.bytes().data(); },
    .now_ns = []() -> cpu_abi::u64 {
      return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    },
    .enter = [] { return running.block->enter(); },
    .mark = [](std::uint32_t level, std::uint32_t site) { running.block->mark(level, site); },
    .leave = [](std::uint32_t level) { running.block->leave(level); },
    .access = [](bool is_store) { running.block->access(is_store); },
    .sample =
        [](cpu_abi::Access access, const void* address, cpu_abi::u64 value, std::uint32_t thread) {
          // A variable's destructor runs as the shared object is unloaded, outside any kernel.
          return running.kernel != nullptr ? running.block->sample(access, address, value, thread)
                                           : cpu_abi::Advice{};
        },
    .is_yield_due =
        [](std::uint32_t thread) {
          return running.kernel != nullptr && running.block->is_yield_due(thread);
        },
};

class Module final : public detail::Module {
 public:
  explicit Module(const detail::Image& image) : object_(image.binary) {
    const cpu_abi::Module& module = object_.module();
    if (module.x86_64_level > host::x86_64_level()) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format("the kernels need an x86-64-v{0} processor, and this is an "
                      "x86-64-v{1}; compile them here, or with the option -march=x86-64-v{1}",
                      module.x86_64_level, host::x86_64_level()));
    }
    *module.runtime = &kRuntime;
    find_kernels(image);
    find_variables(image);
  }

  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const override { return loaded_; }

  [[nodiscard]] std::span<std::byte> variable(const std::string& symbol) const override {
    const auto found = variables_.find(symbol);
    return found != variables_.end() ? found->second : std::span<std::byte>();
  }

 private:
  void find_kernels(const detail::Image& image) {
    std::map<std::string_view, const cpu_abi::Kernel*> by_symbol;
    const cpu_abi::Module& module = object_.module();
    for (const cpu_abi::Kernel* code : std::span(module.kernels, module.kernel_count)) {
      by_symbol.emplace(object_.function_symbol(code->addresses().kernel), code);
    }
    for (const KernelInfo& info : image.kernels) {
      const auto found = by_symbol.find(info.symbol);
      if (found == by_symbol.end()) {
        throw Error(
            ErrorCode::invalid_argument,
            fmt::format("the compiled code lacks kernel '{}'; compile it again", info.name));
      }
      const auto has = [&](const char* prefix) { return object_.has_flag(prefix + info.symbol); };
      // Version 1 does not say which kernels wait.
      const bool may_wait = module.version < 2 || has(cpu_abi::kMayWaitPrefix);
      const bool may_block = has(cpu_abi::kMayBlockPrefix);
      const bool gives_samples = module.version >= 3;
      kernels_.push_back({.code = found->second,
                          .name = info.name,
                          .may_wait = may_wait || may_block,
                          .may_wait_unseen = gives_samples ? may_block : may_wait,
                          .in_lockstep = has(cpu_abi::kLockstepPrefix),
                          .gives_samples = gives_samples});
      loaded_.push_back({info, &kernels_.back()});
    }
  }

  void find_variables(const detail::Image& image) {
    for (const detail::VariableSymbol& wanted : image.variables) {
      const auto found = object_.variables().find(wanted.symbol);
      if (found == object_.variables().end()) {
        continue;
      }
      std::span<std::byte> bytes = found->second.bytes;
      if (!found->second.is_writable) {
        // Kernels have a const variable's value compiled in, but writing to it must not crash.
        bytes = constants_.emplace_back(bytes.begin(), bytes.end());
      }
      variables_.emplace(wanted.symbol, bytes);
    }
  }

  host::SharedObject object_;
  std::deque<Kernel> kernels_;
  std::vector<detail::LoadedKernel> loaded_;
  std::deque<std::vector<std::byte>> constants_;
  std::map<std::string, std::span<std::byte>> variables_;
};

}  // namespace

bool may_wait(const Kernel& kernel) { return kernel.may_wait; }
bool may_wait_unseen(const Kernel& kernel) { return kernel.may_wait_unseen; }

std::optional<std::string> run_blocks(const Kernel& kernel, const Grid& grid, std::uint64_t first,
                                      std::uint64_t last, ConductObserver* observer) {
  const cpu_abi::Launch launch{{grid.blocks[0], grid.blocks[1], grid.blocks[2]},
                               {grid.threads[0], grid.threads[1], grid.threads[2]},
                               grid.arguments,
                               kernel.in_lockstep};
  std::optional<std::string> failure;
  try {
    if (running.block == nullptr) [[unlikely]] {
      thread_memory();
      running.block = &this_block();
    }
    running.block->start(observer, kernel.gives_samples);
    running.kernel = &kernel;
    running.launch = &launch;
    kernel.code->run_blocks(launch, first, last);
  } catch (const BlockFailed&) {
    failure = running.block->recover();
  } catch (const Error& error) {
    failure = error.what();
  }
  running.kernel = nullptr;
  running.launch = nullptr;
  return failure;
}

std::unique_ptr<detail::Module> load_module(const detail::Image& image) {
  return std::make_unique<Module>(image);
}

}  // namespace ringlane::cpu

const char* ringlane::running_cpu_kernel() noexcept {
  const cpu::Kernel* kernel = cpu::running.kernel;
  return kernel != nullptr ? kernel->name.c_str() : nullptr;
}
